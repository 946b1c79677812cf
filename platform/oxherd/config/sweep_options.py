"""The settings of a sweep, beside those of the runs in it."""

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from oxherd.config.group import Group, Location

LASTING_OPTIONS = {"trials", "confirm", "leaders", "keep"}  # they hold for a sweep until they are given again


class SweepOptions(Group):
    trials: PositiveInt = 20
    """How many trials in all, the baseline included. A larger number extends a finished sweep."""
    space: Location | None = None
    """A YAML file of the settings to search and their ranges. The built-in space leaves out those you gave."""
    minutes: PositiveFloat | None = None
    """Stop searching after this long. The baseline still finishes, and repeating the command continues the rest."""
    confirm: NonNegativeInt = 0
    """Rerun the leaders and the baseline on this many fresh seeds, to tell a gain from luck."""
    leaders: PositiveInt = 2
    """How many of the best trials are confirmed."""
    keep: PositiveInt = 3
    """How many of the best trials keep their models, beside the baseline."""
    concurrency: PositiveInt | None = None
    """Trials at a time. By default, as many as fit the cluster."""
    gpus_per_trial: float = Field(default=1.0, gt=0, le=1)
    """The share of a GPU that a one-worker trial takes, such as 0.5 for two trials on each."""
    reduction: int = Field(default=3, ge=1)
    """At each rung, the best trial in this many goes on, and so do those close to it. 1 turns pruning off."""
