"""The limits on the games that can be solved."""

import math

from farkle_env._utils import FarkleError, validate_integer
from farkle_env.core.game import MAX_PLAYERS, POINT_UNIT
from farkle_env.core.rules import Rules
from farkle_env.solver.sweep import get_value_shape
from farkle_env.solver.turn import compute_reach_probabilities

MAX_STATES = 12_000_000
MIN_BANK_PROBABILITY = 0.02


class UnsolvableError(FarkleError):
    """The game or the opponent is outside the solver's limits, so it has no exact values."""


def check_solvable(rules: Rules, players: int) -> None:
    """Check quickly that `solve` accepts a game.

    Raises:
        UnsolvableError: If there are more than two players, too many states, or banking is too rare to converge.
    """
    if validate_integer("players", players, 1, MAX_PLAYERS) > 2:
        raise UnsolvableError(
            f"there are no exact values for {players} players: the game has no minimax value, and too many states."
        )
    state_count = math.prod(get_value_shape(rules, players))
    if state_count > MAX_STATES:
        field, points = ("target", rules.target) if players == 2 else ("solo_rounds", 100 * rules.solo_rounds)
        field = "score_floor" if -rules.score_floor > points else field
        raise UnsolvableError(
            f"with {field} {getattr(rules, field):,} the game has {state_count:,} states to solve, and the "
            f"limit is {MAX_STATES:,}. Bring {field} nearer to 0."
        )
    field = "min_bank" if rules.min_bank >= rules.opening_minimum else "opening_minimum"
    probabilities = compute_reach_probabilities(rules)
    probability = probabilities[min(getattr(rules, field) // POINT_UNIT, len(probabilities) - 1)]
    if players == 2 and probability < MIN_BANK_PROBABILITY:
        raise UnsolvableError(
            f"with {field} {getattr(rules, field):,} only {probability:.2%} of turns can bank, and the limit for "
            f"solving is {MIN_BANK_PROBABILITY:.0%}. Lower {field}."
        )
