import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /dev/shm")

LOADING = """
import sys
from contextlib import suppress
import torch
from oxherd.config.schema import AugmentConfig
from oxherd.data.sampling.augment import Augmenter
from oxherd.data.dataset import Dataset
from oxherd.data.sampling.loader import BatchRequest, load_batches
from oxherd.data.sampling.order import SampleOrder
from oxherd.errors import OxherdError

def load(processes, side):
    augmenter = Augmenter(SampleOrder(Dataset.open(sys.argv[1]).split("train"), 0), AugmentConfig(), 0, side)
    requests = [BatchRequest(range(n, n + 8), side, False) for n in range(12)]
    return load_batches(augmenter, requests, processes, requests[0])

def fill():
    with suppress(OSError), open("/dev/shm/ballast", "wb") as file:
        file.write(bytes(2**21))

torch.set_num_threads(1)
torch.testing.assert_close(list(load(2, 256)), list(load(0, 256)), rtol=0, atol=0)  # 1.5 MB a batch
print("larger batches arrive")

batches = load(2, 64)
first = next(batches)
fill()
torch.testing.assert_close([first, *batches], list(load(0, 64)), rtol=0, atol=0)
print("batches arrive after it fills")

del batches
fill()
try:
    load(2, 64)
except OxherdError as error:
    print(error)
"""


def test_batches_need_no_room_in_dev_shm(shapes):
    with_small_shm = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=1m tmpfs /dev/shm && exec "$@"', "sh"]
    if subprocess.run([*with_small_shm, "true"]).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    command = [*with_small_shm, sys.executable, "-c", LOADING, shapes.location]
    larger, filled, full_from_the_start = subprocess.check_output(command, text=True, timeout=60).splitlines()
    assert (larger, filled) == ("larger batches arrive", "batches arrive after it fills")
    assert "No space left on device" in full_from_the_start and "--shm-size" in full_from_the_start
