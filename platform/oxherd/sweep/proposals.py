"""Which values the next trial gets.

A dozen trials are too few for TPE to learn from, and a random point is nearly always worse than a good recipe. So the
search opens with informed candidates, and then works outwards from the best trial so far.
"""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from oxherd.config.built_in_space import informed_candidates
from oxherd.config.space import Point, Range, Space
from oxherd.sweep.trial import BASELINE, Origin, Trial

OPENING_TRIALS = 6  # with the baseline. Random ones fill what the informed candidates leave of them
TRIALS_BEFORE_TPE = 12  # from then on it chooses every second trial
NEARBY_STEP = (0.15, 0.4)  # as shares of a range. Long at first, or noise would hide their effect
NEARBY_DRAWS = 30
UNTRIED_WEIGHT = 3  # how much likelier a step is in a dimension that no trial has varied


class Proposal(NamedTuple):
    origin: Origin
    point: Point  # Optuna draws the values that this lacks


def propose(space: Space, trials: Sequence[Trial], rng: random.Random) -> Proposal:
    def is_new(proposal: Proposal) -> bool:
        return proposal.origin == "TPE" or not any(proposal.point.items() <= trial.point.items() for trial in trials)

    return next(filter(is_new, _proposals(space, trials, rng)), Proposal("random", {}))


def within(space: Space, point: Point) -> Point:
    """The baseline's values can be outside a space that the user wrote."""
    return {name: value for name, value in point.items() if value in space[name]}


def _proposals(space: Space, trials: Sequence[Trial], rng: random.Random) -> Iterator[Proposal]:
    """The most promising first. Some may have been tried."""
    baseline = trials[BASELINE]
    start = within(space, baseline.point)
    for changes in informed_candidates(space, baseline.point):
        yield Proposal("informed", start | changes)
    if len(trials) < OPENING_TRIALS:
        return
    finished = sorted((trial for trial in trials if trial.state == "finished"), key=lambda trial: -trial.fitness)
    if len(trials) >= TRIALS_BEFORE_TPE and len(trials) % 2 == 0 and finished:
        yield Proposal("TPE", {})
    best = within(space, (finished[0] if finished else baseline).point)
    gainers = [trial for trial in finished if trial.origin == "informed" and trial.fitness > baseline.fitness]
    if baseline.state == "finished" and gainers:
        yield Proposal("combined", _combined(start, [trial.point for trial in gainers]))
    yield from (Proposal("further", point) for point in _further(space, start, best, trials))
    tried = {name: [trial.point[name] for trial in trials] for name in best}
    weights = [UNTRIED_WEIGHT if len(set(values)) == 1 else 1 for values in tried.values()]
    for name in rng.choices(list(best), weights, k=NEARBY_DRAWS) if best else ():
        yield Proposal("nearby", best | {name: _nearby(space[name], best[name], tried[name], rng)})


def _combined(start: Point, points: Sequence[Point]) -> Point:
    """All their changes together. Where they disagree, the first one counts."""
    return start | {name: x for point in reversed(points) for name, x in point.items() if x != start.get(name)}


def _further(space: Space, start: Point, best: Point, trials: Sequence[Trial]) -> Iterator[Point]:
    """Twice as far from the baseline, in a dimension where no trial has gone further than the best one."""
    for name in start:
        values, ends = space[name], [trial.point[name] for trial in trials if trial.point[name] in space[name]]
        origin, reached = values.position(start[name]), values.position(best[name])
        if reached != origin and all((values.position(end) - reached) * (reached - origin) <= 0 for end in ends):
            yield best | {name: values.value_at(2 * reached - origin)}


def _nearby(values: Range, value: Any, tried: Sequence[Any], rng: random.Random) -> Any:
    if values.kind == "choice":
        counts = Counter(tried)
        return min(values.values, key=lambda other: (other == value, counts[other], rng.random()))
    step = rng.uniform(*NEARBY_STEP) * rng.choice((-1, 1)) * min(TRIALS_BEFORE_TPE / len(tried), 1) ** 2
    return values.value_at(values.position(value) + step)
