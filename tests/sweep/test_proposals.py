"""The search, on made-up scores."""

import math
import random
import statistics

import pytest

from oxherd.config.built_in_space import built_in_space, informed_candidates
from oxherd.config.keys import as_settings
from oxherd.config.resolve import resolve
from oxherd.config.space import Range, point_of, settings_at
from oxherd.sweep.importance import importances
from oxherd.sweep.proposals import propose
from oxherd.sweep.trial import Trial

BASELINE = resolve({"epochs": 8}, 100)
SPACE = built_in_space(BASELINE)
START = point_of(SPACE, as_settings(BASELINE))


def drawn(space, rng):
    return {name: values.value_at(rng.random()) for name, values in space.items()}


def search(score, count=12, seed=0, space=SPACE, start=START):
    rng, trials = random.Random(seed), []
    for number in range(count):
        origin, point = propose(space, trials, rng) if trials else ("baseline", start)
        point = drawn(space, rng) | point
        params, curve = settings_at(space, point), {1: score(point)}
        trials.append(Trial(number, "finished", params, {}, curve, 1, None, point=point, origin=origin))
    return trials


def test_informed_candidates_come_first_and_tpe_only_after_a_dozen_and_no_point_twice():
    trials, candidates = search(lambda point: point["optim.lr"], 16), informed_candidates(SPACE, START)
    assert [trial.point for trial in trials[1 : len(candidates) + 1]] == [START | each for each in candidates]
    assert [trial.number for trial in trials if trial.origin == "TPE"] == [12, 14]
    assert len({str(sorted(trial.point.items())) for trial in trials}) == 16


def test_changes_that_gained_are_combined_and_those_that_lost_are_not():
    first, *others = informed_candidates(SPACE, START)
    second = next(each for each in others if not each.keys() & first.keys())

    def score(point):
        changes = {name: value for name, value in point.items() if value != START[name]}
        return 1.0 if changes in (first, second) else -len(changes)

    (combined,) = (trial for trial in search(score) if trial.origin == "combined")
    assert combined.point == START | first | second


def test_a_rate_far_too_low_is_followed_uphill():
    best = 16 * START["optim.lr"]
    space = SPACE | {"optim.lr": Range("log", (START["optim.lr"], 4 * best))}
    trials = search(lambda point: -abs(math.log(point["optim.lr"] / best)), space=space)
    assert max(trials, key=lambda trial: trial.fitness).point["optim.lr"] == pytest.approx(best, rel=0.01)


def test_a_dozen_trials_gain_more_than_random_ones_near_a_good_baseline():
    def gains(seed):
        rng = random.Random(seed)
        peak = {name: values.position(START[name]) + rng.gauss(0, 0.2) for name, values in SPACE.items()}

        def score(point):
            return -sum((SPACE[name].position(value) - peak[name]) ** 2 for name, value in point.items())

        at_random = [START, *(drawn(SPACE, rng) for _ in range(11))]
        ours = max(trial.fitness for trial in search(score, seed=seed))
        return ours - score(START), max(map(score, at_random)) - score(START)

    ours, at_random = map(statistics.fmean, zip(*map(gains, range(100)), strict=True))
    assert ours > 2 * at_random > 0


@pytest.mark.parametrize("name", ["optim.lr", "loss.box_weight", "augmentation", "orientation"])
def test_importance_goes_to_the_dimension_that_matters_and_never_to_one_that_was_not_varied(name):
    varied = [key for key in SPACE if not key.startswith("assign.")]
    points = [START, *(START | {key: SPACE[key].values[end]} for key in varied for end in (0, -1))]
    trials = [Trial(0, "finished", {}, {}, {1: SPACE[name].position(p[name])}, 1, None, point=p) for p in points]
    found = importances(SPACE, trials)
    assert found[name] > 0.8 and sum(found.values()) == pytest.approx(1)
    assert found.keys() == set(varied)


def test_a_space_with_fewer_points_than_trials_and_without_the_baseline_still_gives_trials():
    space = {"assign.rule": Range("choice", ("center",))}
    trials = search(lambda point: 0.1, 14, space=space, start={"assign.rule": "box_and_center"})
    assert {trial.point["assign.rule"] for trial in trials[1:]} == {"center"}
