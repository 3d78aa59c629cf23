"""Wrappers that add the solver's exact values to the info."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorWrapper

from farkle_env._numba import Array, direct_kernel
from farkle_env._utils import FarkleError
from farkle_env.core.actions import FARKLE_ACTION, ILLEGAL_MOVE
from farkle_env.core.game import EPISODE_DONE, PLAYING, Games, copy_games
from farkle_env.core.potential import POTENTIAL_SCALE
from farkle_env.core.state import Move, State
from farkle_env.core.tables import POINTS_SCALE
from farkle_env.core.transitions import compute_win_share
from farkle_env.envs import insert_innermost
from farkle_env.envs.base import SingleAgentEnv
from farkle_env.envs.kernels import apply_action
from farkle_env.solver import Solution, UnsolvableError, run_query, solve


@direct_kernel
def _apply_actions(tables: Array, games: Games, actions: Array, action_count: int, option_bits: int) -> None:
    """Apply `actions` as the environment does, and replace each with the move played."""
    for index in range(len(games)):
        move = apply_action(tables[0], games[index], actions[index], action_count, option_bits)
        actions[index] = FARKLE_ACTION if move == ILLEGAL_MOVE else move


@direct_kernel
def _convert_to_seat_values(games: Games, action_values: Array) -> None:
    for index in range(len(games)):
        if games[index].player != games[index].seat:  # in a finished game, any seat may be current
            action_values[index, 0] = 1 - action_values[index, 0]


@direct_kernel
def _convert_to_returns(tables: Array, games: Games, q_values: Array, state_values: Array) -> None:
    """Convert win rates or final scores to the expected sum of the remaining rewards, and write the maxima."""
    for index in range(len(games)):
        game, values = games[index], q_values[index]
        if game.players == 1:
            for action in range(len(values)):
                values[action] = (values[action] - game.reward_baseline) / POINTS_SCALE
        elif game.status == PLAYING:
            potential = game.reward_baseline / POTENTIAL_SCALE  # 0 unless the reward is shaped
            for action in range(len(values)):
                values[action] = 2 * values[action] - 1 - potential
        else:
            # A game that ends before the agent's first decision pays its result in one more step.
            result = 2 * compute_win_share(tables[0], game, game.seat) - 1
            values[0] = 0.0 if game.episode_status == EPISODE_DONE else result
        max_value = -np.inf
        for action in range(len(values)):
            max_value = values[action] if values[action] > max_value else max_value
        state_values[index] = max_value


def _solve_mdp(env: SingleAgentEnv) -> Solution | None:
    """Return the solution against the environment's own opponent, or None if there is none."""
    if env.engine.lineup.pool_indices:  # the observation does not show the member, so this is not an MDP
        return None
    try:
        return solve(env.rules, env.players, *env.opponents)
    except UnsolvableError:
        return None


class _ExactInfoProvider:
    """Analyzes the states of an unwrapped environment, and accumulates the regret of its actions."""

    def __init__(self, env: object, include_q_values: bool) -> None:
        if not isinstance(env, SingleAgentEnv):
            raise FarkleError("this wrapper needs a Farkle environment from gym.make, or a native one from make_vec.")
        self._env, self._solution = env, solve(env.rules, env.players)
        self._mdp_solution = _solve_mdp(env) if include_q_values else None
        self._action_count = env.action_validator.action_count
        self._regret_sums = np.zeros(len(env.engine.games))

    def collect_info(self) -> dict[str, Array]:
        """Return the batched info of the current states, with the regret since the previous call."""
        engine = self._env.engine
        query = run_query(self._solution, engine.games, self._action_count)
        _convert_to_seat_values.call(engine.games, query.action_values)
        regrets, self._regret_sums = self._regret_sums, np.zeros(len(engine.games))
        info = {"optimal_action": query.best_actions, "action_values": query.action_values, "regret": regrets}
        if self._mdp_solution is not None:
            query = run_query(self._mdp_solution, engine.games, self._action_count)
            _convert_to_returns.call(engine.tables, engine.games, query.action_values, query.values)
            info |= {"state_value": query.values, "q_values": query.action_values}
        return info

    def step(self, actions: Any) -> Any:
        """Step the unwrapped environment, and add the regret of `actions`."""
        env, tables, games = self._env, self._env.engine.tables, copy_games(self._env.engine.games)
        transition = env.step(actions)  # type: ignore[attr-defined]
        if isinstance(actions, Move):
            actions = State.from_game(games, env.rules, tables).action_of(actions, env.actions)
        moves = np.array(actions, np.int64, ndmin=1)
        _apply_actions.call(tables, copy_games(games), moves, self._action_count, env.option_bits)
        self._regret_sums += np.maximum(run_query(self._solution, games, moves=moves).regrets, 0.0)
        return transition


class _RegretRecorder(gym.Wrapper[Any, Any, Any, Any]):
    """The innermost wrapper, which receives the actions that are executed."""

    def __init__(self, env: gym.Env[Any, Any], include_q_values: bool) -> None:
        super().__init__(env)
        self.provider = _ExactInfoProvider(env, include_q_values)

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec  # omits this wrapper, which `ExactInfo` inserts

    def step(self, action: Any) -> Any:
        return self.provider.step(action)


class _VectorRegretRecorder(VectorWrapper):
    """`_RegretRecorder` for a native vector environment."""

    def __init__(self, env: gym.vector.VectorEnv[Any, Any, Any], include_q_values: bool) -> None:
        super().__init__(env)
        self.provider = _ExactInfoProvider(env, include_q_values)

    def step(self, actions: Any) -> Any:
        return self.provider.step(actions)


class ExactInfo(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Adds exact values to the info.

    The first three keys assume an optimal opponent, and are win rates, or expected final scores in solo play. The
    last two are the undiscounted V* and Q* for the environment's own opponent and `reward`, in the units of the reward.
    They are absent if the opponent is a `Pool`, or one that `solve` does not accept.

    | Key | Value |
    |---|---|
    | `optimal_action` | an optimal action for the returned observation |
    | `action_values` | of shape (action count,): the value of each action, and NaN where the mask is 0 |
    | `regret` | the value that the executed action lost against the best legal move |
    | `state_value` | the highest expected sum of the episode's remaining rewards; 0 once the game has ended |
    | `q_values` | of shape (action count,): the same after each action, and NaN where the mask is 0 |

    Like `action_mask`, all keys refer to the actions of the unwrapped environment. If an inner wrapper executes
    several actions in one step, `regret` is their sum. An action that counts as a farkle has the regret of that farkle.

    Args:
        env: A Farkle environment of one or two players, with or without wrappers.
        include_q_values: Whether to add `state_value` and `q_values`, which can need a second solution.

    Raises:
        FarkleError: If `env` is not a Farkle environment, or its game has no exact solution.
    """

    def __init__(self, env: gym.Env[Any, Any], include_q_values: bool = True) -> None:
        env, self._recorder = insert_innermost(env, lambda inner: _RegretRecorder(inner, include_q_values))
        gym.utils.RecordConstructorArgs.__init__(self, include_q_values=include_q_values)
        gym.Wrapper.__init__(self, env)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the environment, and extend the info."""
        return self._extend_info(*self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        """Step the environment, and extend the info."""
        return self._extend_info(*self.env.step(action))

    def _extend_info(self, *result: Any) -> Any:
        batch = self._recorder.provider.collect_info()
        info = {key: values[0] if values.ndim > 1 else values.item() for key, values in batch.items()}
        return *result[:-1], result[-1] | info


class VectorExactInfo(VectorWrapper):
    """`ExactInfo` for a batch. In every autoreset mode, `regret` is that of the action just executed.

    Args:
        env: A native vector environment of one or two players, with or without wrappers.
        include_q_values: Whether to add `state_value` and `q_values`, which can need a second solution.
    """

    def __init__(self, env: gym.vector.VectorEnv[Any, Any, Any], include_q_values: bool = True) -> None:
        env, self._recorder = insert_innermost(env, lambda inner: _VectorRegretRecorder(inner, include_q_values))
        super().__init__(env)
        self.autoreset_mode = env.metadata.get("autoreset_mode")  # TorchRL reads the attribute

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the environment, and extend the info."""
        return self._extend_info(*self.env.reset(seed=seed, options=options))

    def step(self, actions: Any) -> Any:
        """Step the environment, and extend the info."""
        return self._extend_info(*self.env.step(actions))

    def _extend_info(self, *result: Any) -> Any:
        batch = self._recorder.provider.collect_info()
        info = result[-1] | batch | {f"_{key}": np.ones(self.num_envs, np.bool_) for key in batch}
        if "final_info" in info:
            is_done = info["_final_info"]
            info["final_info"].update(regret=np.where(is_done, info["regret"], 0.0), _regret=is_done.copy())
        return *result[:-1], info
