"""A sweep's memory: an Optuna study, which proposes trials (TPE), prunes them (ASHA) and outlives the driver."""

import logging
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal
from urllib.parse import quote

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from oxherd.config.keys import Settings
from oxherd.config.space import Range, Space
from oxherd.notices import is_verbose
from oxherd.storage import locations

State = Literal["unfinished", "finished", "pruned", "failed"]

BASELINE = 0
RANDOM_TRIALS = 8  # before TPE has enough to model
STATES: dict[State, TrialState] = {
    "finished": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
    "unfinished": TrialState.RUNNING,
}


@dataclass(frozen=True)
class Trial:
    number: int
    state: State
    params: Settings
    metrics: dict[str, float]  # of its best evaluation
    curve: dict[int, float]  # epoch -> the best fitness up to then
    steps: int
    error: str | None
    run_id: str | None = None  # in MLflow, which the study knows nothing of
    code_versions: list[str] = field(default_factory=list)  # of the code that ran it, the oldest first

    @property
    def fitness(self) -> float:
        return max(self.curve.values(), default=0.0)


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
        """`baseline` has the unchanged value of each key in the space. Rungs are at first_rung x reduction^n epochs."""
        verbose = is_verbose()
        optuna.logging.set_verbosity(logging.INFO if verbose else logging.ERROR)
        self._space, self._baseline, self._seed = space, baseline, seed
        self._distributions = {key: _distribution(values) for key, values in space.items()}
        self._file, self._scratch = file, TemporaryDirectory()
        self._copy = Path(self._scratch.name, "study.db")
        if locations.exists(file):
            locations.write(self._copy, locations.read(file), durable=False)
        self._storage = optuna.storages.RDBStorage(f"sqlite:///{quote(str(self._copy))}")
        pruner = (
            optuna.pruners.SuccessiveHalvingPruner(min_resource=first_rung, reduction_factor=reduction)
            if reduction > 1
            else optuna.pruners.NopPruner()
        )
        self._study = optuna.create_study(
            storage=self._storage, study_name="sweep", pruner=pruner, direction="maximize", load_if_exists=True
        )
        if not self._study.trials:
            inside = {key: value for key, value in baseline.items() if value in space[key]}
            distributions = {key: self._distributions[key] for key in inside}
            self._study.add_trial(
                optuna.trial.create_trial(state=TrialState.RUNNING, params=inside, distributions=distributions)
            )

    def trials(self) -> list[Trial]:
        return [self._describe(trial) for trial in self._study.get_trials(deepcopy=False)]

    def add_trial(self) -> int:
        # Seeded by the trial, or a resumed sweep would draw its first trials all over again.
        seed = (self._seed * 1_000_003 + len(self._study.get_trials(deepcopy=False))) % 2**32
        self._study.sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        return self._study.ask(self._distributions).number

    def params(self, number: int) -> Settings:
        """What the trial changes."""
        return {} if number == BASELINE else self.trials()[number].params

    def note(self, number: int, **facts: Any) -> None:
        trial = self._live(number)
        for name, value in facts.items():
            trial.set_user_attr(name, value)

    def survives(self, number: int, epoch: int, fitness: float) -> bool:
        """Record an evaluation, and say whether the trial may go on.

        The baseline sets the bar but is never pruned. Nor is its best challenger so far, or a baseline that starts
        fast would leave no finished trial to compare it with.
        """
        trials, trial = self.trials(), self._live(number)
        best_so_far = max(fitness, trials[number].fitness)
        with warnings.catch_warnings(action="ignore"):  # a resumed trial repeats the epoch that it died in
            trial.report(best_so_far, epoch)
        rivals = [other for other in trials if other.number not in (BASELINE, number) and other.state != "failed"]
        leads = all(best_so_far > rival.curve[epoch] for rival in rivals if epoch in rival.curve)
        return not trial.should_prune() or number == BASELINE or leads

    def end(self, number: int, state: State) -> None:
        value = self.trials()[number].fitness if state == "finished" else None
        self._study.tell(number, value, STATES[state])

    def recall(self, key: str) -> Any:
        return self._study.user_attrs.get(key)

    def remember(self, key: str, value: Any) -> None:
        self._study.set_user_attr(key, value)

    def importances(self) -> dict[str, float]:
        """Judged at the first evaluation, the only one that pruned trials reach too. Empty with too little to go on."""
        scratch = optuna.create_study(direction="maximize")
        for trial in self._study.get_trials(deepcopy=False):
            if (curve := trial.intermediate_values) and trial.params.keys() == self._space.keys():
                first = curve[min(curve)]
                scratch.add_trial(
                    optuna.trial.create_trial(value=first, params=trial.params, distributions=trial.distributions)
                )
        if len({trial.value for trial in scratch.trials}) < 3:
            return {}
        with warnings.catch_warnings(action="ignore"):
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=1 / 3)
            return optuna.importance.get_param_importances(scratch, evaluator=evaluator)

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
        facts = trial.user_attrs
        return Trial(
            number=trial.number,
            state=next((name for name, state in STATES.items() if state == trial.state), "unfinished"),
            params=self._baseline if trial.number == BASELINE else dict(trial.params),
            metrics=facts.get("metrics", {}),
            curve=dict(trial.intermediate_values),
            steps=facts.get("steps", 0),
            error=facts.get("error"),
        )


def _distribution(values: Range) -> BaseDistribution:
    if values.kind == "choice":
        return CategoricalDistribution(values.values)
    low, high = values.values
    if values.kind == "int":
        return IntDistribution(low, high, step=values.step)
    return FloatDistribution(low, high, log=values.kind == "log")
