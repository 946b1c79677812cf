import pytest

from oxherd import machine
from oxherd.storage import locations


@pytest.mark.parametrize(
    ("line", "file"), [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")]
)
def test_the_memory_limit_of_a_job_or_container_counts(tmp_path, line, file):
    locations.write(tmp_path / "proc/self/cgroup", line.encode())
    locations.write(tmp_path / "sys/fs/cgroup/job/step/memory.max", b"max\n")
    locations.write(tmp_path / "sys/fs/cgroup" / file, b"1000\n")
    assert machine.memory(tmp_path) == 1000


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "150000 100000", "job/step/cpu.max": "max 100000"}),
        ("3:cpu,cpuacct:/job", {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}),
    ],
)
def test_the_cpu_quota_of_a_container_counts_in_whole_cores(tmp_path, monkeypatch, line, files):
    monkeypatch.setattr("os.sched_getaffinity", lambda process: range(8), raising=False)
    locations.write(tmp_path / "proc/self/cgroup", line.encode())
    assert machine.cores(tmp_path) == 8
    for name, content in files.items():
        locations.write(tmp_path / "sys/fs/cgroup" / name, f"{content}\n".encode())
    assert machine.cores(tmp_path) == 1
