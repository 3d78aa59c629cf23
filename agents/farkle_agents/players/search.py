"""Expectimax over the rest of the turn: the solver's backward induction, with heuristic values at the turn's end."""

import math

import numpy as np

from farkle_env import BatchAgent, Positions
from farkle_env._numba import Array, batch_kernel, inline
from farkle_env._utils import parse_integer
from farkle_env.core import (
    BANK_BIT,
    FINISH_ROUND,
    GAME_DTYPE,
    KEEP_COUNT,
    KEEP_SIZE,
    PLAYING,
    POINT_UNIT,
    Game,
    Games,
    Tables,
)
from farkle_env.core.inline import (
    apply_bank,
    apply_farkle,
    compute_win_share,
    count_dice_left,
    get_max_score,
    get_min_bank,
    is_move_legal,
)
from farkle_env.solver import (
    BANK_ROW,
    FIRST_COMPLETE_UNITS,
    TurnTable,
    allocate_turn_table,
    find_monotone_start,
    solve_turn,
)

DEFAULT_BUDGET = 1_500
MAX_BUDGET = 10_000
_PENALTY_PROBABILITIES = (0.0, 0.04, 0.2)
"""The estimated probability of incurring the farkle penalty, by the number of consecutive farkles."""
_MEAN_TURN_POINTS = 550
_LAST_TURN_POINTS_SCALE = 800
"""The mean of the exponential distribution that approximates the points of an opponent's last turn."""


class Search(BatchAgent):
    """Expectimax for any rules and player count, to a depth of `budget` additional turn points."""

    def __init__(self, budget: int | str = DEFAULT_BUDGET) -> None:
        self.budget = parse_integer("search:N", budget, 0, MAX_BUDGET)
        self.name = "search" if self.budget == DEFAULT_BUDGET else f"search:{self.budget}"

    def act(self, positions: Positions) -> Array:
        """Return the `keeps` action with the highest expectimax value in each state, preferring to bank on a tie."""
        max_points = positions.tables["max_points"][0, positions.games["roll"]].astype(np.int64)
        caps = FIRST_COMPLETE_UNITS + (max_points + self.budget) // POINT_UNIT + 1
        turn, moves = allocate_turn_table(positions.rules, int(caps.max(initial=0))), np.zeros(len(caps), np.int64)
        _search_games(positions.tables, positions.games, caps, np.empty(1, GAME_DTYPE), turn, moves)
        return moves


@inline
def _estimate_score(tables: Tables, game: Game, seat: int) -> float:
    penalty = tables.farkle_penalty * _PENALTY_PROBABILITIES[game.farkles[seat]] * (game.status == PLAYING)
    return float(game.scores[seat] - penalty)


@inline
def _estimate_last_round_win_rate(tables: Tables, game: Game, seat: int) -> float:
    """`seat` has had its last turn, so it wins only if it leads and no remaining player overtakes it."""
    max_score = get_max_score(game)
    win_rate = 1.0 * (game.scores[seat] == max_score)
    for other in range(game.player if tables.ending == FINISH_ROUND else 0, game.players):
        if game.scores[other] < tables.target:
            win_rate *= 1 - math.exp((game.scores[other] - max_score) / _LAST_TURN_POINTS_SCALE)
    return float(win_rate)


@inline
def _estimate_round_end_score(tables: Tables, game: Game, seat: int) -> float:
    return float(_estimate_score(tables, game, seat) + _MEAN_TURN_POINTS * (seat >= game.player))


@inline
def _estimate_win_rate(tables: Tables, game: Game, seat: int) -> float:
    """Apply a softmax to the estimated scores, with a temperature that falls toward the end of the game."""
    highest = second_highest = tables.score_floor
    max_estimate = -math.inf
    for other in range(game.players):
        second_highest = max(second_highest, min(highest, game.scores[other]))
        highest = max(highest, game.scores[other])
        max_estimate = max(max_estimate, _estimate_round_end_score(tables, game, other))
    temperature = 17 * math.sqrt(2 * tables.target - highest - second_highest + 1_000)
    seat_weight = total_weight = 0.0
    for other in range(game.players):
        weight = math.exp((_estimate_round_end_score(tables, game, other) - max_estimate) / temperature)
        seat_weight, total_weight = weight if other == seat else seat_weight, total_weight + weight
    return seat_weight / total_weight


@inline
def _evaluate_leaf(tables: Tables, game: Game, seat: int) -> float:
    """Estimate the win rate of `seat`, or in solo play its score, in a state that directly follows its turn."""
    if game.players == 1:
        return _estimate_score(tables, game, seat)
    if game.status != PLAYING:
        return compute_win_share(tables, game, seat)
    if get_max_score(game) >= tables.target:
        return _estimate_last_round_win_rate(tables, game, seat)
    return _estimate_win_rate(tables, game, seat)


@inline
def _write_leaf_values(tables: Tables, game: Game, scratch: Games, bank_values: Array) -> float:
    """Write the bank values, with the current total at `FIRST_COMPLETE_UNITS`, and return the value of a farkle."""
    scratch[0] = game
    apply_farkle(tables, scratch[0])
    farkle_value = _evaluate_leaf(tables, scratch[0], game.player)
    for units in range(len(bank_values)):
        total, value = game.turn_points + POINT_UNIT * (units - FIRST_COMPLETE_UNITS), farkle_value
        if units > FIRST_COMPLETE_UNITS and total >= get_min_bank(tables, game):
            scratch[0] = game
            apply_bank(tables, scratch[0], total)
            value = _evaluate_leaf(tables, scratch[0], game.player)
        bank_values[units] = value
    return farkle_value


@inline
def _select_move(tables: Tables, game: Game, turn: TurnTable) -> int:
    best_key, best_move = (-math.inf, False), 0
    for move in range(2 * KEEP_COUNT):
        keep, banks = move % KEEP_COUNT, move >= BANK_BIT
        if tables.keep_units[game.roll, keep] > 0 and is_move_legal(tables, game, move):
            units = FIRST_COMPLETE_UNITS + tables.keep_units[game.roll, keep]
            dice_count = count_dice_left(game.dice_left, KEEP_SIZE[keep])
            value = turn.values[BANK_ROW, units] if banks else turn.roll_values[dice_count, units]
            if (value, banks) > best_key:
                best_key, best_move = (value, banks), move
    return best_move


@batch_kernel
def _search_games(tables: Array, games: Games, caps: Array, scratch: Games, turn: TurnTable, moves: Array) -> None:
    for index in range(len(games)):
        cap = caps[index]
        bank_values = turn.values[BANK_ROW, : cap + turn.max_keep_units]
        farkle_value = _write_leaf_values(tables[0], games[index], scratch, bank_values)
        solve_turn(turn, farkle_value, cap, find_monotone_start(bank_values), cap)
        moves[index] = _select_move(tables[0], games[index], turn)
