"""Our step, loader and loss beside those of Megvii's code, in turn, on one core and the same inputs."""

import argparse
import statistics
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from benchmarks.sides import Setup, measure, use_one_core
from benchmarks.workloads import BATCH, SIDE, write_photos
from oxherd.data.ingest.preparation import ensure_prepared


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="the folder that the peers are installed in")
    parser.add_argument("--data", help="a dataset with COCO's 80 classes; by default, a generated one")
    parser.add_argument("--rounds", type=int, default=3, help="the sides alternate, and the median counts")
    parser.add_argument("--only", default="", help="rows whose name holds this")
    arguments = parser.parse_args()
    use_one_core()

    with tempfile.TemporaryDirectory() as scratch:
        data = ensure_prepared(arguments.data or str(write_photos(Path(scratch, "photos"))), scratch).location
        nano = Setup(data, "nano", 416, BATCH, cached=True, steps=4)
        small = replace(nano, model="s", image_size=SIDE, steps=10)
        finetune = {"recipe": "finetune"}  # without weights, it freezes nothing
        rows = {  # the peer, the task, its setup, our settings, and the result that counts
            "whole step, nano, 416 px, batch 16": ("megvii", "speed", nano, finetune, "whole"),
            "whole step, s, 640 px, batch 2": (
                "megvii",
                "speed",
                replace(small, batch_size=2, steps=2),
                finetune,
                "whole",
            ),
            "loader, an image, both cached": ("megvii", "loader", small, {}, "image"),
            "loader, an image, neither cached": ("megvii", "loader", replace(small, cached=False), {}, "image"),
            "loss, center rule, boxes an image:": ("megvii", "loss", small, {"rule": "center"}, None),
            "loss, default rule, boxes an image:": ("original", "loss", small, {"rule": "default"}, None),
        }
        print(f"{'':<44}{'peer':>13}{'ours':>13}{'ratio':>8}")
        for name, (peer, task, setup, settings, wanted) in rows.items():
            if arguments.only not in name:
                continue
            seconds = defaultdict(lambda: defaultdict(list))
            for _ in range(arguments.rounds):
                for side, options in ((peer, {"mixup": False} if task == "speed" else {}), ("ours", settings)):
                    for key, value in measure(side, task, setup, arguments.peers, **options).items():
                        seconds[key][side].append(value)
            for key, sides in seconds.items():
                theirs, ours = (1000 * statistics.median(values) for values in sides.values())
                if wanted in (key, None):
                    label = name if wanted else f"{name} {key}"
                    print(f"{label:<44}{theirs:>10.1f} ms{ours:>10.1f} ms{theirs / ours:>7.1f}x", flush=True)


if __name__ == "__main__":
    main()
