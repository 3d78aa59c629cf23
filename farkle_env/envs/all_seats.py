"""A batch of games in which the external agent plays every seat."""

from typing import Any, NamedTuple

import numpy as np

from farkle_env._numba import Array, DirectKernel, batch_kernel
from farkle_env.core.game import EPISODE_RESET, EXTERNAL_AGENT, OVER, PLAYING, TRUNCATED, Games
from farkle_env.core.rules import RulesLike
from farkle_env.core.state import State
from farkle_env.engine import Engine
from farkle_env.engine.kernels import advance_game, reset_game
from farkle_env.envs.base import SeededEnv, Seeds
from farkle_env.envs.buffers import BufferPool
from farkle_env.envs.kernels import SHAPE_REWARD, add_seat_rewards, apply_action, write_step_outputs
from farkle_env.envs.reset_options import start_games
from farkle_env.envs.validation import build_external_agent_specs


class TimeStep(NamedTuple):
    """The result of `AllSeatsEnv`, with one row per game. After an autoreset, the first four describe the new game.

    Attributes:
        observation: The current player's observation: float32, of shape (num_envs, observation size).
        action_mask: int8, of shape (num_envs, action count).
        seat: The current player: int64, of shape (num_envs,).
        scores: The banked points by seat: int32, of shape (num_envs, players).
        rewards: The reward of `FarkleEnv` by seat: float32, of shape (num_envs, players).
        terminated: bool, of shape (num_envs,).
        truncated: bool, of shape (num_envs,).
    """

    observation: Array
    action_mask: Array
    seat: Array
    scores: Array
    rewards: Array
    terminated: Array
    truncated: Array


class AllSeatsEnv(SeededEnv):
    """A batch of games for self-play, in the style of Pgx: each step plays one move of each game's current player.

    The spaces, rewards and episode ends are those of `FarkleEnv`, and game i has the rolls of a `FarkleEnv` with its
    seed. A finished game is reset in the same step.

    Args:
        num_envs: The number of games.
        players: The number of players, from 2 to 8.
        rules: A preset name, a YAML path, a dict of fields, or `Rules`.
        **options: The keyword arguments of `FarkleEnv`, except `render_mode`.

    Attributes:
        single_observation_space: The observation space of one game.
        single_action_space: The action space of one game.
    """

    def __init__(self, num_envs: int = 1, players: int = 2, rules: RulesLike = "lite", **options: Any) -> None:
        super().__init__(Engine(rules, build_external_agent_specs(players), num_envs, seat=0), **options)
        self.num_envs = num_envs
        self.single_observation_space, self.single_action_space = self._create_spaces()
        self._buffers = BufferPool([*self._get_output_layouts(num_envs), ((num_envs,), np.int64)])
        self._reward_baselines = np.zeros((num_envs, players), np.int32)

    def reset(self, *, seed: Seeds = None, options: dict[str, Any] | None = None) -> TimeStep:
        """Start a new episode in every game.

        Args:
            seed: An integer, which seeds game i with `seed + i`, or a list with a seed or None for each game.
            options: `state` and `dice`, as for the vector environment.

        Returns:
            The first decision of each game.
        """
        self._seed_games(self.engine.all_indices, seed)
        start_games(self.engine, self.engine.all_indices, options or {})
        self._reward_baselines.fill(0)
        return self._advance_games(np.zeros(0, np.int64))

    def step(self, actions: Any) -> TimeStep:
        """Play one action in each game.

        Args:
            actions: Integers, of shape (num_envs,).

        Returns:
            The rewards, and the next decision of each game.

        Raises:
            FarkleError: If an action is rejected. No game changes then.
        """
        return self._advance_games(self.action_validator.validate_batch(actions, self.engine, autoresets=False))

    def _advance_games(self, actions: Array) -> TimeStep:
        engine, lineup = self.engine, self.engine.lineup
        observations, masks, scores, seats = self._buffers.allocate()
        rewards, done_flags = np.zeros(scores.shape, np.float32), np.zeros((2, self.num_envs), np.bool_)
        result = TimeStep(observations, masks, seats, scores, rewards, done_flags[0], done_flags[1])
        while True:
            waiting_count, illegal_count = _step_games.call(
                engine.tables, lineup.policies, lineup.rows, engine.games, actions,
                engine.start_mode, engine.start_games, self.option_bits, self._reward_baselines, *result,
            )  # fmt: skip
            if illegal_count:
                self.action_validator.warn_once()
            if not waiting_count:
                return result
            engine.advance(engine.all_indices)
            actions = actions[:0]

    @property
    def states(self) -> list[State]:
        """The current state of each game."""
        return self.engine.get_positions().states()


@DirectKernel
@batch_kernel
def _step_games(
    tables: Array,
    policies: Array,
    rows: Array,
    games: Games,
    actions: Array,
    start_mode: int,
    start_games: Games,
    option_bits: int,
    reward_baselines: Array,
    observations: Array,
    masks: Array,
    seats: Array,
    scores: Array,
    rewards: Array,
    terminated: Array,
    truncated: Array,
) -> tuple[int, int]:
    """Apply `actions`, if any, and return the counts of games that wait for scripted rolls and of illegal actions."""
    waiting_count = illegal_count = 0
    is_shaped = bool(option_bits & SHAPE_REWARD)
    for index in range(len(games)):
        game = games[index]
        if len(actions):
            apply_action(tables[0], game, actions[index], masks.shape[1], option_bits)
            illegal_count += game.illegal_action
        while not advance_game(tables[0], policies, rows, game) and game.episode_status != EPISODE_RESET:
            if is_shaped or game.status != PLAYING:
                add_seat_rewards(tables[0], game, is_shaped, reward_baselines[index], rewards[index])
            if game.status == PLAYING:
                break
            terminated[index], truncated[index] = game.status == OVER, game.status == TRUNCATED
            reset_game(tables[0], policies, game, 0, start_mode, start_games)
        waiting_count += game.waiting_for != EXTERNAL_AGENT
        write_step_outputs(tables[0], game, game.player, option_bits, observations[index], masks[index], scores[index])
        seats[index] = game.player
    return waiting_count, illegal_count
