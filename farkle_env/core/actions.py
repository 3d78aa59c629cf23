"""The two action encodings and their masks. Internally, a move is an action of the `keeps` encoding."""

import numpy as np

from farkle_env._numba import Array, inline
from farkle_env._utils import validate_choice
from farkle_env.core.dice import ROLL_FACES
from farkle_env.core.game import DICE_COUNT, PLAYING, POINT_UNIT, Game
from farkle_env.core.tables import BANK_BIT, BEST_KEEP_COLUMN, KEEP_COUNT, KEEP_SIZE, Tables
from farkle_env.core.transitions import (
    apply_farkle,
    apply_move,
    get_max_turn_total,
    get_min_bank,
    get_turn_total,
    is_move_legal,
    is_turn_total_legal,
)

ACTION_COUNTS = {"keeps": 2 * KEEP_COUNT, "compact": DICE_COUNT + 1}
COMPACT_ACTION_COUNT = ACTION_COUNTS["compact"]
COMPACT_BANK_ACTION = BEST_KEEP_COLUMN
"""A compact action is a column of `best_keep`: this one banks, and action k > 0 keeps k dice and rolls."""
MOVE_TO_COMPACT_ACTION = np.concatenate([KEEP_SIZE, np.full(KEEP_COUNT, COMPACT_BANK_ACTION)])
"""The compact action that makes the same choice of banking or keep size as each move, with the best such keep."""
ILLEGAL_MOVE = -1
FARKLE_ACTION = 0
"""The `keeps` action of `FARKLE_MOVE`. It keeps no dice, so it is illegal for every roll."""


def get_action_count(actions: str) -> int:
    """Return the size of the encoding named `actions`. Kernels identify an encoding by its size."""
    return ACTION_COUNTS[validate_choice("action encoding", actions, ACTION_COUNTS)]


@inline
def decode_compact_action(tables: Tables, game: Game, action: int) -> int:
    """Return the move for a compact action, without checking that it is legal."""
    return int(tables.best_keep[game.roll, action]) + (BANK_BIT if action == COMPACT_BANK_ACTION else 0)


@inline
def decode_action(tables: Tables, game: Game, action: int, action_count: int) -> int:
    """Return the move for an action, or `ILLEGAL_MOVE`. A finished game accepts only action 0."""
    if game.status != PLAYING:
        return 0 if action == 0 else ILLEGAL_MOVE
    if not 0 <= action < action_count:
        return ILLEGAL_MOVE
    move = decode_compact_action(tables, game, action) if action_count == COMPACT_ACTION_COUNT else action
    return move if is_move_legal(tables, game, move) else ILLEGAL_MOVE


@inline
def apply_move_or_farkle(tables: Tables, game: Game, move: int) -> None:
    """Apply a legal move, or `FARKLE_ACTION`."""
    if move == FARKLE_ACTION:
        apply_farkle(tables, game)
    else:
        apply_move(tables, game, move)


@inline
def get_min_units_to_bank(tables: Tables, game: Game) -> int:
    """Return the lowest score of a keep, in point units, that allows banking."""
    deficit = max(get_min_bank(tables, game) - int(game.turn_points), POINT_UNIT)
    return int(np.int16(np.uint32(deficit) // np.uint32(POINT_UNIT)))


@inline
def find_nearest_action(tables: Tables, game: Game, action: int, action_count: int) -> int:
    """Return the legal action that is nearest to `action`, which may be itself. Ties go to the lower action.

    In `compact`, the distance is the difference of the actions. In `keeps`, it is the number of dice whose bits
    differ, among the actions that bank if `action` does and banking is possible, and else among those that roll.
    """
    if game.status != PLAYING:
        return 0
    can_bank = is_turn_total_legal(tables, game, get_max_turn_total(tables, game), True)
    # A key holds the distance above the candidate, so that a minimum without branches finds the nearest.
    min_key = unreachable_key = KEEP_COUNT * KEEP_COUNT
    if action_count == COMPACT_ACTION_COUNT:
        for candidate in range(COMPACT_ACTION_COUNT):
            is_legal = can_bank if candidate == COMPACT_BANK_ACTION else tables.best_points[game.roll, candidate] > 0
            min_key = min(min_key, abs(candidate - action) * KEEP_COUNT + candidate + unreachable_key * (not is_legal))
        return min_key % KEEP_COUNT
    banks = can_bank and action >= BANK_BIT
    min_units = get_min_units_to_bank(tables, game) if banks else 1
    for keep in range(1 << game.dice_left):
        is_legal = abs(tables.keep_units[game.roll, keep]) >= min_units
        distance = KEEP_SIZE[(keep ^ action) & (KEEP_COUNT - 1)]
        min_key = min(min_key, distance * KEEP_COUNT + keep + unreachable_key * (not is_legal))
    return min_key % KEEP_COUNT + BANK_BIT * banks


@inline
def canonicalize_action(game: Game, action: int, action_count: int) -> int:
    """Return the equivalent of a legal action that the mask contains: in `keeps`, it takes the leftmost equal dice."""
    if action_count != COMPACT_ACTION_COUNT:
        faces = ROLL_FACES[game.roll]
        for _, die in np.ndindex(DICE_COUNT - 1, DICE_COUNT - 1):  # a bubble sort of the bits of equal dice
            if faces[die] == faces[die + 1] and (action >> die) & 0b11 == 0b10:
                action -= 1 << die
    return action


@inline
def encode_move(tables: Tables, game: Game, move: int, action_count: int) -> int:
    """Return the canonical action for a legal move or `FARKLE_ACTION`, or `ILLEGAL_MOVE` if the encoding has none."""
    if action_count != COMPACT_ACTION_COUNT or game.status != PLAYING:
        return canonicalize_action(game, move, action_count)
    action = int(MOVE_TO_COMPACT_ACTION[move])
    total = get_turn_total(tables, game, decode_compact_action(tables, game, action))
    return action if total == get_turn_total(tables, game, move) else ILLEGAL_MOVE


@inline
def write_action_mask(tables: Tables, game: Game, mask: Array) -> None:
    """Write the legal action mask into `mask`, whose length selects the encoding."""
    roll = game.roll
    if len(mask) == COMPACT_ACTION_COUNT:
        for size in range(1, COMPACT_ACTION_COUNT):
            mask[size] = tables.best_points[roll, size] > 0
        mask[COMPACT_BANK_ACTION] = is_turn_total_legal(tables, game, get_max_turn_total(tables, game), True)
    else:
        units, min_units = tables.keep_units[roll], get_min_units_to_bank(tables, game)
        for keep in range(KEEP_COUNT):
            mask[keep], mask[BANK_BIT + keep] = units[keep] > 0, units[keep] > np.int16(min_units - 1)
    if game.status != PLAYING:
        mask[0] = 1
