"""The settings of a sweep, beside those of the runs in it."""

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from oxherd.config.group import Group, Location

LASTING_OPTIONS = {"trials", "confirm", "leaders", "keep"}  # they hold for a sweep until they are given again


class SweepOptions(Group):
    trials: PositiveInt = 20
    """The total number of trials, including the baseline. Give a larger number to extend a finished sweep."""
    space: Location | None = None
    """A YAML file with the settings to search and their ranges. The built-in search space leaves out the settings that
    you gave."""
    minutes: PositiveFloat | None = None
    """Stop the search after this many minutes. The baseline trial always finishes. Repeat the command to continue the
    other trials."""
    confirm: NonNegativeInt = 0
    """Train the best trials and the baseline again with this many new seeds, to check that a gain is not chance."""
    leaders: PositiveInt = 2
    """How many of the best trials --confirm trains again."""
    keep: PositiveInt = 3
    """How many of the best trials keep their model files. The baseline's files are always kept."""
    concurrency: PositiveInt | None = None
    """The number of trials that run at the same time. By default, as many as fit the cluster."""
    gpus_per_trial: float = Field(default=1.0, gt=0, le=1)
    """The fraction of a GPU for a trial with one worker. For example, 0.5 runs two trials on each GPU."""
    reduction: int = Field(default=3, ge=1)
    """The reduction factor of ASHA pruning. With 3, the best third of the trials continue at each check, together with
    those that are close to them. 1 turns pruning off."""
