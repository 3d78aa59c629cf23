"""Playing a match in chunks of games, whose statistics are additive."""

import functools
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from farkle_agents.evaluation.regret import RegretStatistics, RegretTracker
from farkle_agents.evaluation.replies import ReplyStatistics, ReplyTracker, sum_by_key
from farkle_agents.evaluation.serialization import FloatArray, Serializable
from farkle_agents.evaluation.statistics import FOLD_COUNT, add_fields, compute_moments, count_samples
from farkle_agents.seeding import SeedStream, derive_seeds
from farkle_env import Positions, Rules
from farkle_env._numba import Array
from farkle_env._utils import validate_integer
from farkle_env.core import TRUNCATED
from farkle_env.engine import Engine
from farkle_env.solver import MinimaxAgent, Solution

CHUNK_GAMES = 3_360
"""A multiple of `FOLD_COUNT` times every player count, so that a chunk has equally many rotations in each fold."""
MAX_GAMES = 10**10


@dataclass(frozen=True)
class MatchStatistics(Serializable):
    """Sums over games. A game's result is a share of the win or, in solo play, the score.

    Attributes:
        by_seat: The moments of agent 0's games, stratified by seat, of shape (players, folds, 3, 3).
        by_rotation: Each agent's moments of rotation means, of shape (players, 1, folds, 3, 3). Rotations are the
            independent samples when the games of a rotation share their dice.
        seat_results: The sum of results by agent index and seat, of shape (players, players).
        score: The sum of agent 0's final scores.
        turns: The number of its turns.
        farkles: The number of its farkles.
        rounds: The number of rounds.
        truncated: The number of games that reached the round limit.
        regrets: Each agent's regret statistics. Empty without exact values.
        replies: The reply statistics of the text agents, by agent index.
    """

    by_seat: FloatArray
    by_rotation: FloatArray
    seat_results: FloatArray
    score: int
    turns: int
    farkles: int
    rounds: int
    truncated: int
    regrets: Annotated[list[RegretStatistics], Field(alias="grades")]
    replies: dict[int, ReplyStatistics] = field(default_factory=dict)

    def __post_init__(self) -> None:
        players, shapes = len(self.by_seat), (self.by_seat.shape, self.by_rotation.shape, self.seat_results.shape)
        if shapes != ((players, FOLD_COUNT, 3, 3), (players, 1, FOLD_COUNT, 3, 3), (players, players)):
            raise ValueError(f"invalid array shapes {shapes}")

    def __add__(self, other: MatchStatistics) -> MatchStatistics:
        regrets = list(map(operator.add, self.regrets, other.regrets, strict=True))
        replies = sum_by_key([*self.replies.items(), *other.replies.items()])
        return add_fields(self, other, regrets=regrets, replies=replies)

    @property
    def games(self) -> int:
        """The number of games."""
        return count_samples(self.by_seat)

    @property
    def is_solo(self) -> bool:
        """Whether the games have one player."""
        return len(self.by_seat) == 1


def iterate_chunks(games: int, size: int = CHUNK_GAMES) -> Iterator[range]:
    """Split the game indices from 0 to `games` into ranges of at most `size`."""
    for start in range(0, validate_integer("games", games, 1, MAX_GAMES), size):
        yield range(start, min(start + size, games))


def derive_game_seeds(seed: int, game_indices: Array, *substreams: int) -> Array:
    """Return a uint64 seed for each game, independent of those of adjacent values of `seed` and of training."""
    return game_indices.astype(np.uint64) + derive_seeds(seed, 1, SeedStream.GAMES, *substreams)[0]


def reset_chunk(engine: Engine, game_indices: range, seed: int, paired: bool = False, stream: int = 0) -> None:
    """Seed and reset the games, with agent 0 in seat `game_index % players`. `paired` seeds them by rotation."""
    rotations, seats = np.divmod(np.asarray(game_indices), engine.players)
    engine.seed(engine.all_indices, derive_game_seeds(seed, rotations if paired else np.asarray(game_indices), stream))
    for seat in range(engine.players):
        engine.reset(np.flatnonzero(seats == seat), seat)


def play_chunk(
    rules: Rules,
    agents: Sequence[Any],
    game_indices: range,
    seed: int,
    solution: Solution | None = None,
    paired: bool = False,
    stream: int = 0,
) -> MatchStatistics:
    """Play some games of a match, tracking regret if there is a `solution`. See `reset_chunk` for the seeding."""
    return _play_games(rules, agents, game_indices, seed, solution, 1, paired, stream)()


def play_chunks(
    rules: Rules, agents: Sequence[Any], games: int, seed: int, solution: Solution | None = None
) -> Iterator[MatchStatistics]:
    """Yield `play_chunk` of each chunk of a match, in order.

    The agents play on the calling thread, because they may have state or use the global random generators. Meanwhile
    other threads grade the previous chunk.
    """
    thread_count = os.process_cpu_count() or 1
    chunks = (_play_games(rules, agents, chunk, seed, solution, thread_count) for chunk in iterate_chunks(games))
    # Grading reuses the turns that `optimal` has solved. Concurrently, it would fill a second cache instead.
    has_optimal = any(isinstance(agent, MinimaxAgent) for agent in agents)
    if solution is None or has_optimal or thread_count == 1 or games <= CHUNK_GAMES:
        yield from map(operator.call, chunks)
        return
    with ThreadPoolExecutor(1, thread_name_prefix="farkle-grading") as executor:
        yield from executor.map(operator.call, chunks, buffersize=1)


def _play_games(
    rules: Rules,
    agents: Sequence[Any],
    game_indices: range,
    seed: int,
    solution: Solution | None,
    thread_count: int,
    paired: bool = False,
    stream: int = 0,
) -> Callable[[], MatchStatistics]:
    """Play the games, and return a function that computes their statistics without calling any agent."""
    tracker = RegretTracker(solution, len(game_indices), thread_count) if solution else None
    reply_tracker = ReplyTracker()
    engine = Engine(rules, agents, len(game_indices), move_callback=tracker, reply_callback=reply_tracker)
    reset_chunk(engine, game_indices, seed, paired, stream)
    engine.advance(engine.all_indices)
    return functools.partial(_compute_statistics, engine.get_positions(), game_indices, tracker, reply_tracker)


def _compute_statistics(
    positions: Positions, game_indices: range, tracker: RegretTracker | None, reply_tracker: ReplyTracker
) -> MatchStatistics:
    players = positions.players
    games, seats = positions.games, positions.games["seat"].astype(np.int64)
    scores = games["scores"][np.arange(len(games)), seats]
    agent_seats = (seats[:, None] + np.arange(players)) % players
    results = scores[:, None] * 1.0 if players == 1 else np.take_along_axis(positions.win_shares(), agent_seats, axis=1)
    control_variates = tracker.compute_control_variate(positions, results[:, 0]) if tracker else np.zeros(len(games))
    folds = np.asarray(game_indices) // players % FOLD_COUNT

    rotations = np.arange(len(games) // players * players).reshape(-1, players)  # the games of each complete rotation
    mean_variates, rotation_folds = control_variates[rotations].mean(axis=1), folds[rotations[:, 0]]
    by_rotation = [
        compute_moments(mean_results, mean_variates * (-1) ** agent_index, 0 * rotation_folds, rotation_folds, 1)
        for agent_index, mean_results in enumerate(results[rotations].mean(axis=1).T)
    ]
    return MatchStatistics(
        by_seat=compute_moments(results[:, 0], control_variates, seats, folds, players),
        by_rotation=np.stack(by_rotation),
        seat_results=np.stack([np.bincount(agent_seats[:, i], results[:, i], players) for i in range(players)]),
        score=int(scores.sum()),
        turns=int((games["round"] + (seats < games["player"])).sum()),
        farkles=int(games["seat_farkle_count"].sum()),
        rounds=int((games["round"] + (games["player"] > 0)).sum()),
        truncated=int((games["status"] == TRUNCATED).sum()),
        regrets=tracker.statistics if tracker else [],
        replies=dict(reply_tracker.statistics),
    )
