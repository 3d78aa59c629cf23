"""Gauss-Seidel value iteration over turn-start states.

Minimax has one value table, which each backup reads and writes. A best response has two: its own turns are solved from
the table of the states in which the opponent is to move, and the opponent's turns are evaluated from the other one.
"""

import math
import os

import numpy as np

from farkle_env._numba import Array, batch_kernel, inline
from farkle_env._utils import FarkleError, ProgressCallback, map_concurrently
from farkle_env.agents.table_policy import TablePolicy
from farkle_env.core.game import FARKLES_FOR_PENALTY, POINT_UNIT, Game, Games
from farkle_env.core.rules import Rules
from farkle_env.core.tables import Tables, get_tables
from farkle_env.solver.long_run import compute_best_turn_points
from farkle_env.solver.opponent import OpponentModel, create_opponent_model, evaluate_last_turns, evaluate_opponent_turn
from farkle_env.solver.turn import compute_reach_probabilities
from farkle_env.solver.values import (
    TRUNCATION_ERROR,
    SolverWorkspace,
    ValueTable,
    allocate_workspace,
    create_value_table,
    get_state_index,
    list_last_turns,
    solve_game_turn,
)

TOLERANCE = 6e-7
"""The estimated error at which iteration stops. The documented accuracy is 1e-6."""
MAX_SWEEPS = 2_000
_COARSE_RESIDUAL = 5e-4
_MAX_THREADS = 8


def get_value_shape(rules: Rules, players: int) -> tuple[int, ...]:
    """Return the shape of `ValueTable.starts`."""
    farkle_states = FARKLES_FOR_PENALTY if rules.farkle_penalty else 1
    if players == 1:
        # From this score up, penalties cannot bring the player down to the floor or the opening minimum.
        max_score = POINT_UNIT + rules.farkle_penalty * math.ceil(rules.solo_rounds / FARKLES_FOR_PENALTY)
        return rules.solo_rounds, farkle_states, 1, 1, (max_score - rules.score_floor) // POINT_UNIT + 1
    score_count = (rules.target - rules.score_floor) // POINT_UNIT
    return 2, farkle_states, farkle_states, score_count, score_count


def solve_values(
    rules: Rules,
    players: int,
    report: ProgressCallback,
    truncation_error: float = TRUNCATION_ERROR,
    policy: TablePolicy | None = None,
) -> ValueTable:
    """Solve the solo or two-player game.

    Args:
        rules: The rules.
        players: 1 or 2.
        report: Called with the fraction completed.
        truncation_error: The limit on the change in a turn's value from capping its points.
        policy: The opponent's policy, or None for an optimal opponent.

    Returns:
        The values that follow the end of a turn. With `policy`, those are the opponent's.
    """
    starts, last_turn = (
        np.zeros(get_value_shape(rules, players)),
        np.zeros((2, len(compute_reach_probabilities(rules)))),
    )
    values = create_value_table(rules, players, starts, last_turn, policy is not None, truncation_error)
    if players == 1:
        workspace = allocate_workspace(rules, values)
        for solved_count, round_index in enumerate(reversed(range(rules.solo_rounds))):
            _solve_solo_round(get_tables(rules), values, workspace, round_index)
            report(solved_count / rules.solo_rounds)
        return values
    _solve_last_turns(rules, values)
    _initialize_values(rules, values.starts)
    opponent = None
    if policy is not None:
        opponent = create_opponent_model(rules, policy, values)
        values = values._replace(starts=starts.copy(), last_turn=evaluate_last_turns(rules, policy, values))
    _sweep_until_converged(rules, values, opponent, report)
    return values


def _solve_last_turns(rules: Rules, values: ValueTable) -> None:
    games, table_indices = list_last_turns(rules, values.last_turn.shape)
    win_shares = np.empty(len(games))
    _solve_turn_starts(get_tables(rules), values, allocate_workspace(rules, values), games, win_shares)
    values.last_turn[table_indices] = win_shares


@batch_kernel
def _solve_turn_starts(tables: Array, values: ValueTable, workspace: SolverWorkspace, games: Games, out: Array) -> None:
    for index in range(len(games)):
        out[index] = solve_game_turn(tables, values, workspace, games[index], 0)


def _initialize_values(rules: Rules, starts: Array) -> None:
    """Approximate the game as a race whose variance grows with the number of remaining turns."""
    points_per_turn = max(compute_best_turn_points(rules), POINT_UNIT)
    remaining_turns = (POINT_UNIT * np.arange(starts.shape[-1], 0, -1) + points_per_turn) / points_per_turn
    own, opponent = remaining_turns[:, None], remaining_turns[None, :]
    starts[:] = 0.5 + 0.5 * np.tanh(0.7 * (opponent - own + 0.3) / np.sqrt(own + opponent))


def _sweep_until_converged(
    rules: Rules, values: ValueTable, opponent: OpponentModel | None, report: ProgressCallback
) -> None:
    workspaces = [allocate_workspace(rules, values) for _ in range(min(os.process_cpu_count() or 1, _MAX_THREADS))]
    if not rules.farkle_penalty:  # scores never decrease, so one sweep is exact
        _run_sweep(rules, values, opponent, workspaces, report)
        return
    residuals, completed, is_coarse = [1.0], 0.0, True
    while len(residuals) <= MAX_SWEEPS:
        residual = residuals[-1]
        contraction = min(residual / residuals[-2], 0.999) if len(residuals) > 2 else 0.1
        # The last sweep may have contracted more than later ones will, hence the lower bound.
        error = residual * max(contraction / (1 - contraction), 1 / 3)
        if max(residuals[-2:]) < _COARSE_RESIDUAL and error < TOLERANCE:
            return
        # Coarse sweeps truncate turns early and extrapolate their updates. Once those stop contracting quickly,
        # only exact sweeps follow, which always converge.
        is_coarse = is_coarse and residual >= _COARSE_RESIDUAL and contraction < 0.5
        sweep_values = values._replace(truncation_error=min(residual / 30, residual**2)) if is_coarse else values
        fraction = (1 - completed) / max(1, math.ceil(math.log(TOLERANCE / error, contraction)))
        sweep_report = _scale_progress(report, completed, fraction)
        residuals.append(max(_run_sweep(rules, sweep_values, opponent, workspaces, sweep_report, is_coarse), 1e-15))
        completed += fraction
    raise FarkleError(f"value iteration did not converge in {MAX_SWEEPS:,} sweeps. Lower farkle_penalty or min_bank.")


def _scale_progress(report: ProgressCallback, start: float, fraction: float) -> ProgressCallback:
    return lambda completed, note="": report(start + fraction * completed, note)


def _run_sweep(
    rules: Rules,
    values: ValueTable,
    opponent: OpponentModel | None,
    workspaces: list[SolverWorkspace],
    report: ProgressCallback,
    is_coarse: bool = False,
) -> float:
    """Update every state, in descending order of the sum of scores, and return the residual."""
    tables, sum_count = get_tables(rules), 2 * values.starts.shape[-1] - 1
    thread_count, shift = len(workspaces), rules.farkle_penalty // POINT_UNIT // 2 + 1
    all_starts = [values.starts] if opponent is None else [values.starts, opponent.responder_values.starts]
    extrapolated = [(starts.copy(), starts) for starts in all_starts] if is_coarse else []

    def update_diagonal(score_sum: int) -> list[float]:
        return map_concurrently(
            lambda thread: _update_diagonal(
                tables, values, opponent, workspaces[thread], score_sum, thread, thread_count
            ),
            range(thread_count),
        )

    residual = 0.0
    for score_sum in reversed(range(sum_count)):
        residual = max(residual, *update_diagonal(score_sum))
        for previous, starts in extrapolated:
            _extrapolate_value_updates(previous, starts, score_sum, shift)
        report(1 - score_sum / sum_count)
    return residual


@batch_kernel
def _extrapolate_value_updates(previous: Array, starts: Array, score_sum: int, shift: int) -> None:
    """Apply a diagonal's updates to the lower scores that penalties lead to: equal leads have similar errors."""
    score_count = starts.shape[4]
    for seat, farkles, opponent_farkles in np.ndindex(starts.shape[:3]):
        new, old = starts[seat, farkles, opponent_farkles], previous[seat, farkles, opponent_farkles]
        for own in range(max(shift, score_sum - score_count + 1), min(score_sum - shift + 1, score_count)):
            opponent = score_sum - own
            estimate = old[own - shift, opponent - shift] + new[own, opponent] - old[own, opponent]
            new[own - shift, opponent - shift] = min(max(estimate, 0.0), 1.0)


@inline
def _store_value(tables: Tables, values: ValueTable, game: Game, value: float) -> float:
    """Overwrite the value of a turn-start state, and return the absolute change."""
    index = get_state_index(tables, values, game)
    change = abs(value - values.starts[index])
    values.starts[index] = value
    return float(change)


@batch_kernel
def _solve_solo_round(tables: Array, values: ValueTable, workspace: SolverWorkspace, round_index: int) -> None:
    game = workspace.games[0]
    game.players, game.round = 1, round_index
    for farkles, score in np.ndindex(values.starts.shape[1], values.starts.shape[4]):
        game.farkles[0], game.scores[0] = farkles, tables[0].score_floor + POINT_UNIT * score
        value = solve_game_turn(tables, values, workspace, game, 0)
        _store_value(tables[0], values, game, value - game.scores[0])


@inline
def _update_state(
    tables: Array, values: ValueTable, opponent: OpponentModel | None, workspace: SolverWorkspace, game: Game
) -> float:
    """Back up a two-player turn-start state, and return the residual."""
    value, residual = solve_game_turn(tables, values, workspace, game, 0), 0.0
    if opponent is not None:
        residual = _store_value(tables[0], opponent.responder_values, game, value)
        value = evaluate_opponent_turn(tables[0], opponent, game, values.truncation_error, workspace.games[-1])
    return max(residual, _store_value(tables[0], values, game, value))


@batch_kernel
def _update_diagonal(
    tables: Array,
    values: ValueTable,
    opponent: OpponentModel | None,
    workspace: SolverWorkspace,
    score_sum: int,
    thread: int,
    thread_count: int,
) -> float:
    """Update one thread's share of the states whose score indices add up to `score_sum`."""
    score_count, max_farkles, floor = values.starts.shape[4], values.starts.shape[1] - 1, tables[0].score_floor
    game, max_residual = workspace.games[0], 0.0
    game.players = 2
    for score in range(max(0, score_sum - score_count + 1) + thread, min(score_sum + 1, score_count), thread_count):
        game.scores[0], game.scores[1] = floor + POINT_UNIT * score, floor + POINT_UNIT * (score_sum - score)
        while True:
            residual = 0.0
            for farkle_sum in range(2 * max_farkles, -1, -1):
                for farkles in range(max(0, farkle_sum - max_farkles), min(farkle_sum, max_farkles) + 1):
                    for player in range(2):
                        game.player, game.farkles[0], game.farkles[1] = player, farkles, farkle_sum - farkles
                        residual = max(residual, _update_state(tables, values, opponent, workspace, game))
            # Without a penalty, two farkles lead back to the same state, so it is iterated to its fixed point.
            if max_farkles > 0 or residual < 1e-10:
                break
        max_residual = max(max_residual, residual)
    return max_residual
