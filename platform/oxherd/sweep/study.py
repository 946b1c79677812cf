"""A sweep's memory: an Optuna study, which holds the trials and their curves, and outlives the driver."""

import logging
import random
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from oxherd.config.keys import Settings
from oxherd.config.space import Range, Space, point_of, searched_keys, settings_at
from oxherd.notices import is_verbose
from oxherd.storage import locations
from oxherd.sweep.proposals import propose, within
from oxherd.sweep.pruning import Pruner
from oxherd.sweep.trial import BASELINE, State, Trial

STATES: dict[State, TrialState] = {
    "finished": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
    "unfinished": TrialState.RUNNING,
}


class Study:
    """It works on a local copy of its SQLite file, and replaces the stored one whole, so that may be on S3 or NFS."""

    def __init__(
        self,
        file: str,
        space: Space,
        baseline: Settings,
        seed: int,
        first_rung: int,
        reduction: int,
    ) -> None:
        """`baseline` has all of its settings. Rungs are at first_rung x reduction^n epochs."""
        verbose = is_verbose()
        optuna.logging.set_verbosity(logging.INFO if verbose else logging.ERROR)
        self._space, self._baseline, self._seed = space, baseline, seed
        self._pruner = Pruner(baseline, first_rung, reduction)
        self._distributions = {key: _distribution(values) for key, values in space.items()}
        self._file, self._scratch = file, TemporaryDirectory()
        self._copy = Path(self._scratch.name, "study.db")
        if locations.exists(file):
            locations.write(self._copy, locations.read(file), durable=False)
        self._storage = optuna.storages.RDBStorage(f"sqlite:///{quote(str(self._copy))}")
        self._study = optuna.create_study(
            storage=self._storage, study_name="sweep", direction="maximize", load_if_exists=True
        )
        if not self._study.trials:
            inside = within(space, point_of(space, baseline))
            distributions = {key: self._distributions[key] for key in inside}
            self._study.add_trial(
                optuna.trial.create_trial(state=TrialState.RUNNING, params=inside, distributions=distributions)
            )

    def trials(self) -> list[Trial]:
        return [self._describe(trial) for trial in self._study.get_trials(deepcopy=False)]

    def add_trial(self) -> int:
        # Seeded by the trial, or a resumed sweep would draw its first trials all over again.
        seed = (self._seed * 1_000_003 + len(self._study.get_trials(deepcopy=False))) % 2**32
        origin, point = propose(self._space, self.trials(), random.Random(seed))
        samplers = optuna.samplers
        self._study.sampler = (
            samplers.TPESampler(n_startup_trials=0, seed=seed) if origin == "TPE" else samplers.RandomSampler(seed)
        )
        self._study.enqueue_trial(point, {"origin": origin})
        return self._study.ask(self._distributions).number

    def params(self, number: int) -> Settings:
        """What the trial changes."""
        return {} if number == BASELINE else self.trials()[number].params

    def note(self, number: int, **facts: Any) -> None:
        trial = self._live(number)
        for name, value in facts.items():
            trial.set_user_attr(name, value)

    def survives(self, number: int, epoch: int, fitness: float) -> bool:
        """Record an evaluation, and say whether the trial may go on."""
        best_so_far = max(fitness, self.trials()[number].fitness)
        with warnings.catch_warnings(action="ignore"):  # a resumed trial repeats the epoch that it died in
            self._live(number).report(best_so_far, epoch)
        return self._pruner.spares(self.trials(), number, epoch)

    def end(self, number: int, state: State) -> None:
        value = self.trials()[number].fitness if state == "finished" else None
        self._study.tell(number, value, STATES[state])

    def recall(self, key: str) -> Any:
        return self._study.user_attrs.get(key)

    def remember(self, key: str, value: Any) -> None:
        self._study.set_user_attr(key, value)

    def save(self) -> None:
        """Changes since the last call are lost with the driver, all together."""
        locations.write(self._file, self._copy.read_bytes())

    def close(self) -> None:
        self._storage.engine.dispose()
        self._scratch.cleanup()

    def _live(self, number: int) -> optuna.Trial:
        study_id = self._storage.get_study_id_from_name(self._study.study_name)
        return optuna.Trial(self._study, self._storage.get_trial_id_from_study_id_trial_number(study_id, number))

    def _describe(self, trial: FrozenTrial) -> Trial:
        facts, space = trial.user_attrs, self._space
        if trial.number == BASELINE:
            point = point_of(space, self._baseline)
            params = {key: self._baseline.get(key) for key in searched_keys(space)}
        else:
            point = {name: trial.params[name] for name in space}
            params = settings_at(space, point)
        return Trial(
            number=trial.number,
            state=next((name for name, state in STATES.items() if state == trial.state), "unfinished"),
            params=params,
            metrics=facts.get("metrics", {}),
            curve=dict(trial.intermediate_values),
            steps=facts.get("steps", 0),
            error=facts.get("error"),
            point=point,
            origin="baseline" if trial.number == BASELINE else facts.get("origin"),
        )


def _distribution(values: Range) -> BaseDistribution:
    if values.kind == "choice":
        return CategoricalDistribution(values.values)
    low, high = values.values
    if values.kind == "int":
        return IntDistribution(low, high, step=values.step)
    return FloatDistribution(low, high, log=values.kind == "log")
