"""The rules as lookup tables for kernels: scalar parameters, and one row for each roll."""

import functools

import numpy as np

from farkle_env._numba import Array, Record, allocate_aligned
from farkle_env.core.dice import CODE_TO_ROLL, FACE_CODE, ROLL_FACES, ROLL_SIZE, ROLLS
from farkle_env.core.game import DICE_COUNT, POINT_UNIT
from farkle_env.core.rules import Rules
from farkle_env.core.scoring import compute_keep_points

KEEP_COUNT = 1 << DICE_COUNT
"""A keep is a bit mask over the dice of the sorted roll."""
BANK_BIT = KEEP_COUNT
"""A move is a keep, with this bit set to bank."""
BEST_KEEP_COLUMN = 0
"""The column of `best_keep` and `best_points` for the highest-scoring keep of any size."""
POINTS_SCALE = 1_000
"""Observations and solo rewards are points divided by this."""
ROLL_FEATURE_COUNT = 3 * DICE_COUNT
_MIN_TURN_POINTS_BOUND = 20_000

FINISH_ROUND, IMMEDIATE, LAST_CHANCE = range(3)
_ENDINGS = {"finish_round": FINISH_ROUND, "immediate": IMMEDIATE, "last_chance": LAST_CHANCE}

_KEEP_BITS = np.arange(KEEP_COUNT)[:, None] >> np.arange(DICE_COUNT) & 1
KEEP_SIZE = _KEEP_BITS.sum(axis=1)

TABLES_DTYPE = np.dtype(
    [
        # Points / POINT_UNIT, or 0 for an illegal keep. Non-canonical keeps, which action masks omit, are negated:
        # a second table for them would evict this one from the CPU cache.
        ("keep_units", np.int16, (len(ROLLS), KEEP_COUNT)),
        ("best_points", np.int32, (len(ROLLS), DICE_COUNT + 1)),  # by roll and keep size
        ("best_keep", np.uint8, (len(ROLLS), DICE_COUNT + 1)),
        ("max_points", np.int32, len(ROLLS)),
        ("roll_features", np.float32, (len(ROLLS), ROLL_FEATURE_COUNT)),
        ("target", np.int32),
        ("ending", np.int32),
        ("ties_shared", np.bool_),
        ("solo_rounds", np.int32),
        ("round_limit", np.int32),
        ("min_bank", np.int32),
        ("min_opening_bank", np.int32),
        ("farkle_penalty", np.int32),
        ("score_floor", np.int32),
        # The limits of tight observation bounds.
        ("turn_points_bound", np.int32),
        ("score_bound", np.int64, 2),  # by whether the game has opponents
    ],
    align=True,
)

type Tables = Record


def _compute_points(rules: Rules) -> Array:
    """Return the points by [roll, keep], with 0 for illegal keeps."""
    keep_points = compute_keep_points(rules)
    points = np.array([keep_points.get(roll, 0) for roll in ROLLS])
    is_within_roll = np.arange(KEEP_COUNT) < 1 << ROLL_SIZE[:, None]
    return np.asarray(points[CODE_TO_ROLL[FACE_CODE[ROLL_FACES] @ _KEEP_BITS.T]] * is_within_roll)


def _find_canonical_keeps() -> Array:
    """Return, by [roll, keep], whether the keep takes the leftmost of equal dice."""
    equals_previous = ROLL_FACES[:, 1:] == ROLL_FACES[:, :-1]
    skips_previous = _KEEP_BITS[:, 1:] > _KEEP_BITS[:, :-1]
    return np.asarray(~(equals_previous @ skips_previous.T))


def _find_best_keeps(points: Array) -> Array:
    by_size = [(points * (size == KEEP_SIZE)).argmax(axis=1) for size in range(1, DICE_COUNT + 1)]
    overall = np.where(points > 0, points + KEEP_SIZE, 0).argmax(axis=1)  # ties go to the larger keep
    return np.stack([overall, *by_size], axis=1)


@functools.lru_cache(maxsize=64)
def get_tables(rules: Rules) -> Array:
    """Return the read-only tables as an array of one record, which numba unboxes faster than a bare record."""
    tables = allocate_aligned(1, TABLES_DTYPE)
    points = _compute_points(rules)
    canonical_points = points * _find_canonical_keeps()
    best_keep = _find_best_keeps(canonical_points)
    best_points = np.take_along_axis(canonical_points, best_keep, axis=1)
    one_to_six = np.arange(1, DICE_COUNT + 1)
    tables["keep_units"] = np.where(canonical_points, points, -points) // POINT_UNIT
    tables["best_keep"], tables["best_points"] = best_keep, best_points
    tables["max_points"] = best_points[:, BEST_KEEP_COLUMN]
    tables["roll_features"] = np.hstack(
        [
            (ROLL_FACES[:, :, None] == one_to_six).sum(axis=1) / DICE_COUNT,
            ROLL_SIZE[:, None] == one_to_six,
            best_points[:, 1:] / POINTS_SCALE,
        ]
    )
    for name in ("target", "solo_rounds", "round_limit", "min_bank", "farkle_penalty", "score_floor"):
        tables[name] = getattr(rules, name)
    tables["min_opening_bank"] = max(rules.min_bank, rules.opening_minimum)
    max_keep_points = int(best_points.max())
    turn_bound = max(_MIN_TURN_POINTS_BOUND, 3 * max_keep_points, 2 * int(tables["min_opening_bank"][0]))
    tables["turn_points_bound"], max_bank = turn_bound, turn_bound + max_keep_points
    tables["score_bound"] = rules.solo_rounds * max_bank, rules.target + max_bank
    tables["ending"] = _ENDINGS[rules.ending]
    tables["ties_shared"] = rules.ties == "shared"
    tables.flags.writeable = False
    return tables
