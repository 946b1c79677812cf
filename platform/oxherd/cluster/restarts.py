"""When a job that lost a worker is worth starting again."""

from dataclasses import dataclass

from oxherd.training.events import Event, Saved, Started


@dataclass
class Restarts:
    """Any number of losses is fine while the job gets further. `max_restarts` limits those in a row that do not."""

    saved_step: int = 0
    losses: int = 0  # since that step was saved

    def note(self, event: Event) -> None:
        if isinstance(event, Started | Saved) and event.step > self.saved_step:
            self.saved_step, self.losses = event.step, 0

    def allow_one_more(self, max_restarts: int) -> bool:
        self.losses += 1
        return self.losses <= max_restarts
