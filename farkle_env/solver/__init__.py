"""Exact values for solo and two-player Farkle."""

from farkle_env.solver.limits import UnsolvableError, check_solvable
from farkle_env.solver.long_run import compute_best_turn_points, solve_long_run
from farkle_env.solver.oracle import Analysis
from farkle_env.solver.solution import (
    MinimaxAgent,
    Solution,
    SolutionAgent,
    check_opponent,
    convert_to_seat_values,
    run_query,
    solve,
)
from farkle_env.solver.turn import (
    BANK_ROW,
    FIRST_COMPLETE_UNITS,
    TurnTable,
    allocate_turn_table,
    compute_keep_rows,
    find_monotone_start,
    solve_turn,
)

__all__ = [
    "BANK_ROW",
    "FIRST_COMPLETE_UNITS",
    "Analysis",
    "MinimaxAgent",
    "Solution",
    "SolutionAgent",
    "TurnTable",
    "UnsolvableError",
    "allocate_turn_table",
    "check_opponent",
    "check_solvable",
    "compute_best_turn_points",
    "compute_keep_rows",
    "convert_to_seat_values",
    "find_monotone_start",
    "run_query",
    "solve",
    "solve_long_run",
    "solve_turn",
]
