"""Bradley-Terry ratings on an Elo scale, and significance tests of their differences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from farkle_agents.evaluation.statistics import compute_binomial_interval, compute_t_quantile
from farkle_env._numba import Array

MEAN_RATING = 1_500
_ELO_SCALE = 400 / math.log(10)
_POWER_MARGIN = 2.8
"""The gap, in standard errors, that a test at the 5% level detects with 80% power."""
_MAX_LOG_ODDS_MARGIN = math.log(1_000)
"""Keeps the interval of an agent with no wins finite. Jeffreys' 2.5% quantile is this far below half a win."""


@dataclass(frozen=True)
class Outcome:
    """The result of one match.

    Attributes:
        agents: The index of each player's agent.
        shares: Their win rates, of shape (players,).
        games: The effective sample size, which is the match's weight in the fit.
        intervals: The 95% interval of each win rate, of shape (players, 2).
    """

    agents: Sequence[int]
    shares: Array
    games: float
    intervals: Array

    @classmethod
    def from_independent_games(cls, agents: Sequence[int], shares: Array, games: float) -> Outcome:
        """Create the outcome of `games` independent games, with binomial intervals."""
        return cls(agents, shares, games, np.array([compute_binomial_interval(share, games) for share in shares]))


@dataclass(frozen=True)
class Ratings:
    """Ratings, linearized in independent measurements whose intervals may be asymmetric.

    Attributes:
        means: The rating of each agent, of shape (agents,).
        jacobian: The derivative of each rating by each measurement, of shape (agents, measurements).
        margins: The distances from each measurement down and up to its 95% bounds, of shape (measurements, 2).
    """

    means: Array
    jacobian: Array
    margins: Array

    def compute_margins(self, gradient: Array) -> tuple[float, float]:
        """Propagate the margins in quadrature, each side separately (Zou and Donner's MOVER method).

        Args:
            gradient: The derivative of a linear combination of ratings by each measurement.

        Returns:
            The distances from that combination down and up to its 95% bounds.
        """
        oriented_margins = np.where(gradient[:, None] > 0, self.margins, self.margins[:, ::-1])
        lower_margin, upper_margin = np.linalg.norm(gradient[:, None] * oriented_margins, axis=0).tolist()
        return lower_margin, upper_margin


def _compute_log_share_margins(shares: Array, intervals: Array) -> Array:
    """Convert intervals of `shares` to margins of their logarithms, which the fit can treat as independent."""
    from scipy.special import logit  # slow to import

    log_odds_margins = (logit(intervals) - logit(shares)[..., None]) * [-1, 1]
    # A multinomial's log-odds have variance 1 / (n p (1 - p)); independent Poisson log counts have 1 / (n p).
    return np.asarray(log_odds_margins.clip(0, _MAX_LOG_ODDS_MARGIN) * np.sqrt(1 - shares)[..., None])


def fit_ratings(agent_count: int, outcomes: Sequence[Outcome], center_mask: Array) -> Ratings:
    """Fit by maximum likelihood, where a player's win probability is proportional to its strength.

    Each match gets one additional tied game, which keeps the rating of an agent without wins finite. The ratings of
    the agents in `center_mask` average `MEAN_RATING`.
    """
    agents = np.array([outcome.agents for outcome in outcomes])
    wins = np.array([outcome.shares * outcome.games + 1 / len(outcome.agents) for outcome in outcomes])
    games = wins.sum(axis=1, keepdims=True)
    strengths = np.zeros(agent_count)
    for _ in range(200):
        probabilities = np.exp(strengths[agents])
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        gradient = np.bincount(agents.ravel(), (wins - games * probabilities).ravel(), agent_count)
        information = np.zeros((agent_count, agent_count))
        np.add.at(information, (agents, agents), games * probabilities)
        products = np.einsum("ti,tj->tij", games * probabilities, probabilities)
        np.add.at(information, (agents[:, :, None], agents[:, None, :]), -products)
        # Only differences are identifiable, so the first strength is fixed at 0.
        covariance = np.pad(np.linalg.inv(information[1:, 1:]), (1, 0))
        newton_step = covariance @ gradient
        strengths += newton_step / max(1.0, np.abs(newton_step).max())
        if np.abs(newton_step).max() < 1e-10:
            break
    centering = np.eye(agent_count) - center_mask / center_mask.sum()
    shares = wins / games
    wins_by_log_share = wins[:, :, None] * (np.eye(agents.shape[1]) - shares[:, None, :])
    jacobian = np.einsum("ati,tij->atj", (_ELO_SCALE * centering @ covariance)[:, agents], wins_by_log_share)
    margins = _compute_log_share_margins(shares, np.array([outcome.intervals for outcome in outcomes]))
    return Ratings(
        MEAN_RATING + _ELO_SCALE * centering @ strengths, jacobian.reshape(agent_count, -1), margins.reshape(-1, 2)
    )


@dataclass(frozen=True)
class Standing:
    """The rating of an agent or a group.

    Attributes:
        agent: The name of the agent or group.
        rating: The rating on the Elo scale or, in solo play, the mean score in points.
        interval: The 95% confidence interval of `rating`.
    """

    agent: str
    rating: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Comparison:
    """The difference between two ratings.

    Attributes:
        better: The name of the higher-rated agent or group.
        worse: The name of the lower-rated one.
        gap: The difference of their ratings.
        interval: The 95% confidence interval of `gap`.
        is_significant: Whether `interval` is above 0. Its JSON key is `settled`.
        required_sample_size: The games per match, or seeds per group, that would detect `gap` with 80% power. None if
            the gap is significant or zero. Its JSON key is `needed`.
    """

    better: str
    worse: str
    gap: float
    interval: tuple[float, float]
    is_significant: Annotated[bool, Field(alias="settled")]
    required_sample_size: Annotated[int | None, Field(alias="needed")]


def _compute_t_interval(mean: float, variance: float, degrees_of_freedom: float) -> tuple[float, float]:
    margin = compute_t_quantile(degrees_of_freedom) * math.sqrt(variance)
    return mean - margin, mean + margin


def _create_comparison(
    names: tuple[str, str], gap: float, interval: tuple[float, float], variance: float, sample_size: int
) -> Comparison:
    if interval[0] > 0 or gap**2 <= 1e-9 * variance:
        return Comparison(*names, gap, interval, interval[0] > 0, None)
    required_size = max(sample_size * _POWER_MARGIN**2 * variance / gap**2, 2 * sample_size)
    return Comparison(*names, gap, interval, False, round(math.ceil(required_size), 1 - int(math.log10(required_size))))


def compute_standing(name: str, ratings: Ratings, agent_index: int) -> Standing:
    """Return the rating and the interval of one agent."""
    mean = float(ratings.means[agent_index])
    lower_margin, upper_margin = ratings.compute_margins(ratings.jacobian[agent_index])
    return Standing(name, mean, (mean - lower_margin, mean + upper_margin))


def compare_agents(names: Sequence[str], ratings: Ratings, better: int, worse: int, games: int) -> Comparison:
    """Compare the agents at the indices `better` and `worse`, which played `games` games per match."""
    gap = float(ratings.means[better] - ratings.means[worse])
    lower_margin, upper_margin = ratings.compute_margins(ratings.jacobian[better] - ratings.jacobian[worse])
    interval, variance = (gap - lower_margin, gap + upper_margin), (lower_margin / compute_t_quantile(math.inf)) ** 2
    return _create_comparison((names[better], names[worse]), gap, interval, variance, games)


def _estimate_group_mean(ratings: Ratings, members: Sequence[int]) -> tuple[float, float]:
    """Return the mean and its variance, floored at the games' sampling variance: few members can agree by chance."""
    means = ratings.means[list(members)]
    margin = max(ratings.compute_margins(ratings.jacobian[list(members)].mean(axis=0)))
    sampling_variance = (margin / compute_t_quantile(math.inf)) ** 2
    return float(means.mean()), float(max(means.var(ddof=1) / len(members), sampling_variance))


def compute_group_standing(name: str, ratings: Ratings, members: Sequence[int]) -> Standing:
    """Return the mean rating of the agents at the indices `members`, with Student's interval."""
    mean, variance = _estimate_group_mean(ratings, members)
    return Standing(name, mean, _compute_t_interval(mean, variance, len(members) - 1))


def compare_groups(names: tuple[str, str], ratings: Ratings, better: Sequence[int], worse: Sequence[int]) -> Comparison:
    """Compare two groups by Welch's interval, with their members as the samples."""
    better_mean, better_variance = _estimate_group_mean(ratings, better)
    worse_mean, worse_variance = _estimate_group_mean(ratings, worse)
    gap, variance = better_mean - worse_mean, better_variance + worse_variance
    denominator = better_variance**2 / (len(better) - 1) + worse_variance**2 / (len(worse) - 1)
    interval = _compute_t_interval(gap, variance, variance**2 / denominator if denominator else math.inf)
    return _create_comparison(names, gap, interval, variance, max(len(better), len(worse)))
