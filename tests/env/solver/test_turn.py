import numpy as np
import pytest

from farkle_env import load_rules
from farkle_env.solver.turn import (
    BANK_ROW,
    FIRST_COMPLETE_UNITS,
    ILLEGAL_VALUE,
    allocate_turn_table,
    compute_option_distributions,
    solve_turn,
)


def compute_reference_roll_values(rules, bank_values, farkle_value, cap, all_keeps):
    """Plain backward induction without pruning. The result is indexed by [units, dice count - 1]."""
    values, roll_values = np.repeat(bank_values, 6).tolist(), np.empty((cap, 6))
    distributions = compute_option_distributions(rules, all_keeps)
    for units in reversed(range(cap)):
        for dice_index, distribution in enumerate(distributions):
            roll_values[units, dice_index] = sum(
                probability * max((values[6 * units + option] for option in options), default=farkle_value)
                for options, probability in distribution.items()
            )
            values[6 * units + dice_index] = max(roll_values[units, dice_index], bank_values[units])
    return roll_values


@pytest.mark.parametrize(
    ("fields", "block_size", "skew"),
    [
        ({}, 6, 1),
        ({"preset": "boxed"}, 6, 1),
        ({"single_five": 150, "single_one": 200}, 7, 1),
        ({"nothing_to_score": 100}, 2, 1),
        ({"low_straight": 50}, 1, 0),
    ],
)
@pytest.mark.parametrize("is_monotone", [True, False])
def test_roll_values_match_plain_backward_induction(fields, block_size, skew, is_monotone):
    rules, rng = load_rules(fields), np.random.default_rng(0)
    turn = allocate_turn_table(rules, 90, all_keeps=not is_monotone)
    assert (turn.block_size, turn.skew) == (block_size, skew)
    # The table is reused, so stale values must not matter. Uneven bank values make the pruning levels change early.
    for cap, output_units, unevenness in ((61, 61, 1), (89, 12, 1), (47, 20, 4)):
        bank_values = turn.values[BANK_ROW]
        bank_values[:] = np.cumsum(rng.exponential(size=len(bank_values)) ** unevenness)
        bank_values[: rng.integers(15)] = ILLEGAL_VALUE
        monotone_from = 0 if is_monotone else int(rng.integers(15, cap))
        if not is_monotone:
            bank_values[monotone_from:] -= 8
            bank_values[cap:] = bank_values[cap]  # or a lower keep could gain by staying below the cap
        farkle_value = rng.uniform(-10, 10)
        expected = compute_reference_roll_values(rules, bank_values, farkle_value, cap, not is_monotone)
        solve_turn(turn, farkle_value, cap, monotone_from, output_units)
        for dice_count in range(1, 7):
            first_units = FIRST_COMPLETE_UNITS + 1 - dice_count
            actual = turn.roll_values[dice_count, first_units:output_units]
            np.testing.assert_allclose(actual, expected[first_units:output_units, dice_count - 1], atol=1e-11)
