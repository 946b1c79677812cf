import pytest

from oxherd.config.keys import as_settings
from oxherd.config.resolve import resolve
from oxherd.sweep.pruning import Pruner
from oxherd.sweep.trial import Trial

PRUNER = Pruner(as_settings(resolve({"augment.mosaic_prob": 0.5, "optim.freeze": "stage1"}, 100)), 2, 3)


def trial(number, curve, params=None, state="unfinished", origin="random"):
    return Trial(number, state, params or {}, {}, curve, 0, None, origin=origin)


def goes_on(*trials):
    """The last of them, behind a baseline and a challenger that both start fast."""
    trials = [trial(0, {2: 0.5, 6: 0.6}), trial(1, {2: 0.5, 6: 0.6}), *trials]
    return PRUNER.spares(trials, len(trials) - 1, max(trials[-1].curve))


@pytest.mark.parametrize(
    "slower",
    [
        {"augment.mosaic_prob": 1},
        {"augment.scale_min": 0.2},
        {"augment.quarter_turn_prob": 1},
        {"optim.freeze": "none"},
    ],
    ids=str,
)
def test_a_slow_starter_is_pruned_only_if_it_is_behind_one_that_starts_as_slowly(slower):
    assert goes_on(trial(2, {2: 0.1}, slower))
    assert goes_on(trial(2, {2: 0.1}, slower), trial(3, {2: 0.098}, slower))
    assert not goes_on(trial(2, {2: 0.1}, slower), trial(3, {2: 0.05}, slower))


@pytest.mark.parametrize("params", [{"augment.mosaic_prob": 0}, {"optim.freeze": "neck"}, {"optim.lr": 1}], ids=str)
def test_other_trials_are_pruned_if_they_are_clearly_behind(params):
    assert not goes_on(trial(2, {2: 0.4}, params))
    assert goes_on(trial(2, {2: 0.49}, params))


def test_informed_candidates_and_trials_that_start_as_the_best_one_did_go_on():
    assert goes_on(trial(2, {2: 0.1}, origin="informed"))
    assert goes_on(trial(2, {2: 0.1, 9: 0.9}, state="finished"), trial(3, {2: 0.1}))


def test_a_trial_is_judged_once_at_each_rung_at_its_first_evaluation_from_there():
    curves = [[1], [1, 2], [2, 3], [3], [3, 5], [3, 7], [6, 7]]
    pruned = [epochs for epochs in curves if not goes_on(trial(2, dict.fromkeys(epochs, 0.1)))]
    assert pruned == [[1, 2], [3], [3, 7]]
