"""Following a command of the product's while it runs, and harming it."""

import json
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from oxherd.model.folder import read_model_folder
from tests.servers import wait_until


def flags(settings):
    return [word for key, value in settings.items() for word in (f"--{key}", str(value))]


class Command:
    def __init__(self, command, **options):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115 - it lives as long as this does
        self._read_up_to = 0
        self.process = psutil.Popen(
            command, stdout=self._log, stderr=subprocess.STDOUT, start_new_session=True, **options
        )

    @classmethod
    def oxherd(cls, name, settings, **options):
        return cls([sys.executable, "-m", "oxherd", name, *flags(settings), "--json"], **options)

    @property
    def output(self):
        return Path(self._log.name).read_text()

    def wait_for(self, pattern):
        """In the output after the last match."""

        def search():
            ended = self.process.poll() is not None
            match = re.compile(pattern).search(self.output, self._read_up_to)
            assert match or not ended, f"it ended without {pattern}:\n{self.output}"
            return match

        try:
            match = wait_until(search)
        except TimeoutError:
            raise TimeoutError(f"no {pattern} in:\n{self.output}") from None
        self._read_up_to = match.end()
        return match

    def status(self):
        try:
            return self.process.wait(timeout=600)
        except psutil.TimeoutExpired:
            raise TimeoutError(self.output) from None

    def result(self):
        assert self.status() == 0, self.output
        return json.loads(re.findall(r"^\{.*\}$", self.output, re.MULTILINE)[-1])

    def workers(self):
        return training_workers(self.process.children(recursive=True))

    def kill(self):
        """The driver alone. Its embedded cluster must notice."""
        processes = self.process.children(recursive=True)
        self.process.kill()
        self.process.wait()
        assert_all_end(processes)


def training_workers(processes):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            found += [process] * "".join(process.cmdline()).startswith("ray::RayTrainWorker")
    return found


def assert_all_end(processes):
    _, alive = psutil.wait_procs(processes, timeout=30)
    assert [process.cmdline() for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


def assert_same_weights(folder, other_folder):
    for model in ("last", "best"):
        actual, expected = (read_model_folder(f"{run}/{model}").tensors for run in (folder, other_folder))
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def logged_steps(client, run_id, key="loss/total"):
    return sorted(point.step for point in client.get_metric_history(run_id, key))
