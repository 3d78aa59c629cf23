"""A tournament's standings and comparisons, computed from the statistics of its matches."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from farkle_agents.evaluation import ratings
from farkle_agents.evaluation.evaluator import MetricEstimate
from farkle_agents.evaluation.match import MatchStatistics
from farkle_agents.evaluation.ratings import Comparison, Outcome, Ratings, Standing
from farkle_agents.evaluation.regret import RegretStatistics, RegretSummary
from farkle_agents.evaluation.replies import ReplyStatistics, sum_by_key
from farkle_agents.evaluation.serialization import Serializable, SerializedRules
from farkle_agents.evaluation.statistics import estimate_mean
from farkle_agents.tournaments.tasks import Forfeit
from farkle_env import FarkleError
from farkle_env._numba import Array

TOURNAMENT_FORMAT = 2
"""Format 2 adds `replies`, and their CSV column. A result without any has format 1."""

type Matchup = tuple[int, ...]
"""The entrant index of each agent in a match."""
type StatisticsByMatchup = Mapping[Matchup, MatchStatistics]


@dataclass(frozen=True)
class Match:
    """The result of one match. Each list has one entry per player.

    Attributes:
        agents: The agents' names.
        unadjusted: The estimates from the games' results, with a text agent's reply statistics.
        adjusted: The estimates with the control variate subtracted. Empty without exact values.
        by_seat: The agent's unadjusted mean in each seat.
        truncated: The number of games that reached the round limit.
    """

    agents: list[str]
    unadjusted: Annotated[list[MetricEstimate], Field(alias="counted")]
    adjusted: list[MetricEstimate]
    by_seat: list[list[float]]
    truncated: int


@dataclass(frozen=True)
class TournamentSettings(Serializable):
    """The settings that a tournament's result records.

    Attributes:
        rules: The rules of the games.
        players: The number of players in a game.
        seed: The tournament's seed.
        games: The number of games per match.
    """

    format: int = field(default=1, repr=False, kw_only=True)
    rules: SerializedRules
    players: int
    seed: int
    games: int


@dataclass(frozen=True)
class TournamentResult(TournamentSettings):
    """The return value of `tournament`. It also has the `rules`, `players`, `seed` and `games` per match.

    Attributes:
        standings: The agents' ratings in descending order, with forfeited agents last.
        comparisons: Each agent that has a counted match, compared with the next such agent in `standings`.
        groups: The groups' mean ratings, in descending order.
        group_comparisons: The comparison of each pair of groups that have a counted match.
        matches: The matches between agents that did not forfeit.
        regret: The regret statistics by agent name. Empty without exact values.
        forfeits: The first failure of each agent that forfeited.
        replies: The reply statistics of each text agent over its counted matches, by agent name.
    """

    standings: list[Standing]
    comparisons: list[Comparison]
    groups: list[Standing]
    group_comparisons: list[Comparison]
    matches: list[Match]
    regret: dict[str, RegretSummary]
    forfeits: list[Forfeit]
    replies: Annotated[dict[str, ReplyStatistics], Field(exclude_if=lambda replies: not replies)]

    def verdicts(self) -> list[str]:
        """Return a sentence for each gap between agents that is not significant, each group comparison and caveat."""
        lines = [_format_comparison(each, "games per match") for each in self.comparisons if not each.is_significant]
        lines += [_format_comparison(each, "seeds per group") for each in self.group_comparisons]
        if not self.matches:
            lines.append("No match was counted, so the ratings reflect only the forfeits.")
        if truncated := sum(match.truncated for match in self.matches):
            lines.append(f"{truncated:,} games reached the round limit, and count as ties.")
        return lines


def _format_comparison(comparison: Comparison, sample_unit: str) -> str:
    better, worse, (lower, upper) = comparison.better, comparison.worse, comparison.interval
    if comparison.is_significant:
        return f"{better} is significantly ahead of {worse}, by {comparison.gap:.1f} [{lower:.1f}, {upper:.1f}]."
    size = comparison.required_sample_size
    hint = f"detecting a gap of this size needs about {size:,} {sample_unit}" if size else "their ratings are equal"
    return f"The gap between {better} and {worse} is not significant; {hint}."


def _create_match(names: list[str], statistics: MatchStatistics) -> Match:
    games, solo = statistics.games, statistics.is_solo
    unadjusted, adjusted = (
        [MetricEstimate.from_moments(moments, games, solo, is_adjusted) for moments in statistics.by_rotation]
        for is_adjusted in (False, True)
    )
    unadjusted = [replace(each, replies=statistics.replies.get(index)) for index, each in enumerate(unadjusted)]
    by_seat = (statistics.seat_results * len(names) / games).tolist()
    return Match(names, unadjusted, adjusted if statistics.regrets else [], by_seat, statistics.truncated)


def _estimate_agent_means(statistics: MatchStatistics) -> list[Array]:
    """Return the arrays of the agents' means, intervals and variances, adjusted if there are exact values."""
    estimates = [estimate_mean(each, statistics.is_solo, bool(statistics.regrets)) for each in statistics.by_rotation]
    return list(map(np.array, zip(*estimates, strict=True)))


def _compute_ratings(statistics: StatisticsByMatchup, has_forfeited: Array, players: int, games: int) -> Ratings:
    """Count a forfeit as a loss of every game against each remaining agent or, in solo play, as a score of 0."""
    agent_count, outcomes = len(has_forfeited), []
    if players == 1:
        scores, margins = np.zeros(agent_count), np.zeros((agent_count, 2))
        for (index,), match_statistics in statistics.items():
            (score,), (interval,), _ = _estimate_agent_means(match_statistics)
            scores[index], margins[index] = score, np.abs(interval - score)
        return Ratings(scores, np.eye(agent_count), margins)
    for matchup, match_statistics in statistics.items():
        shares, intervals, variances = _estimate_agent_means(match_statistics)
        effective_sample_size = (shares * (1 - shares)).sum() / variances.sum()
        outcomes.append(Outcome(matchup, shares, effective_sample_size or match_statistics.games / players, intervals))
    for loser, winner in itertools.product(np.flatnonzero(has_forfeited), np.flatnonzero(~has_forfeited)):
        matchup = (int(winner), *[int(loser)] * (players - 1))
        outcomes.append(Outcome.from_independent_games(matchup, np.eye(players)[0], games / players))
    return ratings.fit_ratings(agent_count, outcomes, ~has_forfeited)


def summarize_results(
    names: Sequence[str],
    groups: Mapping[str, Sequence[int]],
    statistics: StatisticsByMatchup,
    forfeits: list[Forfeit],
    settings: TournamentSettings,
) -> TournamentResult:
    """Rate and compare the agents, given the `statistics` of the matches between those that did not forfeit."""
    has_forfeited = np.array([any(forfeit.agent == name for forfeit in forfeits) for name in names])
    if has_forfeited.all():
        raise FarkleError(f"every agent forfeited. The first: {forfeits[0].cause}")
    fitted = _compute_ratings(statistics, has_forfeited, settings.players, settings.games)
    ranking = np.lexsort((-fitted.means, has_forfeited)).tolist()
    counted_agents = {index for matchup in statistics for index in matchup}
    adjacent_pairs = itertools.pairwise(index for index in ranking if index in counted_agents)
    group_standings = [ratings.compute_group_standing(name, fitted, members) for name, members in groups.items()]
    group_standings.sort(key=lambda standing: -standing.rating)
    counted_groups = [each.agent for each in group_standings if counted_agents.intersection(groups[each.agent])]
    group_pairs = itertools.combinations(counted_groups, 2)

    regrets: defaultdict[int, RegretStatistics] = defaultdict(RegretStatistics.create_empty)
    for matchup, match_statistics in statistics.items():
        for index, regret in zip(matchup, match_statistics.regrets, strict=False):
            regrets[index] += regret
    replies = sum_by_key(
        (names[index], match_statistics.replies.get(agent_index))
        for matchup, match_statistics in statistics.items()
        for agent_index, index in enumerate(matchup)
    )
    return TournamentResult(
        **vars(replace(settings, format=TOURNAMENT_FORMAT) if replies else settings),
        standings=[ratings.compute_standing(names[index], fitted, index) for index in ranking],
        comparisons=[ratings.compare_agents(names, fitted, *pair, settings.games) for pair in adjacent_pairs],
        groups=group_standings,
        group_comparisons=[ratings.compare_groups((a, b), fitted, groups[a], groups[b]) for a, b in group_pairs],
        matches=[_create_match([names[index] for index in matchup], statistics[matchup]) for matchup in statistics],
        regret={names[index]: regrets[index] for index in ranking if index in regrets},
        forfeits=forfeits,
        replies=replies,
    )
