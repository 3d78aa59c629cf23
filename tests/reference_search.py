"""The `search` agent as a plain recursion over the public `State` interface."""

import functools
import math
from collections import defaultdict
from dataclasses import replace

from farkle_env import Move, Rules, State, score

_BANK_SINGLE_ONE = Move((1,), bank=True)

type Keeps = tuple[tuple[int, int], ...]
"""The options of a roll: the points of each keep, and the number of dice that it leaves to roll."""


def compute_move_values(state: State, budget: int) -> dict[Move, float]:
    """Return the expectimax value of each legal move, to a depth of `budget` additional turn points."""
    moves = state.moves()
    rules, seat = state.rules, state.player
    horizon = state.turn_points + max(score(move.keep, rules) for move in moves) + budget
    farkle_value = evaluate_leaf(replace(state, dice=(), dice_left=1).after_roll((2,)), seat)

    @functools.cache
    def evaluate_bank(points: int) -> float:
        # Build a state in which keeping the last die brings the turn total to `points`.
        last_roll = replace(state, dice=(1,), turn_points=max(0, points - score((1,), rules)))
        is_legal = _BANK_SINGLE_ONE in last_roll.moves()
        return evaluate_leaf(last_roll.after(_BANK_SINGLE_ONE), seat) if is_legal else farkle_value

    @functools.cache
    def evaluate_max_node(points: int, dice_count: int) -> float:
        bank_value = evaluate_bank(points)
        return bank_value if points > horizon else max(bank_value, evaluate_chance_node(points, dice_count))

    def evaluate_chance_node(points: int, dice_count: int) -> float:
        return sum(
            probability
            * (max([evaluate_max_node(points + gain, left) for gain, left in keeps]) if keeps else farkle_value)
            for keeps, probability in _compute_roll_classes(rules, dice_count).items()
        )

    def evaluate_move(move: Move) -> float:
        after = state.after(move)
        return evaluate_leaf(after, seat) if move.bank else evaluate_chance_node(after.turn_points, after.dice_left)

    return {move: evaluate_move(move) for move in moves}


def evaluate_leaf(state: State, seat: int) -> float:
    """Estimate the win rate of `seat`, or in solo play its score, in a state that directly follows its turn."""
    rules = state.rules
    expected_scores = [
        points - rules.farkle_penalty * (0, 0.04, 0.2)[farkles] * (not state.over)
        for points, farkles in zip(state.scores, state.farkles, strict=True)
    ]
    if state.players == 1:
        return expected_scores[0]
    if state.over:
        return state.win_shares()[seat]
    max_score = max(state.scores)
    if max_score >= rules.target:
        # `seat` has had its last turn, so it wins only if it leads and no remaining player overtakes it.
        seats = range(state.player if rules.ending == "finish_round" else 0, state.players)
        deficits = [max_score - points for other in seats if (points := state.scores[other]) < rules.target]
        return (state.scores[seat] == max_score) * math.prod(1 - math.exp(-deficit / 800) for deficit in deficits)
    # A softmax whose temperature falls toward the end. Seats that have yet to play this round gain an average turn.
    temperature = 17 * math.sqrt(2 * rules.target - sum(sorted(state.scores)[-2:]) + 1_000)
    expected_scores = [points + 550 * (other >= state.player) for other, points in enumerate(expected_scores)]
    weights = [math.exp((points - max(expected_scores)) / temperature) for points in expected_scores]
    return weights[seat] / sum(weights)


@functools.lru_cache(maxsize=64)
def _compute_roll_classes(rules: Rules, dice_count: int) -> dict[Keeps, float]:
    """Group the rolls of `dice_count` dice by their best keeps, and return the probability of each group."""
    start = State(scores=(0,), dice_left=dice_count, rules=rules)
    probabilities: dict[Keeps, float] = defaultdict(float)
    for roll, probability in start.outcomes():
        rolled = start.after_roll(roll)
        afterstates = [rolled.after(move) for move in rolled.moves() if move.keep and not move.bank]
        afterstates.sort(key=lambda afterstate: afterstate.turn_points)
        max_points = {afterstate.dice_left: afterstate.turn_points for afterstate in afterstates}
        probabilities[tuple(sorted((points, left) for left, points in max_points.items()))] += probability
    return probabilities
