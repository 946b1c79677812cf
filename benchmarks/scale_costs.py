"""The costs that docs/scale.md projects from: bytes exchanged in a step, and a checkpoint's size and time."""

import tempfile
import time
from pathlib import Path

from benchmarks.sides import Setup
from benchmarks.sides.ours import start
from benchmarks.workloads import write_photos
from oxherd.data.ingest.preparation import ensure_prepared
from oxherd.training.checkpoint import Snapshot, write_checkpoint


def main() -> None:
    print(f"{'':<6}{'gradients':>12}{'checkpoint':>12}{'step paused':>13}{'written in':>12}")
    with tempfile.TemporaryDirectory() as scratch:
        data = ensure_prepared(str(write_photos(Path(scratch, "photos"))), scratch).location
        for model in ("nano", "s", "x"):
            state, _ = start(Setup(data, model), Path(scratch, model), recipe="finetune")
            gradients = sum(parameter.nbytes for parameter in state.network.parameters())
            began = time.perf_counter()
            snapshot = Snapshot.of(state)
            copied = time.perf_counter()
            write_checkpoint(state.job, 1, content := snapshot.encode({}), 0)
            times = f"{1000 * (copied - began):>10.0f} ms{time.perf_counter() - copied:>10.1f} s"
            print(f"{model:<6}{gradients / 1e6:>9.0f} MB{len(content) / 1e6:>9.0f} MB{times}")


if __name__ == "__main__":
    main()
