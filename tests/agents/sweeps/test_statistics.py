import itertools
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farkle_agents.sweeps.statistics import compute_p_value, estimate_improvement, estimate_iqm

score_lists = st.lists(st.integers(0, 9), min_size=1, max_size=9)


def compute_reference_iqm(scores):
    return fmean(sorted(scores)[len(scores) // 4 : len(scores) - len(scores) // 4])


def compute_reference_probability(first, second):
    return fmean((a > b) + (a == b) / 2 for a in first for b in second)


def assert_matches_quantiles(interval, values):
    """Each bound is within the Monte Carlo error of its quantile in the exact bootstrap distribution."""
    for bound, level in zip(interval, (0.025, 0.975), strict=True):
        lower, upper = np.quantile(values, [level - 0.006, level + 0.006])
        assert lower - 1e-12 <= bound <= upper + 1e-12


@settings(max_examples=25)
@given(score_lists, score_lists)
def test_estimates_match_definitions(first, second):
    assert estimate_iqm(first)[0] == pytest.approx(compute_reference_iqm(first))
    assert estimate_improvement(first, second)[0] == pytest.approx(compute_reference_probability(first, second))


def test_iqm_interval_matches_exhaustive_bootstrap():
    scores = [0.3, 9.0, 1.1, 2.9, 4.2, 1.7]
    values = [compute_reference_iqm(sample) for sample in itertools.product(scores, repeat=6)]
    assert_matches_quantiles(estimate_iqm(scores)[1], values)


def test_improvement_interval_matches_exhaustive_bootstrap():
    first, second = [2, 5, 6, 8], [1, 3, 4, 5]
    pairs = itertools.product(itertools.product(first, repeat=4), itertools.product(second, repeat=4))
    values = [compute_reference_probability(*pair) for pair in pairs]
    assert_matches_quantiles(estimate_improvement(first, second)[1], values)


@pytest.mark.parametrize("first", [(1, 2), (5, 6, 7), (4, 5, 6, 7), (0, 3, 6, 7)])
def test_p_value_matches_permutation_test(first):
    def compute_distance(sample):
        return round(abs(compute_reference_probability(sample, set(range(8)) - set(sample)) - 0.5), 9)

    samples = itertools.combinations(range(8), len(first))
    expected = fmean(compute_distance(sample) >= compute_distance(first) for sample in samples)
    assert compute_p_value(first, list(set(range(8)) - set(first))) == pytest.approx(expected)


def test_few_seeds_claim_no_certainty():
    assert estimate_iqm([0.5]) == estimate_iqm([0.5, 0.5]) == (0.5, None)
    assert estimate_improvement([4, 5, 6], [1, 2, 3]) == (1, None)
    assert compute_p_value([4, 5, 6], [1, 2, 3]) == compute_p_value([1, 1, 1], [0, 0, 0]) == pytest.approx(0.1)
