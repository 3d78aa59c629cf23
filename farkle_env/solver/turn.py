"""Backward induction over one turn, with consecutive turn totals in the SIMD lanes.

Turn points are counted in point units. Given the value of banking each total and the value of a farkle, `solve_turn`
computes the value of rolling each number of dice at each total.
"""

import functools
import itertools
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from farkle_env._numba import (
    LANE_COUNT,
    Array,
    allocate_on_stack,
    batch_kernel,
    broadcast_scalar,
    find_nonzero_lanes,
    inline,
    kernel,
    load_vector,
    load_vector_at,
    multiply_add,
    select_greater,
    store_vector,
)
from farkle_env.core.dice import NO_ROLL, OUTCOME_COUNT, ROLL_MULTIPLICITY, ROLL_SIZE
from farkle_env.core.game import DICE_COUNT, POINT_UNIT
from farkle_env.core.rules import Rules
from farkle_env.core.tables import KEEP_COUNT, KEEP_SIZE, get_tables
from farkle_env.core.transitions import count_dice_left

ILLEGAL_VALUE = -1e30
"""The value of banking where that is illegal."""
NEGLIGIBLE_PROBABILITY = 1e-11
FIRST_COMPLETE_UNITS = DICE_COUNT - 1
"""The lowest total at which `solve_turn` computes the roll value of every dice count."""
BANK_ROW = 0
"""The row of `TurnTable.values` that holds the bank values."""
_ROLL_MARGIN = 7
"""The units by which rolling fewer than six dice rarely beats banking."""
_PRUNING_LEVELS = [(has_margin, dice_count) for has_margin in (False, True) for dice_count in range(DICE_COUNT)]
_UNPRUNED_LEVEL = len(_PRUNING_LEVELS)
_LANE_INDICES = np.arange(LANE_COUNT, dtype=np.float64)

type OptionDistribution = dict[frozenset[int], float]
"""The probability of each set of options that a roll can offer. An option is a `get_row`; the empty set is a farkle."""


class RollClasses(NamedTuple):
    """Equivalence classes of rolls that offer the same options. They are stored in pairs, for two independent sums.

    Each pruning level has its own classes, without the options that the highest-scoring one dominates. An option is
    dominated while banking is optimal with its number of dice, or if it scores `_ROLL_MARGIN` units less while that
    margin holds. `_UNPRUNED_LEVEL` applies where fewer points can be better.
    """

    farkle_probability: Array  # by dice count - 1
    first_pair: Array  # by level * DICE_COUNT + dice count - 1, with an end sentinel
    probabilities: Array  # by [pair, class]
    first_option: Array  # by pair, with an end sentinel
    options: Array  # by [option, class]: an offset in the flattened `TurnTable.values`


class TurnTable(NamedTuple):
    """The inputs and outputs of `solve_turn`.

    A block of `block_size` totals is solved at once, for one dice count after another. It starts `skew` units higher
    for each die fewer, so that its values depend only on earlier blocks and on lower dice counts.
    """

    values: Array  # by [dice count, units]: the maximum of rolling and banking. `BANK_ROW` is the input.
    roll_values: Array  # by [dice count, units]
    classes: RollClasses
    max_keep_units: int
    block_size: int
    skew: int


def allocate_turn_table(rules: Rules, max_cap: int, all_keeps: bool = False) -> TurnTable:
    """Allocate a table for turns of up to `max_cap` point units. `all_keeps` is as in `compute_keep_rows`."""
    classes, (max_keep_units, block_size, skew) = _compute_roll_classes(rules, all_keeps), _compute_block_shape(rules)
    values, roll_values = np.zeros((2, DICE_COUNT + 1, max_cap + max_keep_units + DICE_COUNT + LANE_COUNT))
    options = (classes.options @ np.array([values.shape[1], 1])).astype(np.uint32)
    return TurnTable(values, roll_values, classes._replace(options=options), max_keep_units, block_size, skew)


@inline
def get_row(units: int, dice_count: int) -> int:
    """Return the index of a turn total and a number of dice to roll, in an array of shape (units * DICE_COUNT,)."""
    return units * DICE_COUNT + dice_count - 1


@kernel
def _write_keep_rows(keep_units: Array, rows: Array) -> None:
    for roll in range(NO_ROLL):
        for keep in range(KEEP_COUNT):
            if keep_units[roll, keep] > 0:
                rows[roll, keep] = get_row(keep_units[roll, keep], count_dice_left(ROLL_SIZE[roll], KEEP_SIZE[keep]))


def compute_keep_rows(rules: Rules, all_keeps: bool = False) -> Array:
    """Compute the `get_row` that each keep leads to from a turn total of 0.

    Args:
        rules: The rules.
        all_keeps: Whether to include every canonical keep, or only the best keep of each size.

    Returns:
        int64 rows by [roll, keep] with `all_keeps`, otherwise by [roll, keep size]; 0 where there is no such keep.
    """
    tables, rows = get_tables(rules)[0], np.zeros((NO_ROLL + 1, KEEP_COUNT), np.int64)
    _write_keep_rows(tables["keep_units"], rows)
    return rows if all_keeps else np.take_along_axis(rows, tables["best_keep"].astype(np.int64), axis=1)


def compute_option_distributions(rules: Rules, all_keeps: bool = False) -> list[OptionDistribution]:
    """Return a distribution for each dice count. The best keeps suffice where values are monotone in points."""
    counters: list[Counter[frozenset[int]]] = [Counter() for _ in range(DICE_COUNT)]
    rolls = zip(
        ROLL_SIZE.tolist(), ROLL_MULTIPLICITY.tolist(), compute_keep_rows(rules, all_keeps).tolist(), strict=True
    )
    for dice_count, multiplicity, rows in itertools.islice(rolls, NO_ROLL):
        counters[dice_count - 1][frozenset(rows) - {0}] += multiplicity
    return [
        {options: count / OUTCOME_COUNT[dice_count] for options, count in counter.items()}
        for dice_count, counter in enumerate(counters, 1)
    ]


@functools.lru_cache(maxsize=64)
def _compute_block_shape(rules: Rules) -> tuple[int, int, int]:
    """Return `max_keep_units`, `block_size` and `skew` of a `TurnTable`."""
    keep_units = get_tables(rules)["keep_units"][0]
    rolls, keeps = (keep_units > 0).nonzero()
    units, sizes = keep_units[rolls, keeps], KEEP_SIZE[keeps]
    is_hot = sizes == ROLL_SIZE[rolls]
    skew = int((units >= sizes)[~is_hot].all())
    return int(units.max()), min(int((units + skew * (DICE_COUNT - sizes))[is_hot].min()), LANE_COUNT), skew


def _prune_options(options: frozenset[int], has_margin: bool, max_banking_dice: int) -> tuple[tuple[int, int], ...]:
    """Return the row and the units of each option that can be optimal at a pruning level."""
    max_option, kept = max(options), []
    for option in sorted(options):
        units, dice_count = option // DICE_COUNT, option % DICE_COUNT + 1
        is_far_below = has_margin and dice_count < DICE_COUNT and units + _ROLL_MARGIN <= max_option // DICE_COUNT
        if dice_count > max_banking_dice and not is_far_below:
            kept.append((dice_count, units))
        elif option == max_option:
            kept.append((BANK_ROW, units))
    return tuple(kept)


@functools.lru_cache(maxsize=64)
def _compute_roll_classes(rules: Rules, all_keeps: bool) -> RollClasses:
    """Group the rolls by their options, each of which is still a row and a number of units."""
    distributions = compute_option_distributions(rules)
    levels = [(distributions, level) for level in _PRUNING_LEVELS]
    levels.append((compute_option_distributions(rules, all_keeps) if all_keeps else distributions, (False, 0)))
    first_pair, first_option, probabilities = [0], [0], []
    options: list[tuple[tuple[int, int], ...]] = []
    for level_distributions, level in levels:
        for distribution in level_distributions:
            classes: dict[tuple[tuple[int, int], ...], float] = {}
            for option_set in filter(None, distribution):
                pruned = _prune_options(option_set, *level)
                classes[pruned] = classes.get(pruned, 0.0) + distribution[option_set]
            items = sorted(classes.items(), key=lambda item: (-len(item[0]), item[0]))
            for (first, first_probability), (second, second_probability) in itertools.zip_longest(
                items[::2], items[1::2], fillvalue=(items[-1][0], 0.0)
            ):
                probabilities.append((first_probability, second_probability))
                options += zip(first, itertools.cycle(second))
                first_option.append(len(options))
            first_pair.append(len(probabilities))
    return RollClasses(
        farkle_probability=np.array([distribution.get(frozenset(), 0.0) for distribution in distributions]),
        first_pair=np.array(first_pair, np.uint32),
        probabilities=np.array(probabilities),
        first_option=np.array(first_option, np.uint32),
        options=np.array(options),
    )


@inline
def _select_max(left: Any, right: Any) -> Any:
    return select_greater(left, right, left, right)


@inline
def _is_any_greater(left: Any, right: Any) -> bool:
    return bool(find_nonzero_lanes(select_greater(left, right, broadcast_scalar(1.0), broadcast_scalar(0.0))))


@inline
def _compute_roll_values(turn: TurnTable, farkle_value: float, level: int, dice_count: int, units: int) -> Any:
    """Return the vector of the values of rolling `dice_count` dice, at the totals from `units` up."""
    classes, values, index = turn.classes, turn.values[0, units:], level * DICE_COUNT + dice_count - 1
    first_sum = broadcast_scalar(farkle_value * classes.farkle_probability[dice_count - 1])
    second_sum, option = broadcast_scalar(0.0), np.uint64(classes.first_option[classes.first_pair[index]])
    for pair in range(np.uint64(classes.first_pair[index]), np.uint64(classes.first_pair[index + 1])):
        first_best = load_vector_at(values, classes.options[option, 0])
        second_best = load_vector_at(values, classes.options[option, 1])
        while (option := option + np.uint64(1)) != classes.first_option[pair + np.uint64(1)]:
            first_best = _select_max(first_best, load_vector_at(values, classes.options[option, 0]))
            second_best = _select_max(second_best, load_vector_at(values, classes.options[option, 1]))
        first_sum = multiply_add(first_best, broadcast_scalar(classes.probabilities[pair, 0]), first_sum)
        second_sum = multiply_add(second_best, broadcast_scalar(classes.probabilities[pair, 1]), second_sum)
    return multiply_add(first_sum, broadcast_scalar(1.0), second_sum)


@inline
def find_monotone_start(bank_values: Array) -> int:
    """Return the index from which `bank_values` never decrease."""
    index = len(bank_values) - 1
    while index > 0 and bank_values[index - 1] <= bank_values[index]:
        index -= 1
    return max(index, 0)


@batch_kernel
def solve_turn(turn: TurnTable, farkle_value: float, cap: int, monotone_from: int, output_units: int) -> None:
    """Fill `turn.roll_values` below `output_units`, at the totals that a roll of six dice at 0 units can lead to.

    With n dice, those start at `DICE_COUNT - n` units, if each kept die scores at least one unit.

    Args:
        turn: A table with bank values up to `cap + turn.max_keep_units`.
        farkle_value: The value of a farkle.
        cap: The total from which the player always banks.
        monotone_from: The total from which the bank values never decrease.
        output_units: The number of totals whose roll values are needed, up to `cap`.
    """
    values, upper_bounds = turn.values, allocate_on_stack(DICE_COUNT, np.float64)
    upper_bounds[:] = np.inf  # of the roll values at all lower totals, by dice count - 1
    for units in range(cap, cap + turn.max_keep_units, LANE_COUNT):
        for dice_count in range(1, DICE_COUNT + 1):
            store_vector(values[dice_count, units:], 0, load_vector_at(values[BANK_ROW], units))
    has_margin, max_banking_dice = True, DICE_COUNT - 1
    for block in range((cap - 1) // turn.block_size, -1, -1):
        for dice_count in range(1, DICE_COUNT + 1):
            units = block * turn.block_size + turn.skew * (DICE_COUNT - dice_count)
            bank_value, is_monotone = load_vector_at(values[BANK_ROW], units), units >= monotone_from
            is_skippable = is_monotone and units >= output_units and dice_count <= max_banking_dice
            if is_skippable and upper_bounds[dice_count - 1] <= values[BANK_ROW, units]:  # banking is optimal
                store_vector(values[dice_count, units:], 0, bank_value)
                continue
            level = has_margin * DICE_COUNT + max_banking_dice if is_monotone else _UNPRUNED_LEVEL
            roll_value = _compute_roll_values(turn, farkle_value, level, dice_count, units)
            value = _select_max(roll_value, bank_value)
            value = select_greater(broadcast_scalar(cap - units), load_vector(_LANE_INDICES, 0), value, bank_value)
            store_vector(turn.roll_values[dice_count, units:], 0, roll_value)
            store_vector(values[dice_count, units:], 0, value)
            upper_bounds[dice_count - 1] = turn.roll_values[dice_count, units] if units < cap else np.inf
            if dice_count < DICE_COUNT and _is_any_greater(value, bank_value):
                max_banking_dice = min(max_banking_dice, dice_count - 1)
                has_margin &= not _is_any_greater(value, load_vector_at(values[BANK_ROW], units + _ROLL_MARGIN))


@functools.lru_cache(maxsize=64)
def compute_reach_probabilities(rules: Rules) -> Array:
    """Compute the highest probability of gaining each number of point units within a turn, from any dice count.

    The array ends with a zero, where the probability is negligible and every minimum bank is exceeded. Its length is
    the solver's horizon.
    """
    goal = 512
    while True:
        cap = FIRST_COMPLETE_UNITS + goal
        turn = allocate_turn_table(rules, cap)
        turn.values[BANK_ROW, :cap], turn.values[BANK_ROW, cap:] = ILLEGAL_VALUE, 1.0
        solve_turn(turn, 0.0, cap, 0, cap)
        probabilities = turn.roll_values[1:, FIRST_COMPLETE_UNITS:cap].max(axis=0)[::-1]
        if probabilities[-1] < NEGLIGIBLE_PROBABILITY:
            probabilities = np.concatenate([[1.0], probabilities[probabilities >= NEGLIGIBLE_PROBABILITY]])
            min_bank_units = int(get_tables(rules)["min_opening_bank"][0]) // POINT_UNIT
            return np.pad(probabilities, (0, 1 + max(0, min_bank_units - len(probabilities))))
        goal *= 2
