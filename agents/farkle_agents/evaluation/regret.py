"""The regret of each move against the exact values, and the control variate that follows from it."""

import json
import shlex
from collections import deque
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import PlainSerializer, PlainValidator, computed_field

from farkle_agents.evaluation.serialization import FloatArray, IntegerArray, Serializable
from farkle_agents.evaluation.statistics import add_fields
from farkle_env import Positions, State
from farkle_env._numba import Array, batch_kernel, inline
from farkle_env.core import (
    ACTION_COUNTS,
    BANK_BIT,
    BEST_KEEP_COLUMN,
    DICE_COUNT,
    FARKLE_ACTION,
    KEEP_SIZE,
    POINT_UNIT,
    TRUNCATED,
    Game,
    Games,
    Tables,
    concatenate_games,
    decode_move,
)
from farkle_env.core.inline import count_dice_left, get_min_bank, get_turn_total, write_action_mask
from farkle_env.solver import Solution, convert_to_seat_values, run_query

CAUSES = ("banking_too_early", "rolling_too_long", "wrong_keep", "endgame")
ENDGAME_FRACTION = 0.8
"""The endgame begins when a score, including the current turn, reaches this fraction of the target."""
MAX_MISTAKE_COUNT = 5
BANKING_BIN_COUNT = 41
"""The banking histogram has a bin for each turn total up to 2,000 points. The last includes all higher totals."""
REGRET_TOLERANCE = 1e-6
"""A move whose regret is within the solver's tolerance counts as optimal."""
_BANKING_SHAPE = (3, DICE_COUNT, BANKING_BIN_COUNT)
_BANKING_TOO_EARLY, _ROLLING_TOO_LONG, _WRONG_KEEP, _ENDGAME, _UNUSABLE_REPLY = range(len(CAUSES) + 1)
_MAX_BUFFERED_MOVES = 400_000
"""More than a chunk of games has under the presets, so that all its moves can be graded on another thread."""
_GRADING_BATCH_SIZE = 30_000


@dataclass(frozen=True)
class Mistake(Serializable):
    """A suboptimal move.

    Attributes:
        regret: The value of `best` minus that of `played`.
        played: The agent's move, as text.
        best: An optimal move, as text.
        state: The state in which the move was played.
    """

    regret: float
    played: str
    best: str
    state: Annotated[State, PlainValidator(State.from_dict), PlainSerializer(State.to_dict)]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def advise(self) -> str:
        """The `farkle advise` command that lists the move values of `state`."""
        state, rules = self.state, self.state.rules.to_spec()
        dice, scores, farkles = (",".join(map(str, values)) for values in (state.dice, state.scores, state.farkles))
        rules_text = shlex.quote(rules if isinstance(rules, str) else json.dumps(rules))
        return (
            f"farkle advise --dice {dice} --scores {scores} --player {state.player} --turn-points {state.turn_points} "
            f"--farkles {farkles} --round {state.round}{'' if rules == 'lite' else f' --rules {rules_text}'}"
        )


@dataclass(frozen=True)
class RegretStatistics(Serializable):
    """Sums over one agent's moves. Regret is in win rate or, in solo play, in points.

    Attributes:
        games: The number of games.
        decisions: The number of moves.
        optimal_moves: The number of moves with a regret of at most `REGRET_TOLERANCE`.
        regret: The total regret for each of `CAUSES`, of shape (4,).
        banking: Counts of the states before the endgame in which banking is legal, the agent banks, and the optimal
            policy banks, by the dice left after the highest-scoring keep and by turn total, of shape (3, 6, 41).
        worst: The highest-regret moves, in descending order.
        unforced_decisions: The number of decisions with more than one legal move. Chunk format 1 lacks it, so its
            games are excluded from `optimal_share`.
        unforced_optimal_moves: The number of optimal moves among them.
        unusable_reply_regret: The total regret of the farkles after unusable replies, which `regret` excludes.
    """

    games: int
    decisions: int
    optimal_moves: int
    regret: FloatArray
    banking: IntegerArray
    worst: list[Mistake]
    unforced_decisions: int = 0
    unforced_optimal_moves: int = 0
    unusable_reply_regret: float = 0.0

    def __post_init__(self) -> None:
        if (self.regret.shape, self.banking.shape) != ((len(CAUSES),), _BANKING_SHAPE):
            raise ValueError(f"invalid array shapes {self.regret.shape} and {self.banking.shape}")

    def __add__(self, other: RegretStatistics) -> RegretStatistics:
        return add_fields(self, other, worst=_select_worst(self.worst + other.worst))

    @classmethod
    def create_empty(cls, games: int = 0) -> RegretStatistics:
        """Create the statistics of no moves."""
        return cls(games, 0, 0, np.zeros(len(CAUSES)), np.zeros(_BANKING_SHAPE, np.int64), [])

    @property
    def regret_per_game(self) -> float:
        """The mean total regret of a game."""
        return float((self.regret.sum() + self.unusable_reply_regret) / self.games)

    @property
    def regret_per_decision(self) -> float:
        """The mean regret of a move."""
        return float((self.regret.sum() + self.unusable_reply_regret) / max(self.decisions, 1))

    @property
    def optimal_share(self) -> float | None:
        """The fraction of unforced decisions with an optimal move, or None if none was counted."""
        return self.unforced_optimal_moves / self.unforced_decisions if self.unforced_decisions else None

    @property
    def regret_by_cause(self) -> dict[str, float]:
        """The regret per game for each of `CAUSES`, and for `unusable_reply` if there is any."""
        regrets = dict(zip(CAUSES, (self.regret / self.games).tolist(), strict=True))
        if self.unusable_reply_regret:
            regrets["unusable_reply"] = self.unusable_reply_regret / self.games
        return regrets

    def get_summary(self) -> dict[str, Any]:
        """Return the JSON data that represents these statistics in results."""
        return {
            "per_game": self.regret_per_game,
            "per_decision": self.regret_per_decision,
            "optimal_share": self.optimal_share,
            "by_cause": self.regret_by_cause,
            "worst": [mistake.to_dict() for mistake in self.worst],
        }


type RegretSummary = Annotated[RegretStatistics, PlainSerializer(RegretStatistics.get_summary)]


class _MoveTotals(NamedTuple):
    """The sums of a `RegretTracker`."""

    decisions: Array  # by [agent index, is unforced, is optimal]
    regret: Array  # by [agent index, cause], with unusable replies last
    banking: Array  # by agent index, then as in `RegretStatistics`
    net_regrets: Array  # by game: agent 0's regret minus the opponent's


class RegretTracker:
    """An engine's move callback that grades the moves by agent index. Agent 0 is in each game's `seat`.

    It buffers the moves, and leaves as much of the grading as it can to `compute_control_variate`. The results do
    not depend on `thread_count`.
    """

    def __init__(self, solution: Solution, game_count: int, thread_count: int = 1) -> None:
        self.solution, self._thread_count = solution, thread_count
        players = solution.players
        self._totals = _MoveTotals(
            decisions=np.zeros((players, 2, 2), np.int64),
            regret=np.zeros((players, len(CAUSES) + 1)),
            banking=np.zeros((players, *_BANKING_SHAPE), np.int64),
            net_regrets=np.zeros(game_count),
        )
        self._worst: list[list[Mistake]] = [[] for _ in range(players)]
        self._buffer: deque[tuple[Positions, Array]] = deque()
        self._buffered_move_count = 0

    def __call__(self, positions: Positions, moves: Array) -> None:
        """Record the `keeps` actions `moves`, of shape (n,), that are about to be played in `positions`."""
        self._buffer.append((positions, moves))
        self._buffered_move_count += len(moves)
        self._shrink_buffer(_MAX_BUFFERED_MOVES)

    @property
    def statistics(self) -> list[RegretStatistics]:
        """The statistics of each agent's moves so far."""
        self._shrink_buffer(0)
        totals = self._totals
        return [
            RegretStatistics(
                games=len(totals.net_regrets),
                decisions=int(decisions.sum()),
                optimal_moves=int(decisions[:, 1].sum()),
                regret=regret[:_UNUSABLE_REPLY].copy(),
                banking=banking.copy(),
                worst=worst,
                unforced_decisions=int(decisions[1].sum()),
                unforced_optimal_moves=int(decisions[1, 1]),
                unusable_reply_regret=float(regret[_UNUSABLE_REPLY]),
            )
            for decisions, regret, banking, worst in zip(*totals[:3], self._worst, strict=True)
        ]

    def compute_control_variate(self, final_positions: Positions, results: Array) -> Array:
        """Return the zero-mean control variate of each game for agent 0.

        It is the result - the initial state value + agent 0's regret - the opponent's regret. A truncated game uses
        the value of its final state as the result.
        """
        self._shrink_buffer(0)
        games, opening_value, final_values = final_positions.games, self.solution.opening_value, results.copy()
        if (truncated := np.flatnonzero(games["status"] == TRUNCATED)).size:
            positions = final_positions.take(truncated)
            final_values[truncated] = convert_to_seat_values(positions, self.solution.values(positions))
        initial_values = np.where(games["seat"] == 0, opening_value, 1 - opening_value)
        return np.asarray(final_values - initial_values + self._totals.net_regrets)

    def _shrink_buffer(self, max_move_count: int) -> None:
        """Grade the oldest moves, until at most `max_move_count` remain."""
        while self._buffered_move_count > max_move_count:
            positions, moves = self._pop_batch()
            # The regrets are not clipped, because the control variate has zero mean only with the exact differences.
            query = run_query(self.solution, positions.games, moves=moves, thread_count=self._thread_count)
            mask = np.empty(ACTION_COUNTS["keeps"], np.int8)
            _add_moves(positions.tables, positions.games, moves, query.best_actions, query.regrets, mask, self._totals)
            self._update_worst(positions, moves, query.best_actions, query.regrets)

    def _pop_batch(self) -> tuple[Positions, Array]:
        entries, end_count = [], max(self._buffered_move_count - _GRADING_BATCH_SIZE, 0)
        while self._buffered_move_count > end_count:
            entries.append(self._buffer.popleft())
            self._buffered_move_count -= len(entries[-1][1])
        first, games = entries[0][0], concatenate_games(positions.games for positions, _ in entries)
        return Positions(games, first.rules, first.players, first.tables), np.concatenate(
            [moves for _, moves in entries]
        )

    def _update_worst(self, positions: Positions, moves: Array, best_moves: Array, regrets: Array) -> None:
        games = positions.games
        for agent_index, worst in enumerate(self._worst):
            min_regret = worst[-1].regret if len(worst) == MAX_MISTAKE_COUNT else REGRET_TOLERANCE
            rows = np.flatnonzero(regrets > min_regret)
            rows = rows[(games["player"][rows] != games["seat"][rows]) == agent_index]
            mistakes = []
            for row in rows[np.argsort(-regrets[rows], kind="stable")[:MAX_MISTAKE_COUNT]]:
                state = positions.state(row)
                played, best = str(decode_move(state, moves[row])), str(state.move_of(best_moves[row]))
                mistakes.append(Mistake(round(float(regrets[row]), 9), played, best, state))
            if mistakes:
                self._worst[agent_index] = _select_worst(worst + mistakes)


def _select_worst(mistakes: list[Mistake]) -> list[Mistake]:
    return sorted(dict.fromkeys(mistakes), key=lambda mistake: -mistake.regret)[:MAX_MISTAKE_COUNT]


@inline
def _is_endgame(tables: Tables, game: Game) -> bool:
    if game.players == 1:
        return bool(game.round == tables.solo_rounds - 1)
    own_score = game.scores[game.player] + get_turn_total(tables, game, tables.best_keep[game.roll, BEST_KEEP_COLUMN])
    return bool(max(own_score, game.scores[1 - game.player]) >= ENDGAME_FRACTION * tables.target)


@batch_kernel
def _write_endgame_flags(tables: Array, games: Games, flags: Array) -> None:
    for index in range(len(games)):
        flags[index] = _is_endgame(tables[0], games[index])


def detect_endgame(positions: Positions) -> Array:
    """Return whether each state is in the endgame, which in solo play is the last round: bool, of shape (n,)."""
    flags = np.empty(len(positions), np.bool_)
    _write_endgame_flags(positions.tables, positions.games, flags)
    return flags


@inline
def _classify_cause(tables: Tables, game: Game, move: int, best_move: int) -> int:
    if move == FARKLE_ACTION:
        return _UNUSABLE_REPLY
    if _is_endgame(tables, game):
        return _ENDGAME
    if (move >= BANK_BIT) == (best_move >= BANK_BIT):
        return _WRONG_KEEP
    return _BANKING_TOO_EARLY if move >= BANK_BIT else _ROLLING_TOO_LONG


@batch_kernel
def _add_moves(
    tables: Array, games: Games, moves: Array, best_moves: Array, regrets: Array, mask: Array, totals: _MoveTotals
) -> None:
    """Add graded moves to `totals`. `mask` is overwritten."""
    for index in range(len(games)):
        game, move, best_move, regret = games[index], moves[index], best_moves[index], regrets[index]
        agent_index, cause = int(game.player != game.seat), _classify_cause(tables[0], game, move, best_move)
        totals.net_regrets[game.index] += -regret if agent_index else regret
        totals.regret[agent_index, cause] += max(regret, 0.0)
        write_action_mask(tables[0], game, mask)
        move_count = np.int8(0)
        for action in range(len(mask)):
            move_count = np.int8(move_count + mask[action])
        totals.decisions[agent_index, int(move_count > 1), int(regret <= REGRET_TOLERANCE)] += 1
        keep = tables[0].best_keep[game.roll, BEST_KEEP_COLUMN]
        total = get_turn_total(tables[0], game, keep)
        if cause < _ENDGAME and total >= get_min_bank(tables[0], game):
            row = count_dice_left(game.dice_left, KEEP_SIZE[keep]) - 1
            counts = totals.banking[agent_index, :, row, min(total // POINT_UNIT, BANKING_BIN_COUNT - 1)]
            counts[0] += 1
            counts[1] += move >= BANK_BIT
            counts[2] += best_move >= BANK_BIT
