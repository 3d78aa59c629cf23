"""The value function over turn-start states, and the Bellman backup of a turn.

A value is the current player's: the win share with two players, and the expected final score in solo play.
"""

from typing import NamedTuple

import numpy as np

from farkle_env._numba import LANE_COUNT, Array, batch_kernel, inline
from farkle_env.core.game import DICE_COUNT, GAME_DTYPE, OVER, PLAYING, POINT_UNIT, Game, Games
from farkle_env.core.rules import Rules
from farkle_env.core.tables import Tables
from farkle_env.core.transitions import apply_bank, apply_farkle, compute_win_share, get_min_bank, is_opening
from farkle_env.solver.turn import (
    BANK_ROW,
    ILLEGAL_VALUE,
    TurnTable,
    allocate_turn_table,
    compute_reach_probabilities,
    find_monotone_start,
    solve_turn,
)

TRUNCATION_ERROR = 1e-9


class ValueTable(NamedTuple):
    """The values of all turn-start states. Scores are indexed in point units above the score floor.

    Attributes:
        starts: With two players, by [seat, own farkles, opponent's farkles, own score, opponent's score], for scores
            below the target. In solo play, the expected future points by [round, farkles, 0, 0, score].
        last_turn: By [own farkles, is_opening, deficit in point units], once the opponent has reached the target.
            The first axis has length 1 under optimal play, which ignores farkles in the last turn.
        reach_probabilities: The result of `compute_reach_probabilities`.
        max_expected_gain: In solo play, an upper bound on the expected points gained by rolling on.
        truncation_error: An upper bound on the change in a turn's value from capping its points.
        is_monotone: Whether more points are never worse. If not, that holds only from the target up.
    """

    starts: Array
    last_turn: Array
    reach_probabilities: Array
    max_expected_gain: float
    truncation_error: float
    is_monotone: bool


class SolverWorkspace(NamedTuple):
    """One thread's buffers for `solve_game_turn`."""

    turn: TurnTable
    games: Games  # a record for the caller, and a scratch record at the end
    exact_units: int  # the number of turn totals whose values must be exact


def create_value_table(
    rules: Rules,
    players: int,
    starts: Array,
    last_turn: Array,
    is_best_response: bool = False,
    truncation_error: float = TRUNCATION_ERROR,
) -> ValueTable:
    """Combine the stored arrays with the bounds that follow from `rules`."""
    probabilities = compute_reach_probabilities(rules)
    max_gain = 2.0 * POINT_UNIT * float(probabilities.sum())
    # Reaching the target grants the opponent an extra turn under last_chance, and can change a scripted opponent's
    # last turn under finish_round, so a score just below the target may be better.
    monotone_endings = ("immediate",) if is_best_response else ("immediate", "finish_round")
    is_monotone = players == 1 or rules.ending in monotone_endings
    last_turn = last_turn.reshape(-1, 2, last_turn.shape[-1])
    return ValueTable(starts, last_turn, probabilities, max_gain, truncation_error, is_monotone)


def list_last_turns(rules: Rules, shape: tuple[int, ...]) -> tuple[Games, tuple[Array, ...]]:
    """Return a turn-start state for each reachable entry of a `ValueTable.last_turn` of `shape`, and its index."""
    farkles, opening, deficits = np.indices(shape).reshape(3, -1)
    own_scores = np.where(opening, 0, rules.target - POINT_UNIT)
    games = np.zeros(len(deficits), GAME_DTYPE)
    games["players"], games["player"], games["farkles"][:, 1] = 2, 1, farkles
    games["scores"][:, 0], games["scores"][:, 1] = own_scores + POINT_UNIT * deficits, own_scores
    # The last entry stays 0: it represents all larger deficits.
    is_listed = (games["scores"][:, 0] >= rules.target) & (deficits < shape[-1] - 1)
    return games[is_listed], (farkles[is_listed], opening[is_listed], deficits[is_listed])


def allocate_workspace(rules: Rules, values: ValueTable, exact_units: int = 1) -> SolverWorkspace:
    """Allocate a workspace for turns that are exact up to `exact_units` point units."""
    max_cap = exact_units + len(values.reach_probabilities) + LANE_COUNT
    turn = allocate_turn_table(rules, max_cap, all_keeps=not values.is_monotone)
    return SolverWorkspace(turn, np.zeros(2, GAME_DTYPE), exact_units)


@inline
def get_state_index(tables: Tables, values: ValueTable, game: Game) -> tuple[int, int, int, int, int]:
    """Return the index of a turn-start state in `values.starts`."""
    # Farkle counts are irrelevant without a penalty, and so are solo scores far above the floor.
    max_farkles, max_score = values.starts.shape[1] - 1, values.starts.shape[4] - 1
    player = int(game.player)
    farkles, score = min(game.farkles[player], max_farkles), (game.scores[player] - tables.score_floor) // POINT_UNIT
    if game.players == 1:
        return game.round + 0, farkles, 0, 0, min(score, max_score)
    opponent_score = (game.scores[1 - player] - tables.score_floor) // POINT_UNIT
    return player + 0, farkles, min(game.farkles[1 - player], max_farkles), score, opponent_score


@inline
def _get_last_turn_index(values: ValueTable, game: Game) -> tuple[int, int, int]:
    """Return the index in `values.last_turn` of a turn-start state in which the opponent has reached the target."""
    deficit = (game.scores[1 - game.player] - game.scores[game.player]) // POINT_UNIT
    farkle_states, _, horizon = values.last_turn.shape
    return min(game.farkles[game.player], farkle_states - 1), int(is_opening(game)), min(deficit, horizon - 1)


@inline
def get_previous_player_value(tables: Tables, values: ValueTable, game: Game) -> float:
    """Return the value of a turn-start state to the player whose turn has just ended."""
    if game.players == 1:
        future_points = values.starts[get_state_index(tables, values, game)] if game.status == PLAYING else 0.0
        return float(game.scores[0] + future_points)
    if game.status == OVER:
        return compute_win_share(tables, game, 1 - game.player)
    if game.scores[1 - game.player] >= tables.target:
        return float(1 - values.last_turn[_get_last_turn_index(values, game)])
    return float(1 - values.starts[get_state_index(tables, values, game)])


@inline
def _copy_turn_start(source: Game, destination: Game) -> None:
    """Copy the fields that a turn's value depends on. The solved two-player game has no round limit."""
    for seat in range(2):
        destination.scores[seat], destination.farkles[seat] = source.scores[seat], source.farkles[seat]
    destination.players, destination.player = source.players, source.player
    destination.round = source.round if source.players == 1 else 0


@inline
def compute_bank_value(tables: Tables, values: ValueTable, game: Game, points: int, scratch: Game) -> float:
    """Return the value of banking `points`. `scratch` is overwritten."""
    _copy_turn_start(game, scratch)
    apply_bank(tables, scratch, points)
    return get_previous_player_value(tables, values, scratch)


@inline
def compute_farkle_value(tables: Tables, values: ValueTable, game: Game, scratch: Game) -> float:
    """Return the value of a farkle. `scratch` is overwritten."""
    _copy_turn_start(game, scratch)
    apply_farkle(tables, scratch)
    return get_previous_player_value(tables, values, scratch)


@inline
def _write_bank_values(
    tables: Tables, values: ValueTable, game: Game, first_points: int, scratch: Game, out: Array
) -> None:
    """Write the value of banking `first_points`, and each higher total, into `out`."""
    units = max(get_min_bank(tables, game) - first_points, 0) // POINT_UNIT
    out[:units] = ILLEGAL_VALUE
    while units < len(out):
        value = out[units] = compute_bank_value(tables, values, game, first_points + POINT_UNIT * units, scratch)
        if game.players > 1 and value == 1 and scratch.scores[game.player] >= tables.target:
            out[units:] = 1.0
            return
        if game.players > 1 and scratch.status == PLAYING:
            # The successors of the higher totals follow along the last axis of the same table.
            if scratch.scores[game.player] >= tables.target:
                farkles, opening, deficit = _get_last_turn_index(values, scratch)
                source = values.last_turn[farkles, opening, deficit:]
            else:
                seat, farkles, opponent_farkles, score, opponent_score = get_state_index(tables, values, scratch)
                source = values.starts[seat, farkles, opponent_farkles, score, opponent_score:]
            destination = out[units:]
            for index in range(min(len(source), len(destination))):
                destination[index] = 1 - source[index]
            units += len(source)
        else:
            units += 1


@inline
def _find_cap(
    values: ValueTable, workspace: SolverWorkspace, farkle_value: float, monotone_from: int, is_solo: bool
) -> int:
    """Return a total from which rolling on has a negligible effect on the values up to `workspace.exact_units`."""
    turn, reach, min_risk = workspace.turn, values.reach_probabilities, 1.0
    for risk in turn.classes.farkle_probability:
        min_risk = min(min_risk, risk)
    cap = 0
    while True:
        cap += turn.block_size
        bank_value = turn.values[BANK_ROW, cap]
        if cap >= workspace.exact_units and bank_value != ILLEGAL_VALUE:
            max_value = bank_value + values.max_expected_gain if is_solo else 1.0
            max_gain = max_value - min_risk * (max_value - farkle_value) - bank_value if cap >= monotone_from else 1.0
            if reach[min(cap - workspace.exact_units, len(reach) - 1)] * max_gain <= values.truncation_error:
                return cap


@batch_kernel
def solve_game_turn(
    tables: Array, values: ValueTable, workspace: SolverWorkspace, game: Game, first_points: int
) -> float:
    """Solve the turn of `game` into `workspace.turn`, whose totals then count from `first_points`.

    Returns:
        The value of rolling six dice at `first_points`.
    """
    turn, scratch = workspace.turn, workspace.games[-1]
    bank_values, monotone_from = turn.values[BANK_ROW], 0
    _write_bank_values(tables[0], values, game, first_points, scratch, bank_values)
    if not values.is_monotone:
        target_units = (tables[0].target - game.scores[game.player] - first_points) // POINT_UNIT
        monotone_from = find_monotone_start(bank_values[: max(target_units + 1, 0)])
    farkle_value = compute_farkle_value(tables[0], values, game, scratch)
    cap = _find_cap(values, workspace, farkle_value, monotone_from, game.players == 1)
    solve_turn(turn, farkle_value, cap, monotone_from, workspace.exact_units)
    return float(turn.roll_values[DICE_COUNT, 0])
