"""How soon each side reaches a good model: YOLOX-nano at 320 px, batch 8, on one core.

The peer is Megvii's recipe, for 30 epochs. Both sides cache their decoded images, and train on inputs of the images'
shape. Times are the processor's, in the loop, without start-up or evaluation.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from benchmarks.sides import Setup, measure, use_one_core
from oxherd.data.ingest.preparation import ensure_prepared

PEER_EPOCHS = 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="the folder that the peers are installed in")
    parser.add_argument("--data", required=True)
    parser.add_argument("--weights", required=True, help="Megvii's yolox_nano.pth")
    parser.add_argument("--epochs", type=int, nargs="+", default=[5, 30], help="the lengths of our runs")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="a folder for the peer's results, which take long, to use them again")
    arguments = parser.parse_args()
    use_one_core()

    with tempfile.TemporaryDirectory() as scratch:
        dataset = ensure_prepared(arguments.data, scratch)

        def result(side: str, epochs: int, seed: int) -> dict[str, float]:
            folder = arguments.keep if arguments.keep and side != "ours" else Path(scratch)
            if not (file := folder / f"{side}-{dataset.fingerprint[:8]}-{epochs}-{seed}.json").exists():
                setup = Setup(dataset.location, epochs=epochs, weights=arguments.weights, seed=seed, cached=True)
                folder.mkdir(parents=True, exist_ok=True)
                file.write_text(json.dumps(measure(side, "accuracy", setup, arguments.peers)))
            return json.loads(file.read_text())

        print(f"{'':<24}{'AP':>7}{'gain':>8}{'seconds':>9}{'share':>7}   AP of each seed")
        first = None
        for side, epochs in [("megvii", PEER_EPOCHS), *(("ours", epochs) for epochs in arguments.epochs)]:
            results = [result(side, epochs, seed) for seed in range(arguments.seeds)]
            ap = statistics.mean(result["AP"] for result in results)
            seconds = min(result["seconds"] for result in results)  # seeds do equal work, and disturbance only adds
            peers_ap, peers_seconds = first = first or (ap, seconds)
            figures = f"{ap:>7.3f}{ap - peers_ap:>+8.3f}{seconds:>9.0f}{seconds / peers_seconds:>7.3f}"
            seeds = " ".join(f"{result['AP']:.3f}" for result in results)
            print(f"{f'{side}, {epochs} epochs':<24}{figures}   {seeds}", flush=True)


if __name__ == "__main__":
    main()
