"""Whether a sweep pays: its winner against the default run, at the same input size, on seeds that chose nothing.

`gain` sweeps from the defaults. `recovery` sweeps from a deliberately poor baseline, over the built-in space stretched
to hold it, and gives the share of the loss that it wins back. No candidate there is the default run.

Each result is added to OUT/results.jsonl as it comes. The same command continues, as long as the code is the same.
"""

import argparse
import hashlib
import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import oxherd
from oxherd.api.sweep_inputs import open_sweep_inputs
from oxherd.code_version import code_version
from oxherd.config.built_in_space import FREEZE, FROZEN_PARTS
from oxherd.config.keys import Settings, as_settings
from oxherd.config.space import Space, rounded, space_yaml
from oxherd.config.sweep_options import SweepOptions
from oxherd.evaluation.gains import Gain, paired_gain
from oxherd.evaluation.metrics import Scores

FIRST_FRESH_SEED = 1000  # the search has seed 0, and a confirmation those after it
POOR_FACTORS = {"optim.lr": 0.1, "loss.box_weight": 0.5}
POOR_FREEZE = "stage3"
WANTED_GAIN, WANTED_RECOVERY = 0.02, 0.9
PARTS = ("gain", "recovery")

BySplit = dict[str, list[float]]  # the AP of each fresh seed


@dataclass(frozen=True)
class Case:
    """One dataset."""

    settings: Settings  # of its default run
    out: Path
    trials: int
    seeds: int
    splits: list[str]

    def record(self, kind: str, **facts: Any) -> None:
        row = {"kind": kind, "code_version": code_version(), "settings": self.settings, **facts}
        with (self.out / "results.jsonl").open("a") as file:
            print(json.dumps(row), file=file)

    def winner(self, baseline: Settings, space: Path | None) -> Settings:
        sweep = oxherd.tune(**self.settings | baseline, trials=self.trials, space=space)
        trials = [{"state": t.state, "origin": t.origin, "AP": t.fitness, "point": t.point} for t in sweep.trials]
        self.record("sweep", name=sweep.name, baseline=baseline, changes=sweep.changes, trials=trials)
        return baseline | (sweep.best.params if sweep.best.number else {})

    def scores(self, changes: Settings) -> BySplit:
        found: BySplit = {split: [] for split in self.splits}
        for seed in range(FIRST_FRESH_SEED, FIRST_FRESH_SEED + self.seeds):
            settings = self.settings | changes | {"seed": seed}
            run = oxherd.train(**settings, name=_digest(settings))
            if run.image_size != self.settings["image_size"]:
                raise SystemExit("The winner has another input size. Take image_size out of the space.")
            ap = {split: self._ap(run.model, split) for split in self.splits}
            self.record("run", changes=changes, seed=seed, AP=ap)
            for split, value in ap.items():
                found[split].append(value)
        return found

    def _ap(self, model: str, split: str) -> float:
        data, storage = self.settings["data"], self.settings["storage"]
        return Scores(oxherd.evaluate(model, data, split=split, storage=storage, report="none").metrics, {}).fitness


def measure_gain(case: Case, default: BySplit, space: Path | None) -> dict[str, Gain]:
    changes = case.winner({}, space)
    tuned = case.scores(changes) if changes else default
    gains = {split: _gain(split, tuned, default) for split in case.splits}
    case.record("gain", trials=case.trials, space=space and str(space), gains=[asdict(gain) for gain in gains.values()])
    for split, gain in gains.items():
        figures = f"default {gain.baseline_mean:.4f}, sweep {gain.mean:.4f}, gain {_with_margin(gain)}"
        print(f"{case.settings['data']}, {split}: {figures}", flush=True)
    return gains


def measure_recovery(case: Case, default: BySplit, defaults: Settings, built_in: Space) -> None:
    poor = {key: rounded(factor * defaults[key]) for key, factor in POOR_FACTORS.items()}
    poor |= {FREEZE: POOR_FREEZE} if FREEZE in built_in else {}
    text = space_yaml(stretched(built_in, poor))
    (space := case.out / f"space-{_digest(text)}.yaml").write_text(text)
    before, after = case.scores(poor), case.scores(case.winner(poor, space))
    for split in case.splits:
        loss, won_back = _gain(split, default, before), _gain(split, after, before)
        share = won_back.gain / loss.gain if loss.gain > 0 and not loss.within_noise else None
        case.record(
            "recovery", trials=case.trials, poor=poor, loss=asdict(loss), won_back=asdict(won_back), share=share
        )
        outcome = "no loss beyond noise" if share is None else f"{share:.0%} recovered, of {WANTED_RECOVERY:.0%} wanted"
        figures = f"the poor baseline loses {_with_margin(loss)}, its sweep gains {_with_margin(won_back)}"
        print(f"{case.settings['data']}, {split}: {figures}: {outcome}", flush=True)


def stretched(space: Space, settings: Settings) -> Space:
    wider = dict(space)
    for key, value in settings.items():
        ends = [*space[key].values, value]
        if key == FREEZE:
            last = max(map(FROZEN_PARTS.index, ends))
            values = tuple(part for part in FROZEN_PARTS[: last + 1] if part != "stem")
        else:
            values = (min(ends), max(ends))
        wider[key] = replace(space[key], values=values)
    return wider


def _gain(split: str, scores: BySplit, baseline: BySplit) -> Gain:
    gain = paired_gain(0, split, scores[split], baseline[split], comparisons=1)
    assert gain
    return gain


def _with_margin(gain: Gain) -> str:
    return f"{gain.gain:+.4f}" + ("" if gain.margin is None else f" ± {gain.margin:.4f}")


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--weights", required=True, help="Megvii's yolox_nano.pth, coco, or none")
    parser.add_argument("--out", type=Path, default=Path("runs/sweep-gain"))
    parser.add_argument("--trials", type=int, default=12)
    parser.add_argument("--seeds", type=int, default=3, help="fresh seeds; an interval needs two")
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--space", type=Path, help="a wider search for `gain`, in place of the built-in space")
    for flag in ("--epochs", "--image-size", "--batch-size", "--threads"):
        parser.add_argument(flag, type=int, help="for every run; by default as in `oxherd train`")
    arguments = parser.parse_args()
    (out := arguments.out.resolve()).mkdir(parents=True, exist_ok=True)
    given = {key: value for key in ("epochs", "image_size", "batch_size", "threads") if (value := vars(arguments)[key])}
    given |= {"weights": arguments.weights, "storage": str(out / code_version())}

    gains: list[dict[str, Gain]] = []
    for data in arguments.data:
        inputs = open_sweep_inputs(given | {"data": data}, SweepOptions())
        config, dataset = inputs.baseline.config, inputs.baseline.dataset
        splits = [split for split in ("val", "test") if split in dataset.manifest.splits]
        settings = given | {"data": data, "image_size": config.image_size}
        case = Case(settings, out, arguments.trials, arguments.seeds, splits)
        default = case.scores({})
        if arguments.only != "recovery":
            gains.append(measure_gain(case, default, arguments.space))
        if arguments.only != "gain":
            measure_recovery(case, default, as_settings(config), inputs.space)

    for split in ("val", "test"):
        if found := [each[split].gain for each in gains if split in each]:
            print(
                f"{split}: a gain of {WANTED_GAIN} or more on {sum(gain >= WANTED_GAIN for gain in found)} of "
                f"{len(found)} datasets, and a loss on {sum(gain < 0 for gain in found)}"
            )


if __name__ == "__main__":
    main()
