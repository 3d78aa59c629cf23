"""Maximizing points alone: in one turn, and on average over an infinite horizon."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from farkle_env._numba import Array, kernel
from farkle_env.core.game import DICE_COUNT, FARKLES_FOR_PENALTY, GAME_DTYPE, MAX_POINTS, POINT_UNIT, Games
from farkle_env.core.rules import Rules, RulesLike, load_rules
from farkle_env.core.tables import get_tables
from farkle_env.core.transitions import apply_farkle
from farkle_env.solver.turn import (
    BANK_ROW,
    FIRST_COMPLETE_UNITS,
    ILLEGAL_VALUE,
    allocate_turn_table,
    compute_reach_probabilities,
    solve_turn,
)

_TOLERANCE = 1e-9


@dataclass(frozen=True)
class LongRunSolution:
    """The solution of the average-reward problem.

    Attributes:
        points_per_turn: The optimal long-run average, penalties included.
        roll_values: The value of rolling on, as equivalent banked points, by
            [is_opening, consecutive farkles, turn point units, dice count - 1].
    """

    points_per_turn: float
    roll_values: Array


def _create_turn_solver(rules: Rules, min_banks: Array) -> Callable[[Array], Array]:
    """Return a function from each case's farkle value to roll values by [case, units, dice count - 1]."""
    unit_count = len(compute_reach_probabilities(rules)) + int(get_tables(rules)["keep_units"].max())
    cap = FIRST_COMPLETE_UNITS + unit_count
    turn = allocate_turn_table(rules, cap)
    points = POINT_UNIT * (np.arange(turn.values.shape[1]) - FIRST_COMPLETE_UNITS)
    bank_values = np.where(points >= min_banks[:, None], points, ILLEGAL_VALUE)

    def compute_roll_values(farkle_values: Array) -> Array:
        roll_values = np.empty((len(min_banks), unit_count, DICE_COUNT))
        for case, farkle_value in enumerate(farkle_values):
            turn.values[BANK_ROW] = bank_values[case]
            solve_turn(turn, farkle_value, cap, 0, cap)
            roll_values[case] = turn.roll_values[1:, FIRST_COMPLETE_UNITS:cap].T
        return roll_values

    return compute_roll_values


def compute_best_turn_points(rules: RulesLike = "lite") -> float:
    """Return the maximum expected points of one turn, ignoring the farkle penalty and the opening minimum."""
    rules = load_rules(rules)
    return float(_create_turn_solver(rules, np.array([rules.min_bank]))(np.zeros(1))[0, 0, DICE_COUNT - 1])


@kernel
def _apply_farkles(tables: Array, games: Games) -> None:
    for index in range(len(games)):
        apply_farkle(tables[0], games[index])


@functools.lru_cache(maxsize=16)
def solve_long_run(rules: Rules) -> LongRunSolution:
    """Maximize the long-run points per turn, penalties included, by relative value iteration."""
    games = np.zeros(FARKLES_FOR_PENALTY, GAME_DTYPE)
    games["players"], games["scores"], games["farkles"][:, 0] = 1, MAX_POINTS, range(FARKLES_FOR_PENALTY)
    _apply_farkles(get_tables(rules), games)
    farkle_rewards, next_farkles = games["scores"][:, 0] - MAX_POINTS, games["farkles"][:, 0]
    min_banks = np.repeat([rules.min_bank, get_tables(rules)["min_opening_bank"][0]], FARKLES_FOR_PENALTY)
    compute_roll_values = _create_turn_solver(rules, min_banks)

    relative_values = np.zeros(FARKLES_FOR_PENALTY)  # of each farkle count, relative to a count of 0
    step_size, residual = 1.0, np.inf
    while residual > _TOLERANCE:
        roll_values = compute_roll_values(np.tile(farkle_rewards + relative_values[next_farkles], 2))
        start_values = roll_values[:FARKLES_FOR_PENALTY, 0, DICE_COUNT - 1]
        error = start_values - start_values[0] - relative_values
        # With a farkle probability near 1 the farkle count is almost periodic, so undamped iteration oscillates.
        step_size = 0.5 if np.abs(error).max() > 0.7 * residual else step_size
        relative_values, residual = relative_values + step_size * error, np.abs(error).max()
    return LongRunSolution(float(start_values[0]), roll_values.reshape(2, FARKLES_FOR_PENALTY, -1, DICE_COUNT))
