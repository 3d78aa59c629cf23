"""Afterstate features: the network input for each legal action, which describes the game before the next roll.

The features are a function of the observation and the rules, and use nothing from the solver. They are frozen:
models of format 1 depend on every entry.
"""

import math
from typing import NamedTuple

import numpy as np

from farkle_agents.models.network import compute_tanh
from farkle_env import Positions
from farkle_env._numba import Array, batch_kernel, inline
from farkle_env.core import (
    BANK_BIT,
    CERTAIN_LOSS,
    CERTAIN_WIN,
    DICE_COUNT,
    FARKLES_FOR_PENALTY,
    KEEP_SIZE,
    PLAYING,
    POINT_UNIT,
    POINTS_SCALE,
    Game,
    Games,
    Tables,
)
from farkle_env.core.inline import (
    classify_bank_outcome,
    count_dice_left,
    count_remaining_turns,
    decode_action,
    get_min_bank,
    get_next_seat,
    get_turn_total,
    is_last_round,
    is_opening,
)

_ONE_HOT_SIZE = DICE_COUNT + 1  # the number of dice to roll next, which is 0 after banking
_TURN_FEATURE_COUNT = 2 * _ONE_HOT_SIZE + 8
_SOLO_FEATURE_COUNT = 3
_DISTANCE_SCALES = (50, 200, 500, 1_200, 3_000)
_SCORE_FEATURE_COUNT = 13 + 2 * len(_DISTANCE_SCALES)


class AfterstateBatch(NamedTuple):
    """The afterstates of a batch of states: one row for each legal action, sorted by state and then by action."""

    features: Array
    state_indices: Array
    actions: Array


def get_feature_count(players: int) -> int:
    """Return the length of an afterstate's feature vector for this number of players."""
    return _TURN_FEATURE_COUNT + (_SOLO_FEATURE_COUNT if players == 1 else _SCORE_FEATURE_COUNT + 2 * (players - 1))


def compute_afterstate_features(positions: Positions, masks: Array) -> AfterstateBatch:
    """Compute the features of the actions in `masks` (int8, one row for each state), which must be legal."""
    row_count = np.count_nonzero(masks)
    features = np.empty((row_count, get_feature_count(positions.players)), np.float32)
    batch = AfterstateBatch(features, np.empty(row_count, np.int64), np.empty(row_count, np.int64))
    _write_batch(positions.tables, positions.games, masks, np.empty(masks.shape[1], np.int64), *batch)
    return batch


@inline
def _write_win_estimate(own_distance: int, opponent_distance: int, out: Array) -> None:
    """Write the lead in standard deviations of the remaining play to `out[0]`, and its tanh to `out[2]`."""
    variance = POINTS_SCALE * (max(own_distance, 0) + max(opponent_distance, 0) + POINTS_SCALE)
    half_logit = max(-3.0, min(3.0, 0.9 * (opponent_distance - own_distance) / math.sqrt(variance)))
    out[0], out[2] = half_logit, 2 * compute_tanh(half_logit)


@inline
def _write_distance_features(distance: int, out: Array) -> None:
    """Encode a distance in points at several scales, to resolve single point units in the endgame."""
    if distance >= _DISTANCE_SCALES[-1]:
        return
    for index in range(len(_DISTANCE_SCALES)):
        scale = _DISTANCE_SCALES[index]
        out[index] = max(0, scale - max(distance, 0)) * (2 / scale)


@inline
def _write_state_features(tables: Tables, game: Game, out: Array) -> int:
    """Write the features that all moves share, and return the leading opponent's distance to the target."""
    own_score, scalars = int(game.scores[game.player]), out[2 * _ONE_HOT_SIZE :]
    scalars[4] = game.farkles[game.player] == 1
    scalars[5] = game.farkles[game.player] == 2
    scalars[6] = is_opening(game) and tables.min_opening_bank > tables.min_bank
    scalars[7] = own_score - tables.farkle_penalty < tables.score_floor
    out = out[_TURN_FEATURE_COUNT:]
    if game.players == 1:
        rounds_left = tables.solo_rounds - game.round
        out[0], out[1], out[2] = rounds_left / tables.solo_rounds, rounds_left == 1, rounds_left == 2
        return 0

    opponent_count, seat, max_opponent_score = game.players - 1, int(game.player), int(tables.score_floor)
    for index in range(opponent_count):
        seat = get_next_seat(game, seat)
        max_opponent_score = max(max_opponent_score, game.scores[seat])
        out[_SCORE_FEATURE_COUNT + index] = 2 * min(game.scores[seat] / tables.target, 2.0) - 1
        out[_SCORE_FEATURE_COUNT + opponent_count + index] = game.farkles[seat] / (FARKLES_FOR_PENALTY - 1)
    distance, opponent_distance = tables.target - own_score, int(tables.target - max_opponent_score)
    last_round = is_last_round(tables, game)
    out[0] = 2 * min(own_score / tables.target, 2.0) - 1
    out[1] = 2 * game.player / opponent_count - 1
    out[2] = 2 * last_round
    out[3] = 2 * count_remaining_turns(tables, game) / opponent_count if last_round else 0.0
    _write_win_estimate(distance, opponent_distance, out[4:])
    out[12] = 2 * POINTS_SCALE / (POINTS_SCALE + max(distance, 0))
    return opponent_distance


@inline
def _write_move_features(tables: Tables, game: Game, move: int, opponent_distance: int, out: Array) -> None:
    """Write the features that depend on the move. Their entries of `out` must be 0."""
    turn_total, is_bank = get_turn_total(tables, game, move), (move >= BANK_BIT) | (game.status != PLAYING)
    dice_to_roll = count_dice_left(game.dice_left, KEEP_SIZE[move & (BANK_BIT - 1)]) * (not is_bank)
    scaled_total, min_bank = min(turn_total / POINTS_SCALE, 10.0), get_min_bank(tables, game)
    out[dice_to_roll], out[_ONE_HOT_SIZE + dice_to_roll] = 1, scaled_total
    scalars = out[2 * _ONE_HOT_SIZE :]
    scalars[0] = scaled_total
    scalars[1] = 2 * min(scaled_total, 1.0) - 1
    scalars[2] = turn_total < min_bank
    scalars[3] = max(min_bank - turn_total, 0) / max(1, min_bank)
    if game.players == 1:
        return

    out = out[_TURN_FEATURE_COUNT:]
    distance = tables.target - game.scores[game.player] - turn_total
    lead, bank_outcome = opponent_distance - distance, classify_bank_outcome(tables, game, turn_total)
    _write_win_estimate(distance, opponent_distance, out[5:])
    out[8] = 2 * (distance <= 0)
    out[9] = 2 * (bank_outcome == CERTAIN_WIN)
    out[10] = 2 * (bank_outcome == CERTAIN_LOSS and is_bank)
    out[11] = 2 * (distance <= 0 and lead == 0)
    _write_distance_features(max(distance, POINT_UNIT - lead), out[13:])
    _write_distance_features(max(opponent_distance, lead), out[13 + len(_DISTANCE_SCALES) :])


@inline
def list_actions(mask: Array, actions: Array) -> int:
    """Write the actions in `mask` to the start of `actions`, which must be as long, and return their count."""
    count = 0
    for action in range(len(mask)):
        actions[np.uint64(count)] = action  # an unconditional store is cheaper than a branch
        count += mask[action] != 0
    return count


@inline
def write_afterstate_rows(tables: Tables, game: Game, actions: Array, action_count: int, rows: Array) -> None:
    """Write the features of one or more legal `actions` to the first `rows`, and zeros to any further columns."""
    first_row = rows[0]
    for column in range(len(first_row)):
        first_row[column] = 0
    opponent_distance = _write_state_features(tables, game, first_row)
    for row in range(1, len(actions)):
        for column in range(len(first_row)):
            rows[row, column] = first_row[column]
    for row in range(len(actions)):
        move = decode_action(tables, game, actions[row], action_count)
        _write_move_features(tables, game, move, opponent_distance, rows[row])


@batch_kernel
def _write_batch(
    tables: Array, games: Games, masks: Array, scratch: Array, features: Array, indices: Array, actions: Array
) -> None:
    row = 0
    for index in range(len(games)):
        candidates = scratch[: list_actions(masks[index], scratch)]
        if len(candidates) > 0:
            write_afterstate_rows(tables[0], games[index], candidates, masks.shape[1], features[row:])
        for action in candidates:
            indices[row], actions[row] = index, action
            row += 1
