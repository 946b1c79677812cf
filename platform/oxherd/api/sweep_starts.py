"""The pretrained models that a sweep's trials start from."""

from dataclasses import replace
from itertools import product

from oxherd.api.inputs import open_inputs
from oxherd.config.keys import Settings
from oxherd.config.space import Space, part_with, settings_at
from oxherd.training.job_inputs import JobInputs
from oxherd.training.parent import Parent

START_KEYS = ("weights", "model")  # the settings that decide which pretrained model a trial starts from


class Starts:
    """Each is opened once, and all share the first one's data and record."""

    def __init__(self, chosen: Settings, first: JobInputs) -> None:
        self.first, self._opened = first, {_start_of(chosen): first}

    def of(self, settings: Settings) -> JobInputs:
        if (key := _start_of(settings)) not in self._opened:
            self._opened[key] = open_inputs(settings, None, self.first.dataset)
        return replace(self._opened[key], dataset=self.first.dataset, record=self.first.record)

    def name_the_first(self, settings: Settings) -> None:
        """For settings that only say which model it is. Its weights may be gone, if a sweep is continued."""
        self._opened[_start_of(settings)] = self.first

    def parents(self, chosen: Settings, space: Space) -> list[Parent]:
        """The baseline's first."""
        varied = part_with(space, "weights") | part_with(space, "model")
        points = (dict(zip(varied, each, strict=True)) for each in product(*(x.values for x in varied.values())))
        every = [chosen, *(chosen | settings_at(varied, point) for point in points)]
        parents = {_start_of(settings): self.of(settings).parent for settings in every}
        return [parent for parent in parents.values() if parent]


def _start_of(settings: Settings) -> tuple[object, ...]:
    return tuple(settings.get(key) for key in START_KEYS)
