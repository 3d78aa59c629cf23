"""The scripted baselines, as lookup-table policies that the kernels execute."""

import functools

import numpy as np

from farkle_env import Rules
from farkle_env._numba import Array, kernel
from farkle_env._utils import parse_integer
from farkle_env.agents import TableAgent, TablePolicy
from farkle_env.core import BEST_KEEP_COLUMN, DICE_COUNT, KEEP_SIZE, POINT_UNIT, get_tables
from farkle_env.solver import compute_keep_rows, solve_long_run

MAX_THRESHOLD = 100_000
BANK_THRESHOLDS = {1: 300, 2: 300, 3: 400, 4: 1_000, 5: 3_000, 6: 15_000}
"""The turn total from which `heuristic` banks, by the number of dice that it would roll next."""
REMAINING_DICE_VALUES = {1: 0, 2: 0, 3: 50, 4: 150, 5: 275, 6: 500}
"""The points that `heuristic` adds to a keep's score when it compares keeps, by the number of dice left."""


class Threshold(TableAgent):
    """Keeps the highest-scoring dice, and banks once that is legal and the turn total reaches `points`."""

    def __init__(self, points: int | str) -> None:
        self.points = parse_integer("threshold:N", points, 0, MAX_THRESHOLD)
        self.name = f"threshold:{self.points}"

    def get_policy(self, rules: Rules) -> TablePolicy:
        """Return the cached lookup tables for `rules`."""
        return _build_threshold_policy(rules, self.points)


class Heuristic(TableAgent):
    """Selects keeps by `REMAINING_DICE_VALUES`, and banks by `BANK_THRESHOLDS`."""

    name = "heuristic"

    def get_policy(self, rules: Rules) -> TablePolicy:
        """Return the cached lookup tables for `rules`."""
        return _build_heuristic_policy(rules)


class MaxScore(TableAgent):
    """Maximizes the long-run average points per turn, including farkle penalties."""

    name = "max-score"

    def get_policy(self, rules: Rules) -> TablePolicy:
        """Return the cached lookup tables for `rules`."""
        return _build_max_score_policy(rules)


def _build_bank_table(rules: Rules, thresholds: Array | int) -> Array:
    """Return whether the best keep reaches the roll's threshold, indexed by turn points in point units and roll."""
    turn_points = POINT_UNIT * np.arange(np.max(thresholds) // POINT_UNIT + 2)[:, None]
    return np.asarray(turn_points + get_tables(rules)["best_points"][0, :, BEST_KEEP_COLUMN] >= thresholds)


@functools.lru_cache(maxsize=32)
def _build_threshold_policy(rules: Rules, points: int) -> TablePolicy:
    keep_sizes = KEEP_SIZE[get_tables(rules)["best_keep"][0, :, BEST_KEEP_COLUMN]]
    return TablePolicy.build(rules, keep_sizes, _build_bank_table(rules, points), use_endgame_override=False)


@functools.lru_cache(maxsize=16)
def _build_heuristic_policy(rules: Rules) -> TablePolicy:
    points = get_tables(rules)["best_points"][0]
    dice_left = compute_keep_rows(rules) % DICE_COUNT + 1
    keep_values = np.where(points > 0, points + np.vectorize(REMAINING_DICE_VALUES.get)(dice_left), 0)
    keep_sizes = keep_values[:, 1:].argmax(axis=1) + 1
    thresholds = np.vectorize(BANK_THRESHOLDS.get)(dice_left[np.arange(len(points)), keep_sizes])
    return TablePolicy.build(rules, keep_sizes, _build_bank_table(rules, thresholds), use_endgame_override=True)


@functools.lru_cache(maxsize=16)
def _build_max_score_policy(rules: Rules) -> TablePolicy:
    roll_values = solve_long_run(rules).roll_values[: 2 if rules.opening_minimum > rules.min_bank else 1]
    max_points = get_tables(rules)["best_points"][0, :, BEST_KEEP_COLUMN].copy()
    shape = (*roll_values.shape[:2], roll_values.shape[2] - max_points.max() // POINT_UNIT, len(max_points))
    keep_sizes, should_bank = np.empty(shape, np.int8), np.empty(shape, np.bool_)
    flat_values = np.ascontiguousarray(roll_values.reshape(*shape[:2], -1))
    _compute_greedy_policy(flat_values, compute_keep_rows(rules), max_points, keep_sizes, should_bank)
    return TablePolicy.build(rules, keep_sizes, should_bank, use_endgame_override=True)


@kernel
def _compute_greedy_policy(values: Array, keep_rows: Array, max_points: Array, keep_sizes: Array, bank: Array) -> None:
    """Write the keep size with the highest afterstate value, and whether banking has at least that value."""
    for opening, farkle_count, point_units in np.ndindex(keep_sizes.shape[:-1]):
        row_values = values[opening, farkle_count, point_units * DICE_COUNT :]
        row_sizes, row_banks = keep_sizes[opening, farkle_count, point_units], bank[opening, farkle_count, point_units]
        for roll in range(len(max_points)):
            best_value, best_size = -np.inf, 1
            for size in range(1, DICE_COUNT + 1):
                row = np.uint64(keep_rows[roll, size])
                if row and row_values[row] > best_value:
                    best_value, best_size = row_values[row], size
            row_sizes[roll], row_banks[roll] = best_size, POINT_UNIT * point_units + max_points[roll] >= best_value
