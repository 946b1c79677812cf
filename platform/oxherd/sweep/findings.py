"""What a sweep has found so far. The terminal, the files, MLflow and the registry all show this."""

from dataclasses import dataclass

from oxherd.evaluation.gains import Gain
from oxherd.sweep.summary import describe_changes, summary_lines, winner
from oxherd.sweep.trial import BASELINE, Trial
from oxherd.sweep.verdict import Verdict, verdict_on


@dataclass(frozen=True)
class Findings:
    trials: list[Trial]
    gains: list[Gain]
    importances: dict[str, float]  # the highest first

    @property
    def best(self) -> Trial:
        return winner(self.trials, self.gains)

    @property
    def verdict(self) -> Verdict:
        return verdict_on(self.best, self.gains)

    @property
    def summary(self) -> list[str]:
        return summary_lines(self.trials, self.gains, self.best, self.importances)

    @property
    def headline(self) -> str:
        """For where only a line or two is shown."""
        if self.best.number == BASELINE:
            return "The baseline is the best."
        changes = describe_changes(self.best, self.trials[BASELINE])
        return f"Trial {self.best.number} won, with {changes}. It is {self.verdict.text}."

    def role_of(self, number: int) -> str:
        if number == BASELINE or number != self.best.number:
            return first_role(number)
        return "winner" if self.verdict.is_confirmed else "unconfirmed winner"

    def verdict_for(self, number: int) -> str:
        """Of a trial that is the best, or was before the sweep went on."""
        best = self.best.number
        return self.verdict.text if number == best else f"not confirmed: trial {best} has replaced it as the best"


def first_role(number: int) -> str:
    """Before there is a winner."""
    return "baseline" if number == BASELINE else "trial"
