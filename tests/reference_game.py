"""A pure-Python reference implementation of Farkle, written from the rules. It shares no code with `farkle_env`."""

import functools
import itertools
from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction


@dataclass(frozen=True)
class ReferenceRules:
    target: int = 10_000
    ending: str = "finish_round"
    ties: str = "shared"
    solo_rounds: int = 10
    min_bank: int = 300
    opening_minimum: int = 0
    farkle_penalty: int = 500
    score_floor: int = -2_500
    single_one: int = 100
    single_five: int = 50
    triple_ones: int = 1_000
    four_alike: object = "x2"
    five_alike: object = "x4"
    six_alike: object = "x8"
    straight: int = 1_500
    low_straight: int = 0
    high_straight: int = 0
    three_pairs: int = 750
    four_and_pair: bool = False
    two_triples: int = 0
    nothing_to_score: int = 0


_UNRESTRICTED = ReferenceRules(min_bank=0, farkle_penalty=0)
REFERENCE_PRESETS = {
    "lite": ReferenceRules(),
    "facebook": ReferenceRules(five_alike="x3", six_alike="x4", ending="immediate"),
    "basic": replace(
        _UNRESTRICTED, four_alike=0, five_alike=0, six_alike=0, straight=0, three_pairs=0, ending="immediate"
    ),
    "zilch": ReferenceRules(three_pairs=1_500, four_and_pair=True, nothing_to_score=500, ending="last_chance"),
    "boxed": replace(
        _UNRESTRICTED,
        four_alike=1_000,
        five_alike=2_000,
        six_alike=3_000,
        three_pairs=1_500,
        four_and_pair=True,
        triple_ones=300,
        two_triples=2_500,
        opening_minimum=500,
        ending="last_chance",
    ),
    "kcd": replace(_UNRESTRICTED, three_pairs=0, low_straight=500, high_straight=750, target=4_000, ending="immediate"),
}


def to_reference_rules(rules):
    return ReferenceRules(**dict(rules))


def _score_combination(rules, dice):
    face_counts = sorted(Counter(dice).values())
    if len(face_counts) == 1:
        face, count = dice[0], len(dice)
        triple = rules.triple_ones if face == 1 else face * 100
        if count == 1:
            return {1: rules.single_one, 5: rules.single_five}.get(face, 0)
        points = {2: 0, 3: triple, 4: rules.four_alike, 5: rules.five_alike, 6: rules.six_alike}[count]
        return int(points[1:]) * triple if isinstance(points, str) else points
    if face_counts == [2, 2, 2] or (face_counts == [2, 4] and rules.four_and_pair):
        return rules.three_pairs
    if face_counts == [3, 3]:
        return rules.two_triples
    straights = {
        (1, 2, 3, 4, 5, 6): rules.straight,
        (1, 2, 3, 4, 5): rules.low_straight,
        (2, 3, 4, 5, 6): rules.high_straight,
    }
    return straights.get(dice, 0)


def _list_subsets(dice):
    return {subset for size in range(1, len(dice) + 1) for subset in itertools.combinations(dice, size)}


@functools.lru_cache(maxsize=20_000)
def _compute_best_points(rules, dice):
    """Return the maximum points over all partitions of `dice` into combinations, or None if there is none."""
    if not dice:
        return 0
    totals = []
    for subset in _list_subsets(dice):
        if points := _score_combination(rules, subset):
            remaining_points = _compute_best_points(rules, tuple(sorted((Counter(dice) - Counter(subset)).elements())))
            totals += [] if remaining_points is None else [points + remaining_points]
    return max(totals, default=None)


@functools.lru_cache(maxsize=20_000)
def list_keeps(rules, roll):
    """Return the points of each legal keep of a sorted roll."""
    keeps = {subset: points for subset in _list_subsets(roll) if (points := _compute_best_points(rules, subset))}
    if not keeps and len(roll) == 6 and rules.nothing_to_score:
        return {roll: rules.nothing_to_score}
    return keeps


@functools.cache
def list_rolls(dice_count):
    """Return the exact probability of each sorted roll of `dice_count` dice."""
    counts = Counter(tuple(sorted(ordered_roll)) for ordered_roll in itertools.product(range(1, 7), repeat=dice_count))
    return {roll: Fraction(count, 6**dice_count) for roll, count in counts.items()}


class ReferenceGame:
    def __init__(self, rules, players):
        self.rules, self.players = rules, players
        self.scores, self.farkles = [0] * players, [0] * players
        self.player = self.round = self.turn_points = 0
        self.dice, self.dice_left = (), 6
        self.turns_left = None  # set once a player reaches the target
        self.last_bank_index = [0] * players
        self.bank_count = 0
        self.over = False

    def apply_roll(self, dice):
        assert not self.over and not self.dice and len(dice) == self.dice_left
        self.dice = tuple(sorted(dice))
        if not list_keeps(self.rules, self.dice):
            self.apply_farkle()

    def apply_farkle(self):
        self.farkles[self.player] += 1
        if self.farkles[self.player] == 3:
            self.farkles[self.player] = 0
            self.scores[self.player] = max(self.rules.score_floor, self.scores[self.player] - self.rules.farkle_penalty)
        self._end_turn()

    def list_moves(self):
        min_bank = max(self.rules.min_bank, self.rules.opening_minimum if self.scores[self.player] <= 0 else 0)
        keeps = list_keeps(self.rules, self.dice)
        banks = {(keep, True) for keep, points in keeps.items() if self.turn_points + points >= min_bank}
        return {(keep, False) for keep in keeps} | banks

    def apply_move(self, keep, bank):
        assert (keep, bank) in self.list_moves()
        self.turn_points += list_keeps(self.rules, self.dice)[keep]
        self.dice, self.dice_left = (), len(self.dice) - len(keep) or 6
        if bank:
            self.scores[self.player] += self.turn_points
            self.farkles[self.player] = 0
            self.bank_count += 1
            self.last_bank_index[self.player] = self.bank_count
            self._end_turn()

    def _end_turn(self):
        if self.turns_left is not None:
            self.turns_left -= 1
        elif self.players > 1 and self.scores[self.player] >= self.rules.target:
            opponents = self.players - 1
            turns_by_ending = {"immediate": 0, "last_chance": opponents, "finish_round": opponents - self.player}
            self.turns_left = turns_by_ending[self.rules.ending]
        self.player = (self.player + 1) % self.players
        self.round += self.player == 0
        self.dice, self.dice_left, self.turn_points = (), 6, 0
        self.over = self.turns_left == 0 or (self.players == 1 and self.round == self.rules.solo_rounds)

    def get_win_shares(self):
        winners = [seat for seat, points in enumerate(self.scores) if points == max(self.scores)]
        if self.rules.ties == "first":
            winners = [min(winners, key=self.last_bank_index.__getitem__)]
        return tuple((seat in winners) / len(winners) for seat in range(self.players))

    def to_tuple(self):
        return self.dice, tuple(self.scores), self.player, self.turn_points, tuple(self.farkles), self.round, self.over


def get_state_tuple(state):
    return state.dice, state.scores, state.player, state.turn_points, state.farkles, state.round, state.over
