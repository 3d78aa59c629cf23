"""Unoptimized value iteration over all mid-turn states, using `reference_game`. It shares no code with the solver."""

import functools
from collections import Counter

import numpy as np

import reference_game

MAX_EXTRA_UNITS = 400
"""In 50-point units past the target. A turn reaches it with probability about 1e-9."""


def _compute_roll_classes(rules, dice):
    probabilities = Counter()
    for roll, probability in reference_game.list_rolls(dice).items():
        keeps = {
            (points // 50, dice - len(keep) or 6) for keep, points in reference_game.list_keeps(rules, roll).items()
        }
        probabilities[frozenset(keeps)] += float(probability)
    return probabilities


def compute_turn_values(rules, get_bank_values, farkle_values, max_units):
    """Return the turn-start value of each state. `get_bank_values(units)` is -inf where banking is illegal."""
    roll_classes = {dice: _compute_roll_classes(rules, dice) for dice in range(1, 7)}
    state_values = {}

    def get_value(units, dice):
        if (units, dice) not in state_values:
            state_values[units, dice] = get_bank_values(units)
        return state_values[units, dice]

    for units in reversed(range(max_units)):
        for dice in range(1, 7):
            roll_value = 0
            for keeps, probability in roll_classes[dice].items():
                afterstate_values = [get_value(units + keep_units, dice_left) for keep_units, dice_left in keeps]
                roll_value += probability * np.maximum.reduce(afterstate_values or [farkle_values])
            state_values[units, dice] = np.maximum(roll_value, get_bank_values(units))
    return roll_value


def _get_min_bank(rules, score):
    return np.maximum(max(rules.min_bank, 50), np.where(score <= 0, rules.opening_minimum, 0))


def _apply_farkle(rules, score, farkles):
    return np.where(farkles == 2, np.maximum(score - rules.farkle_penalty, rules.score_floor), score), (farkles + 1) % 3


def solve_two_players(rules, policy=None, extra_units=MAX_EXTRA_UNITS):
    """Return the current player's win rate by [seat, farkles, opponent's farkles, score, opponent's score].

    The opponent plays optimally, or follows `policy`, such as `play_randomly`.
    """
    scores = np.arange(rules.score_floor, rules.target, 50)
    seat, farkles, opponent_farkles, score, opponent_score = np.meshgrid(
        [0, 1], range(3), range(3), scores, scores, indexing="ij"
    )
    has_reply = np.array({"immediate": False, "last_chance": True, "finish_round": seat == 0}[rules.ending])

    def get_index(points):
        return (np.minimum(points, rules.target - 50) - rules.score_floor) // 50

    # The final turn against a leader at or above the target, by [farkles, score, leader's units above the target].
    trailing_farkles, trailing_score, leading_score = np.meshgrid(
        range(3 if policy else 1), scores, rules.target + 50 * np.arange(extra_units), indexing="ij"
    )

    def get_final_bank_values(units):
        total = trailing_score + 50 * units
        result = (total > leading_score) + (total == leading_score) * (0.5 if rules.ties == "shared" else 0.0)
        return np.where(50 * units >= _get_min_bank(rules, trailing_score), result, -np.inf)

    def get_bank_values(next_values, final_turn_values, units):
        total = score + 50 * units
        lead_index = np.clip((total - rules.target) // 50, 0, extra_units - 1)
        reply = final_turn_values[opponent_farkles % len(final_turn_values), get_index(opponent_score), lead_index]
        continuation = next_values[1 - seat, opponent_farkles, 0, get_index(opponent_score), get_index(total)]
        result = 1 - np.where(total < rules.target, continuation, np.where(has_reply, reply, 0.0))
        return np.where(50 * units >= _get_min_bank(rules, score), result, -np.inf)

    def get_farkle_values(next_values):
        farkle_score, count = _apply_farkle(rules, score, farkles)
        return 1 - next_values[1 - seat, opponent_farkles, count, get_index(opponent_score), get_index(farkle_score)]

    final_units = extra_units + len(scores)
    final_values = compute_turn_values(rules, get_final_bank_values, np.zeros(trailing_score.shape), final_units)
    values = opponent_values = np.full(seat.shape, 0.5)
    opponent_final_values = final_values
    if policy:

        def get_outcomes(units):
            return np.where((score + 50 * units >= rules.target) & ~has_reply, 1.0, 0.5)

        distribution = compute_bank_distribution(rules, policy, score, farkles, get_outcomes, final_units)
        final_distribution = compute_bank_distribution(
            rules, policy, trailing_score, trailing_farkles, get_final_bank_values, final_units
        )
        opponent_final_values = _compute_expectation(final_distribution, get_final_bank_values, 0.0)

    max_units = len(scores) + (20 if rules.ending == "immediate" else extra_units // 2)
    while True:
        get_values = functools.partial(get_bank_values, opponent_values, opponent_final_values)
        previous, values = values, compute_turn_values(rules, get_values, get_farkle_values(opponent_values), max_units)
        if np.abs(values - previous).max() < 2e-8:
            return values
        opponent_values = values
        if policy:
            get_values = functools.partial(get_bank_values, values, final_values)
            opponent_values = _compute_expectation(distribution, get_values, get_farkle_values(values))


def compute_bank_distribution(rules, policy, score, farkles, get_outcomes, max_units):
    """Return each state's probability of banking, by point units. `get_outcomes(units)` is 0 or 1 where certain."""
    roll_classes = Counter()
    for dice in range(1, 7):
        for roll, probability in reference_game.list_rolls(dice).items():
            if keeps := reference_game.list_keeps(rules, roll):
                roll_classes[dice, *sorted((points, len(keep)) for keep, points in keeps.items())] += float(probability)
    min_bank, get_outcomes = _get_min_bank(rules, score), functools.cache(get_outcomes)
    reach, distribution = Counter({(0, 6): 1.0}), Counter()
    for units in range(max_units):
        for (dice, *keeps), probability in roll_classes.items():
            if not np.any(reach[units, dice]):
                continue
            totals = [(50 * units + points, size) for points, size in keeps]
            for total, size, roll_probability, bank_probability in policy(totals, min_bank, farkles, get_outcomes):
                reach[total // 50, dice - size or 6] += reach[units, dice] * probability * roll_probability
                distribution[total // 50] += reach[units, dice] * probability * bank_probability
    return distribution


def _compute_expectation(distribution, get_bank_values, farkle_values):
    expectation = sum(probability * get_bank_values(units).clip(min=0) for units, probability in distribution.items())
    return expectation + (1 - sum(distribution.values())) * farkle_values


def play_randomly(totals, min_bank, farkles, get_outcomes):
    """A policy: it yields the turn total and size of each keep, and the probabilities of rolling on and banking."""
    move_count = sum(1 + (total >= min_bank) for total, _ in totals)
    for total, size in totals:
        yield total, size, 1 / move_count, (total >= min_bank) / move_count


def create_threshold_policy(thresholds, use_endgame_override):
    """Return the policy that keeps the most points, and banks from `thresholds[farkles]`."""

    def play(totals, min_bank, farkles, get_outcomes):
        total, size = max(totals)
        banks = total >= np.take(thresholds, farkles)
        if use_endgame_override:
            banks = (banks | (get_outcomes(total // 50) == 1)) & (get_outcomes(total // 50) != 0)
        banks &= total >= min_bank
        yield total, size, ~banks, banks

    return play


def solve_solo(rules):
    """Return the expected final score of the initial state."""
    scores = np.arange(rules.score_floor, 50 * MAX_EXTRA_UNITS, 50)
    farkles, score = np.meshgrid(range(3), scores, indexing="ij")
    future_points = np.zeros(score.shape)

    def get_final_score(points, count):
        return points + future_points[count, (np.minimum(points, scores[-1]) - rules.score_floor) // 50]

    def get_bank_values(units):
        return np.where(50 * units >= _get_min_bank(rules, score), get_final_score(score + 50 * units, 0), -np.inf)

    for _ in range(rules.solo_rounds):
        farkle_values = get_final_score(*_apply_farkle(rules, score, farkles))
        future_points = compute_turn_values(rules, get_bank_values, farkle_values, MAX_EXTRA_UNITS) - score
    return future_points[0, -rules.score_floor // 50]
