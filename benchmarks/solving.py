"""The solver and optimal play, compared with straightforward compiled baselines."""

import tempfile
import time
from collections import namedtuple

import numba
import numpy as np

import farkle_agents
from farkle_env import load_rules
from farkle_env.solver import solve
from farkle_env.solver.turn import compute_option_distributions
from timing import create_rate_trial, print_measurement, print_ratio, run_farkle, run_interleaved

SCORE_COUNT, FLOOR, TARGET, MIN_BANK, PENALTY = 250, 50, 250, 6, 10
"""`lite` in units of 50 points, with scores counted from the floor."""
BASELINE_SWEEPS = 37
"""The measured number of sweeps that plain value iteration needs to converge to 1e-6 from a constant."""
OVERSHOOT_UNITS = 100
"""The point units beyond the target that a turn of seat 0 covers."""

RollClasses = namedtuple("RollClasses", "farkle_probability first_class probability first_choice choices")


def build_roll_classes():
    """Group the rolls into 228 equivalence classes by their best keep of each size."""
    distributions = compute_option_distributions(load_rules())
    scoring = [sorted(filter(None, distribution), key=len) for distribution in distributions]
    choices = [sorted(choices) for distribution in scoring for choices in distribution]
    return RollClasses(
        np.array([distribution[frozenset()] for distribution in distributions]),
        np.cumsum([0, *map(len, scoring)]),
        np.array(
            [distributions[dice][choices] for dice, distribution in enumerate(scoring) for choices in distribution]
        ),
        np.cumsum([0, *map(len, choices)]),
        np.concatenate(choices),
    )


@numba.njit(fastmath=True)
def solve_turn_vectorized(classes, bank_values, farkle_value, max_units, turn_values):
    """Solve one turn by backward induction, vectorized over the last axis (the opponent's score)."""
    lanes = len(farkle_value)
    best, total = np.empty(lanes), np.empty(lanes)
    for units in range(max_units - 1, -1, -1):
        for dice in range(6):
            for lane in range(lanes):
                total[lane] = classes.farkle_probability[dice] * farkle_value[lane]
            for roll_class in range(classes.first_class[dice], classes.first_class[dice + 1]):
                best[:] = 0
                for choice in classes.choices[classes.first_choice[roll_class] : classes.first_choice[roll_class + 1]]:
                    next_units = units + choice // 6
                    successor_values = (
                        turn_values[next_units, choice % 6]
                        if next_units < max_units
                        else bank_values[min(next_units, len(bank_values) - 1)]
                    )
                    for lane in range(lanes):
                        best[lane] = max(best[lane], successor_values[lane])
                for lane in range(lanes):
                    total[lane] += classes.probability[roll_class] * best[lane]
            for lane in range(lanes):
                turn_values[units, dice, lane] = max(total[lane], bank_values[units, lane])
    return total


@numba.njit
def run_sweep(classes, values, reach_probabilities, own_scores):
    """Run one sweep of value iteration over the current player's scores in `own_scores`."""
    bank_values = np.empty((TARGET + OVERSHOOT_UNITS + 1, SCORE_COUNT))
    turn_values = np.empty((TARGET + OVERSHOOT_UNITS, 6, SCORE_COUNT))
    other_scores = np.arange(SCORE_COUNT)
    for own_score in own_scores:
        for seat, farkles, other_farkles in np.ndindex(2, 3, 3):
            max_units = max(TARGET - own_score, MIN_BANK) + (OVERSHOOT_UNITS if seat == 0 else 0)
            for units in range(max_units + 1):
                if units < MIN_BANK:
                    bank_values[units] = -1
                elif own_score + units < TARGET:
                    bank_values[units] = 1 - values[1 - seat, other_farkles, 0, :, own_score + units]
                else:
                    leads = np.minimum(own_score + units - other_scores, len(reach_probabilities) - 1)
                    bank_values[units] = 1 - reach_probabilities[leads] * (seat == 0)
            score_after_farkle = max(own_score - PENALTY, 0) if farkles == 2 else own_score
            farkle_value = 1 - values[1 - seat, other_farkles, (farkles + 1) % 3, :, score_after_farkle]
            values[seat, farkles, other_farkles, own_score] = solve_turn_vectorized(
                classes, bank_values[: max_units + 1], farkle_value, max_units, turn_values
            )


@numba.njit(fastmath=True)
def solve_turn_scalar(classes, bank_values, farkle_value, max_units, turn_values):
    for units in range(max_units - 1, -1, -1):
        for dice in range(6):
            total = classes.farkle_probability[dice] * farkle_value
            for roll_class in range(classes.first_class[dice], classes.first_class[dice + 1]):
                best = 0.0
                for index in range(classes.first_choice[roll_class], classes.first_choice[roll_class + 1]):
                    best = max(best, turn_values[min(6 * units + classes.choices[index], 6 * max_units)])
                total += classes.probability[roll_class] * best
            turn_values[6 * units + dice] = max(total, bank_values[units])
    return total


@numba.njit
def solve_turns_scalar(classes, values, reach_probabilities, turns):
    """Solve each of `turns` (seat, both farkle counts, both scores) in scalar code."""
    bank_values = np.empty(TARGET + OVERSHOOT_UNITS + 1)
    turn_values, total = np.empty(6 * (TARGET + OVERSHOOT_UNITS) + 1), 0.0
    for seat, farkles, other_farkles, own_score, other_score in turns:
        max_units = max(TARGET - own_score, MIN_BANK) + (OVERSHOOT_UNITS if seat == 0 else 0)
        for units in range(max_units + 1):
            if own_score + units < TARGET:
                bank_values[units] = (
                    1 - values[1 - seat, other_farkles, 0, other_score, own_score + units] if units >= MIN_BANK else -1
                )
            else:
                lead = min(own_score + units - other_score, len(reach_probabilities) - 1)
                bank_values[units] = 1 - reach_probabilities[lead] * (seat == 0)
        turn_values[6 * max_units] = bank_values[max_units]
        score_after_farkle = max(own_score - PENALTY, 0) if farkles == 2 else own_score
        farkle_value = 1 - values[1 - seat, other_farkles, (farkles + 1) % 3, other_score, score_after_farkle]
        total += solve_turn_scalar(classes, bank_values, farkle_value, max_units, turn_values)
    return total


def benchmark_cold_solve(classes, value_table):
    print("A cold solve of lite, on both cores")
    with tempfile.TemporaryDirectory() as cache:
        seconds, megabytes, _ = run_farkle("solve", FARKLE_CACHE_DIR=cache)
    sample = np.arange(SCORE_COUNT - 6, 0, -12)
    values, reach_probabilities = value_table.starts.copy(), value_table.last_turn[0, 0]
    run_sweep(classes, values, reach_probabilities, sample[:1])
    start = time.perf_counter()
    run_sweep(classes, values, reach_probabilities, sample)
    baseline_seconds = (time.perf_counter() - start) * SCORE_COUNT / len(sample) * BASELINE_SWEEPS
    assert np.abs(values - value_table.starts).max() < 1e-4, "the baseline solves another game"
    print_measurement("farkle solve, start-up included", [seconds], f"s, {megabytes:,.0f} MB")
    print_measurement(
        f"plain value iteration, scaled from 1/12 of a sweep to {BASELINE_SWEEPS}", [baseline_seconds], "s"
    )
    print_ratio("against plain value iteration", [baseline_seconds], [seconds], 40)


def benchmark_optimal_play(classes, value_table):
    from farkle_agents.games.records import record_games

    print("optimal against itself")
    turns = [
        [
            state.player,
            *(state.farkles[::order]),
            *(min(points // 50 + FLOOR, SCORE_COUNT - 1) for points in state.scores[::order]),
        ]
        for record in record_games(["optimal"] * 2, 20)
        for _, _, state in record.steps()
        if state.dice and not state.turn_points and (order := 1 - 2 * state.player)
    ]

    def run_scalar_baseline():
        solve_turns_scalar(classes, value_table.starts, value_table.last_turn[0, 0], np.array(turns))
        return 20

    def run_evaluation():
        return farkle_agents.evaluate("optimal", ["optimal"], 6_720, exact=False).results[0].games

    rates = run_interleaved(
        {"farkle": create_rate_trial(run_evaluation), "scalar": create_rate_trial(run_scalar_baseline)}, repeats=3
    )
    print_measurement("evaluate", rates["farkle"], "games/s")
    print_measurement("only solving each turn in scalar code", rates["scalar"], "games/s")
    print_ratio("against scalar code", rates["farkle"], rates["scalar"], 20)


def main():
    classes, value_table = build_roll_classes(), solve()._values
    benchmark_cold_solve(classes, value_table)
    benchmark_optimal_play(classes, value_table)

    print("Variance reduction")
    result = farkle_agents.evaluate("max-score", ["optimal"], 10_000, seed=1).results[0]
    raw_variance, adjusted_variance = (np.ptp(estimate.interval) ** 2 for estimate in (result, result.adjusted))
    print_ratio("control variate, max-score against optimal", [raw_variance], [adjusted_variance], 100)
    seconds = run_interleaved({"advise": lambda: run_farkle("advise", "--dice", "112345", "--scores", "3000,5000")[0]})
    print_measurement("farkle advise, start-up included", seconds["advise"], "s")
