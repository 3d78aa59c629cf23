import itertools

import numpy as np
import pytest
from scipy import optimize, stats

from farkle_agents.evaluation.ratings import (
    Outcome,
    Ratings,
    compare_agents,
    compare_groups,
    compute_standing,
    fit_ratings,
)


def simulate_outcomes(ratings, games, rng):
    for a, b in itertools.combinations(range(len(ratings)), 2):
        share = rng.binomial(games, 1 / (1 + 10 ** ((ratings[b] - ratings[a]) / 400))) / games
        yield Outcome.from_independent_games((a, b), np.array([share, 1 - share]), games)


def test_ratings_maximize_likelihood():
    outcomes = list(simulate_outcomes([1_300, 1_500, 1_550, 1_650], 10**6, np.random.default_rng(0)))

    def compute_negative_log_likelihood(free_ratings):
        rating = np.append(free_ratings, 6_000 - free_ratings.sum())
        gaps = [(rating[each.agents[1]] - rating[each.agents[0]]) * np.array([1, -1]) for each in outcomes]
        return sum(each.shares @ np.log1p(10 ** (gap / 400)) for each, gap in zip(outcomes, gaps, strict=True))

    expected = optimize.minimize(
        compute_negative_log_likelihood, np.full(3, 1_500.0), method="Nelder-Mead", options={"fatol": 1e-14}
    ).x
    assert fit_ratings(4, outcomes, np.ones(4)).means[:3] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("players", [2, 3])
@pytest.mark.parametrize(("games", "max_coverage"), [(10, 1), (1_000, 0.98)])
@pytest.mark.parametrize("true_ratings", [[1_300, 1_500, 1_550, 1_650], [900, 1_680, 1_700, 1_720]])
def test_intervals_cover_each_rating_and_gap(true_ratings, games, max_coverage, players):
    rng, strengths, rows = np.random.default_rng(1), 10 ** (np.array(true_ratings) / 400), []
    matchups = np.array(list(itertools.combinations(range(4), players)))
    probabilities = strengths[matchups] / strengths[matchups].sum(axis=1, keepdims=True)
    expected = [*true_ratings, *np.diff(true_ratings)]
    for _ in range(600):
        outcomes = [
            Outcome.from_independent_games(agents, wins / games, games)
            for agents, wins in zip(matchups, rng.multinomial(games, probabilities), strict=True)
        ]
        fitted = fit_ratings(4, outcomes, np.ones(4))
        estimates = [compute_standing("", fitted, agent) for agent in range(4)]
        estimates += [compare_agents("abcd", fitted, agent + 1, agent, games) for agent in range(3)]
        lower_bounds, upper_bounds = np.transpose([estimate.interval for estimate in estimates])
        rows.append((lower_bounds <= expected) & (expected <= upper_bounds))
    assert np.mean(rows, axis=0).min() >= 0.93
    assert np.mean(rows) <= max_coverage


@pytest.mark.parametrize("wins", [18, 11])
def test_two_agent_gap_interval_equals_match_interval(wins):
    outcome = Outcome.from_independent_games((0, 1), np.array([wins, 20 - wins]) / 20, 20)
    bounds = np.array(stats.binomtest(wins, 20).proportion_ci())
    comparison = compare_agents("ab", fit_ratings(2, [outcome], np.ones(2)), 0, 1, 20)
    assert comparison.interval == pytest.approx(400 * np.log10(bounds / (1 - bounds)))


def test_agent_without_wins_has_finite_rating():
    fitted = fit_ratings(2, [Outcome.from_independent_games((0, 1), np.array([0.0, 1.0]), 10**6)], np.ones(2))
    assert np.isfinite(compute_standing("", fitted, 0).interval).all() and fitted.means[0] < fitted.means[1] - 2_000


def test_required_sample_size_makes_gap_significant():
    def compute_comparison(games):
        fitted = fit_ratings(2, [Outcome.from_independent_games((0, 1), np.array([0.51, 0.49]), games)], np.ones(2))
        return compare_agents("ab", fitted, 0, 1, games)

    assert not compute_comparison(1_000).is_significant
    assert compute_comparison(1_000).required_sample_size == pytest.approx(2.8**2 * 0.25 / 0.01**2, rel=0.1)
    assert compute_comparison(compute_comparison(1_000).required_sample_size).is_significant


def test_group_comparison_matches_welch_test():
    means = np.array([1_510.0, 1_530, 1_502, 1_490, 1_495, 1_470, 1_499])
    comparison = compare_groups(("a", "b"), Ratings(means, np.eye(7), np.full((7, 2), 0.2)), [0, 1, 2], [3, 4, 5, 6])
    expected = stats.ttest_ind(means[:3], means[3:], equal_var=False).confidence_interval()
    assert comparison.interval == pytest.approx(tuple(expected))
