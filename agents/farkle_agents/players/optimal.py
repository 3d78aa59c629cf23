"""Agents that play the solver's policies."""

from farkle_env import FarkleError, Rules
from farkle_env.agents import AgentSpec, load_spec
from farkle_env.solver import (
    MinimaxAgent,
    Solution,
    SolutionAgent,
    UnsolvableError,
    check_opponent,
    check_solvable,
    solve,
)


class Optimal(MinimaxAgent):
    """Plays the minimax policy with two players, and maximizes the expected score in solo play."""

    name = "optimal"

    def check(self, rules: Rules, players: int) -> None:
        """Raise `UnsolvableError` if the game is outside the solver's limits."""
        try:
            check_solvable(rules, players)
        except UnsolvableError as error:
            raise UnsolvableError(f"optimal cannot play this game: {error}") from None


class BestResponse(SolutionAgent):
    """Maximizes the win rate against one scripted opponent, in a two-player game.

    Args:
        opponent: The name of a registered agent.

    Raises:
        FarkleError: If `opponent` is not the name of a registered agent.
    """

    def __init__(self, opponent: str) -> None:
        spec = AgentSpec.parse(opponent)
        spec.validate()
        # Configs and records may name registered agents, so loading one must not run a user's code.
        if spec.kind != "registered":
            raise FarkleError(f"best-response:NAME needs a registered agent, such as max-score, got {opponent!r}.")
        self.opponent = load_spec(spec)
        self.name = f"best-response:{self.opponent.name}"
        self._solutions: dict[tuple[Rules, int], Solution] = {}  # `solve` hashes the opponent's policy on every call

    def check(self, rules: Rules, players: int) -> None:
        """Raise `UnsolvableError` if the game or the opponent is outside the solver's limits."""
        try:
            check_opponent(rules, players, self.opponent)
        except UnsolvableError as error:
            raise UnsolvableError(f"{self.name} cannot play this game: {error}") from None

    def get_solution(self, rules: Rules, players: int) -> Solution:
        """Return the best response to the opponent."""
        if (solution := self._solutions.get((rules, players))) is None:
            solution = self._solutions[rules, players] = solve(rules, players, self.opponent)
        return solution
