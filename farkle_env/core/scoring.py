"""The points that each set of dice scores under given rules."""

import functools
import itertools
from collections.abc import Iterable, Iterator

from farkle_env._utils import FarkleError
from farkle_env.core.dice import FACES, ROLLS, validate_dice
from farkle_env.core.game import DICE_COUNT
from farkle_env.core.rules import Rules, RulesLike, load_rules

type Faces = tuple[int, ...]


def _generate_combinations(rules: Rules) -> Iterator[tuple[Faces, int]]:
    yield (1,), rules.single_one
    yield (5,), rules.single_five
    for face in FACES:
        triple = rules.triple_ones if face == 1 else 100 * face
        yield (face,) * 3, triple
        for count, rule in ((4, rules.four_alike), (5, rules.five_alike), (6, rules.six_alike)):
            yield (face,) * count, triple * int(rule[1:]) if isinstance(rule, str) else rule
    yield (1, 2, 3, 4, 5, 6), rules.straight
    yield (1, 2, 3, 4, 5), rules.low_straight
    yield (2, 3, 4, 5, 6), rules.high_straight
    for faces in itertools.combinations(FACES, 3):
        yield faces * 2, rules.three_pairs
    for two_faces in itertools.combinations(FACES, 2):
        yield two_faces * 3, rules.two_triples
    if rules.four_and_pair:
        for four, pair in itertools.permutations(FACES, 2):
            yield (four,) * 4 + (pair,) * 2, rules.three_pairs


@functools.lru_cache(maxsize=64)
def compute_keep_points(rules: Rules) -> dict[Faces, int]:
    """Map every legal keep to the points of its highest-scoring partition into combinations."""
    combinations = [(faces, points) for faces, points in _generate_combinations(rules) if points]
    keeps: dict[Faces, int] = {(): 0}
    for size in range(DICE_COUNT):
        for keep in [keep for keep in keeps if len(keep) == size]:
            for faces, points in combinations:
                if size + len(faces) <= DICE_COUNT:
                    extended = tuple(sorted(keep + faces))
                    keeps[extended] = max(keeps.get(extended, 0), keeps[keep] + points)
    del keeps[()]
    if rules.nothing_to_score:
        for roll in (roll for roll in ROLLS if len(roll) == DICE_COUNT):
            subsets = (subset for size in range(1, DICE_COUNT + 1) for subset in itertools.combinations(roll, size))
            if not any(subset in keeps for subset in subsets):
                keeps[roll] = rules.nothing_to_score
    return keeps


def score(keep: Iterable[int], rules: RulesLike = "lite") -> int:
    """Score the dice kept from one roll.

    Args:
        keep: One to six faces, in any order.
        rules: A preset name, a YAML path, a dict of fields, or `Rules`.

    Returns:
        The points of the highest-scoring partition of `keep` into combinations.

    Raises:
        FarkleError: If `keep` is empty or contains a die that does not score.
    """
    faces = validate_dice(keep, "keep")
    points = compute_keep_points(load_rules(rules)).get(faces)
    if points is None:
        raise FarkleError(f"{faces} cannot be set aside: keep at least one die, and every die kept must score.")
    return points
