"""The report's statistics, against values worked out by hand."""

import numpy as np
import pytest

from volley.launch.report import estimates


def games(*runs):
    return [np.array(each, float) for each in runs]


EVEN = games([0, 1, 2, 9], [3, 4, 5, 8], [6, 7, 10, 97])  # means 3, 5 and 30
UNEVEN = games([0, 2, 4], [10])


def test_mean_and_median_are_over_the_games_means():
    assert estimates.mean(EVEN) == pytest.approx(38 / 3)
    assert estimates.median(EVEN) == 5
    assert estimates.mean(UNEVEN) == estimates.median(UNEVEN) == (2 + 10) / 2


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert estimates.interquartile_mean(EVEN) == pytest.approx((3 + 4 + 5 + 6 + 7 + 8) / 6)
    # A quarter of six runs is rounded down to one.
    assert estimates.interquartile_mean(games([0, 1, 8], [2, 3, 50])) == pytest.approx(14 / 4)
    # Weights 1/6, 1/6, 1/6 and 1/2. From 1/4 to 3/4 lie 1/12 of the 2, the 4, and 1/4 of the 10.
    assert estimates.interquartile_mean(UNEVEN) == pytest.approx((2 / 12 + 4 / 6 + 10 / 4) * 2)


def test_a_profile_counts_runs_strictly_above():
    assert estimates.profile(EVEN, np.array([-1, 2, 8, 97])) == pytest.approx(
        [1, 9 / 12, 3 / 12, 0]
    )
    assert estimates.profile(UNEVEN, np.array([2])) == pytest.approx([(1 / 3 + 1) / 2])


def test_improvement_counts_pairs_of_runs_and_half_of_ties():
    ours, theirs = games([1, 3], [5, 6, 7]), games([1, 2], [6])
    # Of four pairs, two won and one tied. Of three, one won and one tied.
    assert estimates.improvement(ours, theirs) == pytest.approx((2.5 / 4 + 1.5 / 3) / 2)
    assert estimates.improvement(theirs, ours) == pytest.approx(1 - 0.5625)


def test_an_interval_is_the_middle_95_percent_of_the_resamples():
    # The mean of 8 resamples is Binomial(8, 1/2) / 8. P(0) = 0.4% and P(at most 1) = 3.5%.
    value, *interval = estimates.bootstrap(estimates.mean, games([0, 1] * 4))
    assert (value, *interval) == (0.5, 1 / 8, 7 / 8)


def test_runs_are_resampled_within_their_game():
    assert estimates.bootstrap(estimates.mean, games([0, 0], [4, 4])) == (2, 2, 2)


def test_both_sides_of_a_comparison_are_resampled():
    spread, fixed = games([0, 2]), games([1, 1])
    for pair in ((spread, fixed), (fixed, spread)):
        value, *interval = estimates.bootstrap(estimates.improvement, *pair)
        assert (value, *interval) == (0.5, 0, 1)


def test_single_runs_get_no_interval():
    assert estimates.bootstrap(estimates.mean, games([1], [3])) == (2, None, None)


@pytest.mark.parametrize("shape", [(2, 3), (3, 5), (5, 26), (1, 1)])
def test_the_values_are_rliables(shape):
    from rliable import metrics

    ours, theirs = np.random.default_rng(1).integers(0, 12, (2, *shape)).astype(float)
    assert estimates.mean(list(ours.T)) == pytest.approx(metrics.aggregate_mean(ours))
    assert estimates.median(list(ours.T)) == pytest.approx(metrics.aggregate_median(ours))
    assert estimates.interquartile_mean(list(ours.T)) == pytest.approx(metrics.aggregate_iqm(ours))
    assert estimates.improvement(list(ours.T), list(theirs.T)) == pytest.approx(
        metrics.probability_of_improvement(ours, theirs)
    )
