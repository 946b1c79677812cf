import csv

import numpy as np
import pytest
from scipy import stats

from oxherd import OxherdError
from oxherd.config.space import Range
from oxherd.evaluation.gains import paired_gain
from oxherd.sweep import plots
from oxherd.sweep.findings import Findings
from oxherd.sweep.summary import leaderboard_csv, summary_lines, winner
from oxherd.sweep.trial import Trial


def trial(number, state, curve, error=None, **params):
    return Trial(number, state, params, {}, curve, 10 * max(curve, default=0), error, point=params)


TRIALS = [
    trial(0, "finished", {1: 0.1, 8: 0.30}),
    trial(1, "pruned", {1: 0.9}),
    trial(2, "finished", {8: 0.35}),
    trial(3, "finished", {8: 0.33}),
]
BASE = [0.30, 0.31, 0.29]


def test_the_interval_is_the_paired_t_tests_and_widens_with_more_leaders():
    ours = [0.33, 0.32, 0.34]
    interval = stats.ttest_rel(ours, BASE).confidence_interval()
    gain = paired_gain(1, "val", ours, BASE, comparisons=1)
    assert (gain.gain - gain.margin, gain.gain + gain.margin) == pytest.approx(interval)
    assert paired_gain(1, "val", ours, BASE, comparisons=2).margin > gain.margin


def test_pure_luck_is_called_real_about_once_in_twenty_sweeps():
    scores = np.random.default_rng(0).normal(0.3, 0.01, (600, 3, 3)).tolist()
    fooled = [any(not paired_gain(1, "val", s, base, 2).within_noise for s in leaders) for base, *leaders in scores]
    assert 0.02 < np.mean(fooled) < 0.08


def test_without_confirmation_the_best_finished_trial_wins_and_the_summary_warns():
    assert winner(TRIALS, []).number == 2
    assert "ran 78.1% of the steps" in summary_lines(TRIALS, [], TRIALS[2])[0]
    assert "may be luck" in " ".join(summary_lines(TRIALS, [], TRIALS[2]))


@pytest.mark.parametrize(
    ("second", "third", "number", "words"),
    [
        ([0.29, 0.32, 0.28], [0.330, 0.341, 0.319], 3, "A real gain"),
        ([0.31, 0.30, 0.31], [0.28, 0.32, 0.28], 2, "Within noise"),
        ([0.200, 0.211, 0.189], [0.28, 0.32, 0.28], 0, "no trial beat it on fresh seeds"),
        ([0.5, None, 0.5], [0.28, 0.32, 0.28], 0, "It diverged on 1 more"),
    ],
)
def test_fresh_seeds_choose_the_winner_and_the_test_split_never_does(second, third, number, words):
    gains = [paired_gain(2, "val", second, BASE, 2), paired_gain(3, "val", third, BASE, 2)]
    gains.append(paired_gain(2, "test", [0.9, 0.9, 0.9], BASE, 2))
    assert winner(TRIALS, gains).number == number
    assert words in " ".join(summary_lines(TRIALS, gains[:2], TRIALS[number]))


def test_one_seed_is_never_called_a_gain():
    gain = paired_gain(2, "val", [0.9], [0.1], 1)
    assert gain.within_noise and "cannot be told from noise" in summary_lines(TRIALS, [gain], TRIALS[2])[-1]


@pytest.mark.parametrize(
    ("scores", "role", "verdict"),
    [
        ([], "unconfirmed winner", "not confirmed: it was not compared with the baseline on fresh seeds"),
        ([0.9], "unconfirmed winner", "not confirmed: one fresh seed cannot tell a gain from noise"),
        ([0.31, 0.30, 0.31], "unconfirmed winner", "not confirmed: its gain of +0.0067 ± 0.0379 AP is within noise"),
        ([0.330, 0.341, 0.319], "winner", "confirmed: it gains +0.0300 ± 0.0025 AP on 3 fresh seeds"),
        ([0.2, 0.2, 0.2], "trial", "no gain: the baseline is the best"),
    ],
)
def test_only_a_gain_beyond_noise_on_the_validation_split_confirms_a_winner(scores, role, verdict):
    gains = [paired_gain(2, "val", scores, BASE[: len(scores)], 1), paired_gain(2, "test", [1, 1], [0, 0], 1)]
    findings = Findings(TRIALS, gains if scores else [], {})
    assert (findings.role_of(2), findings.verdict) == (role, (role == "winner", verdict))
    assert (f"This winner is {verdict}." in findings.summary) == (role != "trial")


def test_the_summary_says_which_settings_won_and_which_mattered():
    trials = [trial(0, "finished", {1: 0.1}, lr=0.002, k=10), trial(1, "finished", {1: 0.2}, lr=0.004, k=10)]
    summary = Findings(trials, [], {"lr": 0.75, "k": 0.25}).summary
    assert "It changes lr 0.004 (was 0.002)." in summary
    assert summary[-1] == "The highest importance (from 2 trials, too few to rely on): lr 0.75, k 0.25."


def test_a_sweep_in_which_nothing_finished_says_why():
    with pytest.raises(OxherdError, match=r"No trial finished.*diverged"):
        winner([trial(0, "failed", {}, "diverged"), trial(1, "pruned", {1: 0.2})], [])


def test_text_stays_text_in_the_leaderboard_and_the_plots():
    odd = r"=SUM(1,2) $\bad{$"
    trials = [trial(0, "finished", {1: 0.0}, weights="outside"), trial(1, "failed", {}, "@cmd", weights=odd)]
    space = {"weights": Range("choice", (odd,))}
    rows = list(csv.DictReader(leaderboard_csv(trials, space).splitlines()))
    assert (rows[1]["weights"], rows[1]["error"], rows[1]["AP"]) == (f"'{odd}", "'@cmd", "")
    pictures = plots.history(trials), plots.parallel_coordinates(trials, space)
    assert all(picture.startswith(b"\x89PNG") for picture in (*pictures, plots.importance({}, trials)))
