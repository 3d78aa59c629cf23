"""`solve` and `Solution`: the public interface to the exact values."""

import functools
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from farkle_env._numba import Array
from farkle_env._utils import map_concurrently, print_notice, track_progress, validate_integer
from farkle_env.agents.pool import Pool
from farkle_env.agents.protocol import TurnAgent
from farkle_env.agents.registry import resolve_agent
from farkle_env.agents.table_policy import TableAgent, TablePolicy
from farkle_env.core.actions import ACTION_COUNTS, get_action_count
from farkle_env.core.game import MAX_PLAYERS, POINT_UNIT, Games
from farkle_env.core.positions import Positions
from farkle_env.core.rules import Rules, RulesLike, load_rules
from farkle_env.core.state import Move, State
from farkle_env.solver.cache import Arrays, get_cache_path, load_or_compute
from farkle_env.solver.inputs import States, read_states
from farkle_env.solver.limits import UnsolvableError, check_solvable
from farkle_env.solver.opponent import depends_on_farkles, hash_policy
from farkle_env.solver.oracle import (
    SHARD_COUNT,
    Analysis,
    Oracle,
    Query,
    allocate_oracle_workspace,
    analyze_games,
    copy_to_equivalent_moves,
    create_oracle,
    finish_optimal_turns,
)
from farkle_env.solver.sweep import solve_values
from farkle_env.solver.values import ValueTable, create_value_table

_NO_MOVES = np.empty(0, np.int64)


class Solution:
    """The optimal value function and policy of one game, as returned by `solve`.

    Values are undiscounted and belong to the current player: the win share (a tie counts half) with two players, and
    the expected final score in solo play. They ignore the round limit. With an `opponent`, the current player of
    every state plays the best response, and the other player is that opponent.

    The batch methods take a list of n `State`, `Positions`, or observations of shape (n, observation size), and raise
    `FarkleError` for those of another game. An observation without dice is read as the end of an episode; its value is
    NaN if the scores do not show the result.

    Attributes:
        rules: The rules that were solved.
        players: 1 or 2.
        opponent: The scripted opponent, or None for minimax values and solo play.
    """

    def __init__(self, rules: Rules, players: int, values: ValueTable, opponent: TableAgent | None = None) -> None:
        self.rules = rules
        self.players = players
        self.opponent = opponent
        self._values = values
        self._idle_oracles: list[Oracle] = []

    @property
    def opening_value(self) -> float:
        """The first player's value before the first roll."""
        return self.value(State(scores=(0,) * self.players, rules=self.rules))

    @property
    def opening_values_by_seat(self) -> tuple[float, ...]:
        """The value before the first roll of the game, for each seat that the optimal player can take."""
        if self.players == 1:
            return (self.opening_value,)
        zero_index = -self.rules.score_floor // POINT_UNIT
        return self.opening_value, float(1 - self._values.starts[0, 0, 0, zero_index, zero_index])

    def value(self, state: State) -> float:
        """Return V* of a decision node, a chance node or a terminal state."""
        return float(self.values([state])[0])

    def move_values(self, state: State) -> dict[Move, float]:
        """Return Q* of every legal move of `state`, in descending order with an optimal move first."""
        analysis = self.analyze([state])
        if state.over:
            return dict.fromkeys(state.moves(), float(analysis.values[0]))
        actions, values = state.action_mask().nonzero()[0].tolist(), analysis.move_values[0]
        actions.sort(key=lambda action: (action != analysis.best_moves[0], -values[action]))
        return {state.move_of(action): float(values[action]) for action in actions}

    def values(self, states: States) -> Array:
        """Return V* of each state: float64, of shape (n,)."""
        return self.analyze(states, include_move_values=False).values

    def best_actions(self, states: States) -> Array:
        """Return an optimal `keeps` action for each state, or 0 where there is no decision: int64, of shape (n,)."""
        return self.analyze(states, include_move_values=False).best_moves

    def action_values(self, states: States, actions: str = "keeps") -> Array:
        """Return Q* of every action.

        Args:
            states: The states.
            actions: The action encoding, `"keeps"` or `"compact"`.

        Returns:
            A float64 array of shape (n, 128) or (n, 7), with NaN where the action mask is 0.
        """
        positions, is_undetermined = read_states(states, self.rules, self.players)
        action_values = run_query(self, positions.games, get_action_count(actions)).action_values
        if is_undetermined is not None:
            action_values[is_undetermined] = np.nan
        return action_values

    def analyze(self, states: States, include_move_values: bool = True) -> Analysis:
        """Compute the values, the optimal moves and, with `include_move_values`, the move values in one pass."""
        positions, is_undetermined = read_states(states, self.rules, self.players)
        query = run_query(self, positions.games, ACTION_COUNTS["keeps"] if include_move_values else 0)
        if include_move_values:
            copy_to_equivalent_moves(positions.tables, positions.games, query.action_values)
        if is_undetermined is not None:
            query.values[is_undetermined] = np.nan
        return Analysis(query.values, query.best_actions, query.action_values.reshape(-1, ACTION_COUNTS["keeps"]))

    @contextmanager
    def limit_cache(self, byte_count: int) -> Iterator[None]:
        """Within this context, cache solved turns in at most about `byte_count` bytes. No value changes."""
        previous, self._idle_oracles = self._idle_oracles, [create_oracle(self.rules, self._values, byte_count)]
        try:
            yield
        finally:
            self._idle_oracles = previous

    def _finish_turns(self, games: Games, indices: Array) -> None:
        oracle = self._acquire_oracle()
        finish_optimal_turns.call(oracle, games, indices)
        self._idle_oracles.append(oracle)

    def _acquire_oracle(self) -> Oracle:
        """Return an oracle that no other call is using. Unlike a lock, this cannot block a forked process."""
        try:
            return self._idle_oracles.pop()
        except IndexError:
            return create_oracle(self.rules, self._values)

    def __reduce__(self) -> tuple[Any, ...]:
        return solve, (self.rules, self.players, self.opponent)


def run_query(
    solution: Solution, games: Games, action_count: int = 0, moves: Array = _NO_MOVES, thread_count: int = 1
) -> Query:
    """Analyze game records without validating them. The methods of `Solution` are the public interface.

    Args:
        solution: The solution.
        games: Records of its game.
        action_count: The size of the encoding of the action values, or 0 to omit them.
        moves: A legal `keeps` action or `FARKLE_ACTION` for each game, whose regret is computed. The regret is
            negative where a farkle is better than every legal move.
        thread_count: The maximum number of threads. The results do not depend on it.

    Returns:
        The results, with a row for each game.
    """
    count, games, moves = len(games), np.ascontiguousarray(games), np.ascontiguousarray(moves, np.int64)
    action_values = np.empty((count if action_count else 0, action_count))
    query = Query(np.empty(count), np.empty(count, np.int64), action_values, moves, np.empty(len(moves)))
    oracle, thread_count = solution._acquire_oracle(), min(thread_count, SHARD_COUNT)

    def analyze_share(thread: int) -> None:
        workspace = allocate_oracle_workspace(solution.rules, solution._values)
        analyze_games.call(oracle._replace(workspace=workspace), games, query, thread, thread_count)

    if thread_count == 1:
        analyze_games.call(oracle, games, query, 0, 1)
    else:
        map_concurrently(analyze_share, range(thread_count))
    solution._idle_oracles.append(oracle)
    return query


class SolutionAgent(TurnAgent):
    """Plays the optimal policy of a `Solution`."""

    @abstractmethod
    def get_solution(self, rules: Rules, players: int) -> Solution:
        """Return the solution to play this game by. This is called for every batch."""

    def act(self, positions: Positions) -> Array:
        """Return an optimal `keeps` action for each state: int64, of shape (n,)."""
        return self.get_solution(positions.rules, positions.players).best_actions(positions)

    def finish_turns(self, positions: Positions, indices: Array) -> None:
        """Play the current turn of the games `indices` in place."""
        self.get_solution(positions.rules, positions.players)._finish_turns(positions.games, indices)


class MinimaxAgent(SolutionAgent):
    """Plays optimally against an optimal opponent. `solve` accepts it as an opponent."""

    def get_solution(self, rules: Rules, players: int) -> Solution:
        """Return the minimax solution."""
        return _load_solution(rules, players, None)


def convert_to_seat_values(positions: Positions, values: Array) -> Array:
    """Convert the current players' values, of shape (n, ...), to those of each game's `seat`."""
    is_own_turn = positions.games["player"] == positions.games["seat"]
    return np.where(is_own_turn.reshape(-1, *[1] * (values.ndim - 1)), values, 1 - values)


def solve(rules: RulesLike = "lite", players: int = 2, opponent: Any = None) -> Solution:
    """Solve a game exactly. The first call computes the solution, and later calls read it from a disk cache.

    Args:
        rules: A preset name, a YAML path, a dict of fields, or `Rules`.
        players: 1 or 2.
        opponent: A scripted agent or its name, to solve for the best response to it. None and `"optimal"` give the
            minimax solution.

    Returns:
        The solution, accurate to 1e-6.

    Raises:
        UnsolvableError: If the game or the opponent is outside the solver's limits.
        FarkleError: If an argument is invalid.
    """
    rules, players = load_rules(rules), validate_integer("players", players, 1, MAX_PLAYERS)
    if opponent is None or (agent := check_opponent(rules, players, opponent)) is None:
        return _load_solution(rules, players, None)
    policy = agent.get_policy(rules)
    return _load_solution(rules, players, _ScriptedOpponent(agent.name, hash_policy(policy), agent, policy))


def check_opponent(rules: Rules, players: int, opponent: Any) -> TableAgent | None:
    """Check, without solving, that `solve` accepts a game against `opponent`.

    Returns:
        The opponent, or None if it is optimal, so that the best response is the minimax policy.

    Raises:
        UnsolvableError: If the game or the opponent is outside the solver's limits.
        FarkleError: If `opponent` cannot be loaded.
    """
    check_solvable(rules, players)
    if players == 1:
        raise UnsolvableError("solo play has no opponent: a best response needs players=2.")
    agent = opponent if isinstance(opponent, Pool) else resolve_agent(opponent)
    if isinstance(agent, MinimaxAgent) and not agent.overrides_act:  # a subclass that overrides `act` is not optimal
        return None
    if not isinstance(agent, TableAgent):
        raise UnsolvableError(
            f"there are no exact values against the opponent {agent.name!r}: its policy is not a single lookup table. "
            "Use random, threshold:N, heuristic, max-score or optimal."
        )
    agent.check(rules, players)
    if not rules.farkle_penalty and depends_on_farkles(agent.get_policy(rules)):
        raise UnsolvableError(
            f"there are no exact values against the opponent {agent.name!r}: its policy depends on the farkle count, "
            "which the solver ignores with farkle_penalty 0."
        )
    return agent


@dataclass(frozen=True)
class _ScriptedOpponent:
    """A cache key that is equal for all instances of an agent with the same policy."""

    name: str
    policy_digest: str
    agent: TableAgent = field(compare=False)
    policy: TablePolicy = field(compare=False)


@functools.lru_cache(maxsize=4)
def _load_solution(rules: Rules, players: int, opponent: _ScriptedOpponent | None) -> Solution:
    check_solvable(rules, players)
    path = get_cache_path(rules, players, opponent.policy_digest if opponent else None)
    arrays = load_or_compute(path, lambda: _compute_arrays(rules, players, opponent, path))
    values = create_value_table(rules, players, arrays["starts"], arrays["last_turn"], opponent is not None)
    return Solution(rules, players, values, opponent.agent if opponent else None)


def _compute_arrays(rules: Rules, players: int, opponent: _ScriptedOpponent | None, path: Path) -> Arrays:
    game = f"{rules} against {opponent.name}" if opponent else f"{'solo' if players == 1 else 'two-player'} {rules}"
    print_notice(f"Solving {game}, once; it is then cached in {path.parent}.")
    with track_progress("Solving", 1.0) as report:
        values = solve_values(rules, players, report, policy=opponent.policy if opponent else None)
    return {"starts": values.starts, "last_turn": np.concatenate(values.last_turn)}
