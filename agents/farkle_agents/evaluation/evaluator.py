"""`evaluate`: the matches of one agent against its opponents."""

import functools
import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from farkle_agents.evaluation.match import MAX_GAMES, MatchStatistics, play_chunks
from farkle_agents.evaluation.regret import RegretSummary
from farkle_agents.evaluation.replies import ReplyStatistics, sum_by_key
from farkle_agents.evaluation.serialization import OMIT_NONE, Serializable, SerializedRules
from farkle_agents.evaluation.statistics import count_samples, estimate_mean
from farkle_agents.players import BASELINES, resolve_rules_and_player_count
from farkle_agents.seeding import apply_seed_argument
from farkle_env import BatchAgent, FarkleError, Pool, Rules
from farkle_env._numba import Array
from farkle_env._utils import print_notice, track_progress, validate_integer
from farkle_env.agents import resolve_agent
from farkle_env.core import RulesLike
from farkle_env.engine import Lineup
from farkle_env.solver import Solution, UnsolvableError, solve

EVALUATION_FORMAT = 2
"""Format 2 adds `replies` and `opponent_replies`. An evaluation without either has format 1."""


@dataclass(frozen=True)
class MetricEstimate(Serializable):
    """An estimate of the win rate or, in solo play, of the mean score.

    Attributes:
        games: The number of games.
        win_share: The win rate, from 0 to 1. A tie of k players counts 1/k. None in solo play.
        mean_score: The mean final score in points, in solo play.
        interval: The 95% confidence interval of `mean`.
        replies: The statistics of a text agent's replies. None for other agents, and in an estimate for one seat.
    """

    games: int
    win_share: Annotated[float | None, OMIT_NONE]
    mean_score: Annotated[float | None, OMIT_NONE]
    interval: tuple[float, float]
    replies: Annotated[ReplyStatistics | None, OMIT_NONE] = field(default=None, kw_only=True)

    @staticmethod
    def from_moments(moments: Array, games: int, solo: bool, adjusted: bool = False) -> MetricEstimate:
        """Create the estimate from the output of `compute_moments`. `adjusted` subtracts the control variate."""
        mean, interval, _ = estimate_mean(moments, solo, adjusted)
        return MetricEstimate(games, None if solo else mean, mean if solo else None, interval)

    @property
    def mean(self) -> float:
        """The win rate or, in solo play, the mean score."""
        return self.mean_score or 0.0 if self.win_share is None else self.win_share


@dataclass(frozen=True)
class MatchResult(MetricEstimate):
    """The evaluated agent's unadjusted estimate in one match, with further statistics.

    Attributes:
        mean_score: The mean final score in points, for any number of players.
        opponent: The opponents' names, separated by commas. None in solo play.
        by_seat: The unadjusted estimate in each seat.
        farkle_rate: The fraction of the agent's turns that ended in a farkle.
        mean_rounds: The mean length of a game, in rounds.
        truncated: The number of games that reached the round limit, which count as ties.
        adjusted: The estimate with the control variate subtracted. None without exact values.
        regret: The regret of the agent's moves. None without exact values.
        opponent_replies: The statistics of the opponents' replies. None unless an opponent is a text agent.
        illegal_actions: The number of farkles after unusable replies. Any other illegal move raises an error.
    """

    mean_score: float
    opponent: str | None
    by_seat: list[MetricEstimate]
    farkle_rate: float
    mean_rounds: float
    truncated: int
    adjusted: Annotated[MetricEstimate | None, OMIT_NONE]
    regret: Annotated[RegretSummary | None, OMIT_NONE]
    opponent_replies: Annotated[ReplyStatistics | None, OMIT_NONE]
    illegal_actions: int

    @classmethod
    def from_statistics(cls, statistics: MatchStatistics, opponent: str | None) -> MatchResult:
        """Create the result of agent 0."""
        moments, games, regrets = statistics.by_seat, statistics.games, statistics.regrets
        estimate = functools.partial(MetricEstimate.from_moments, solo=statistics.is_solo)
        replies = statistics.replies.get(0)
        opponent_replies = [each for agent_index, each in statistics.replies.items() if agent_index]
        return cls(
            **vars(replace(estimate(moments, games), mean_score=statistics.score / games, replies=replies)),
            opponent=opponent,
            by_seat=[estimate(stratum[None], count_samples(stratum)) for stratum in moments if stratum.any()],
            farkle_rate=statistics.farkles / max(statistics.turns, 1),
            mean_rounds=statistics.rounds / games,
            truncated=statistics.truncated,
            adjusted=estimate(moments, games, adjusted=True) if regrets else None,
            regret=regrets[0] if regrets else None,
            opponent_replies=sum(opponent_replies, ReplyStatistics()) if opponent_replies else None,
            illegal_actions=replies.farkles if replies else 0,
        )


@dataclass(frozen=True)
class Evaluation(Serializable):
    """The return value of `evaluate`.

    Attributes:
        agent: The evaluated agent's name.
        rules: The rules of the games.
        players: The number of players.
        seed: The evaluation's seed.
        results: One result for each entry of `against`.
    """

    format: int = field(default=1, repr=False, kw_only=True)
    agent: str
    rules: SerializedRules
    players: int
    seed: int
    results: list[MatchResult]

    @property
    def replies(self) -> dict[str, ReplyStatistics]:
        """The reply statistics of the agent over all matches, and of each match's opponents, if they have any."""
        opponent_items = ((f"opponent {result.opponent}", result.opponent_replies) for result in self.results)
        return sum_by_key([*((self.agent, result.replies) for result in self.results), *opponent_items])


def solve_if_feasible(rules: Rules, players: int) -> Solution | None:
    """Return the exact solution, or None if there is none. For one or two players, a notice gives the reason."""
    try:
        return solve(rules, players)
    except UnsolvableError as error:
        if players <= 2:
            print_notice(f"Continuing without exact values: {error}")
        return None


def fill_opponent_seats[Opponent](opponents: Sequence[Opponent], players: int) -> list[Opponent]:
    """Return the `players - 1` opponents of a game. A single opponent takes every opposing seat.

    Raises:
        FarkleError: If there is neither one opponent nor one for each opposing seat, or any in solo play.
    """
    if players == 1 and opponents:
        raise FarkleError("a solo game (players=1) has no opponents. Omit --against.")
    if len(opponents) not in (1, players - 1):
        raise FarkleError(f"players={players} requires {players - 1} opponent(s), not {len(opponents)}.")
    return list(opponents) * (players - 1 if len(opponents) == 1 else 1)


def _wrap_in_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str | os.PathLike) else [value]


@apply_seed_argument
def evaluate(
    agent: Any,
    against: Sequence[Any] | None = None,
    games: int = 10_000,
    seed: int = 0,
    *,
    rules: RulesLike | None = None,
    players: int | None = None,
    exact: bool = True,
    show_progress: bool = False,
) -> Evaluation:
    """Play a match against each opponent, with the agent's seat rotating from game to game.

    Args:
        agent: A name, a path, or anything that `as_agent` accepts.
        against: One entry for each match: an agent or a `Pool`, which takes every opposing seat, or a list with one
            for each opposing seat. The default is the baselines.
        games: The number of games per match.
        seed: The seed of the dice and of the agents' random generators.
        rules: A preset name, a YAML path, a dict of fields, or `Rules`. The default is that of the first model, or
            else `lite`.
        players: The number of players; 1 is solo play. The default follows from a list in `against` or from the first
            model, or else is 2.
        exact: Whether to compute the regret and the adjusted estimate, if the game has exact values.
        show_progress: Whether to report progress on standard error.

    Returns:
        The result of each match.

    Raises:
        FarkleError: If an argument is invalid, or an agent does not support the game.
        IllegalMoveError: If an agent plays an illegal move.
    """
    agent, seed = resolve_agent(agent), validate_integer("seed", seed, 0)
    games = validate_integer("games", games, 1, MAX_GAMES)
    matchups = [
        [opponent if isinstance(opponent, Pool) else resolve_agent(opponent) for opponent in _wrap_in_list(entry)]
        for entry in ([] if against is None else _wrap_in_list(against))
    ]
    if players is None:
        players = next((len(opponents) + 1 for opponents in matchups if len(opponents) > 1), None)
    agents = [agent, *(opponent for matchup in matchups for opponent in matchup if isinstance(opponent, BatchAgent))]
    rules, players = resolve_rules_and_player_count(agents, rules, players)
    matchups = matchups or ([[]] if players == 1 else [[resolve_agent(name)] for name in BASELINES])
    lineups = [[agent, *fill_opponent_seats(opponents, players)] for opponents in matchups]
    for lineup in lineups:
        Lineup(rules, lineup)  # validates every agent before the first game

    solution = solve_if_feasible(rules, players) if exact else None
    results: list[MatchResult] = []
    with track_progress(f"Evaluating {agent.name}", games * len(matchups), show_progress) as report_progress:
        for opponents, lineup in zip(matchups, lineups, strict=True):
            chunks = play_chunks(rules, lineup, games, seed, solution)
            for total in itertools.accumulate(chunks):
                report_progress(len(results) * games + total.games)
            results.append(MatchResult.from_statistics(total, ", ".join(each.name for each in opponents) or None))
    evaluation = Evaluation(agent.name, rules, players, seed, results)
    return replace(evaluation, format=EVALUATION_FORMAT) if evaluation.replies else evaluation
