"""The PettingZoo environment. Importing this module registers `farkle_env/Farkle-v0` and `-v1` with PettingZoo."""

import copy
from typing import Any

import numpy as np
import pettingzoo
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from farkle_env._numba import Array, direct_kernel
from farkle_env._utils import validate_integer
from farkle_env.core import Games, RulesLike
from farkle_env.core.state import State
from farkle_env.engine import Engine
from farkle_env.envs.base import ConstructorArgument, EngineEnv
from farkle_env.envs.kernels import SHAPE_REWARD, add_seat_rewards, write_step_outputs
from farkle_env.envs.single import BaseSingleEnv
from farkle_env.envs.validation import RENDER_METADATA, V1_OPTIONS, build_external_agent_specs, validate_render_mode
from farkle_env.render import render_state


@direct_kernel
def _write_outputs(
    tables: Array, games: Games, seat: int, option_bits: int, observation: Array, mask: Array, scores: Array
) -> None:
    write_step_outputs(tables[0], games[0], seat, option_bits, observation, mask, scores)


@direct_kernel
def _add_rewards(tables: Array, games: Games, is_shaped: bool, baselines: Array, rewards: Array) -> None:
    add_seat_rewards(tables[0], games[0], is_shaped, baselines, rewards)


class FarkleAECEnv(EngineEnv, pettingzoo.AECEnv):  # type: ignore[misc]
    """A game of the agents `player_0`, `player_1` and so on. An agent moves repeatedly until its turn ends.

    Each agent has the actions, rewards and episode ends of `FarkleEnv`. Its observation is a dict of `observation`,
    from its own seat, and an int8 `action_mask`, which is all zeros unless it is the current player.

    Args:
        players: The number of players, from 2 to 8.
        rules: A preset name, a YAML path, a dict of fields, or `Rules`.
        render_mode: `"ansi"`, `"human"`, `"rgb_array"` or None.
        max_cycles: The number of rounds after which an episode is truncated with a return of 0, or None.
        **options: The keyword arguments of `FarkleEnv`.
    """

    metadata = RENDER_METADATA | {"name": "farkle_v0", "is_parallelizable": False}

    def __init__(
        self,
        players: int = 2,
        rules: RulesLike = "lite",
        *,
        render_mode: str | None = None,
        max_cycles: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self._env = BaseSingleEnv(Engine(rules, build_external_agent_specs(players), seat=0), **options)
        self.engine, self.action_validator = self._env.engine, self._env.action_validator
        self.option_bits = self._env.option_bits
        self.render_mode = validate_render_mode(render_mode)
        self._max_cycles = None if max_cycles is None else validate_integer("max_cycles", max_cycles, 1)
        self._seats = {f"player_{seat}": seat for seat in range(players)}
        self.possible_agents = list(self._seats)
        self.agents: list[str] = []
        self.state_space = self._env.observation_space
        mask_space = spaces.Box(0, 1, (self.action_validator.action_count,), np.int8)
        observation_space = spaces.Dict(observation=self.state_space, action_mask=mask_space)
        self.observation_spaces = {agent: copy.deepcopy(observation_space) for agent in self._seats}
        self.action_spaces = {agent: copy.deepcopy(self._env.action_space) for agent in self._seats}

    @ConstructorArgument
    def max_cycles(self) -> int | None:
        """The number of rounds after which an episode is truncated, or None."""
        return self._max_cycles

    @property
    def np_random(self) -> np.random.Generator:
        """The environment's generator. Assigning one reseeds all future rolls from it."""
        return self._env.np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self._env.np_random = generator

    def observation_space(self, agent: str) -> spaces.Dict:
        """Return the observation space of `agent`."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        """Return the action space of `agent`."""
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """Start an episode. The arguments are those of `FarkleEnv.reset`."""
        self._env.reset(seed=seed, options=options)
        start_state = (options or {}).get("state")
        if start_state is None and len(self.engine.start_games):
            start_state = self.position
        self._start_round = 0 if start_state is None else start_state.round
        self._reward_baselines = np.zeros(self.players, np.int32)
        self.agents = list(self.possible_agents)
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0.0), dict.fromkeys(self.agents, 0.0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self._skip_agent_selection = None
        self.infos = {agent: {"illegal_action": False} for agent in self.agents}
        self._select_current_player()

    def step(self, action: Any) -> None:
        """Play an action or a `Move` of `agent_selection`. After the end of the game, each agent steps with None."""
        if not self.agents:
            raise ResetNeeded("no episode is running. Call reset() first.")
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
            return
        _, _, terminated, truncated, info = self._env.step(action)
        self._cumulative_rewards[agent] = 0.0
        self.infos[agent] = {"illegal_action": info["illegal_action"]}
        if self._max_cycles and not terminated:
            truncated |= self.engine.games["round"].item() - self._start_round >= self._max_cycles
        if terminated or truncated:
            self.terminations = dict.fromkeys(self.agents, terminated)
            self.truncations = dict.fromkeys(self.agents, truncated)
            self._update_rewards(has_potential=False)
        elif self.option_bits & SHAPE_REWARD:
            self._update_rewards(has_potential=True)
        self._select_current_player()

    def _update_rewards(self, has_potential: bool) -> None:
        rewards = np.zeros(len(self.agents))
        _add_rewards.call(self.engine.tables, self.engine.games, has_potential, self._reward_baselines, rewards)
        self.rewards = dict(zip(self.agents, rewards.tolist(), strict=True))
        self._accumulate_rewards()

    def _select_current_player(self) -> None:
        self.agent_selection = self.possible_agents[self.engine.games["player"].item()]
        if self.render_mode == "human":
            self.render()

    def observe(self, agent: str) -> dict[str, Array]:
        """Return the `observation` and the `action_mask` of `agent`."""
        observation, mask, scores = next(self._env.allocator.rows)
        engine = self.engine
        _write_outputs.call(
            engine.tables, engine.games, self._seats[agent], self.option_bits, observation, mask, scores
        )
        if agent != self.agent_selection:
            mask.fill(0)
        return {"observation": observation, "action_mask": mask}

    @property
    def position(self) -> State:
        """The current `State`. PettingZoo reserves the name `state` for an array."""
        return self._env.state

    def state(self) -> Array:
        """Return the observation of seat 0, which omits only the current player and the round."""
        self._env._check_has_reset()
        return self.observe(self.possible_agents[0])["observation"]

    def render(self) -> Any:
        """Render the state as `FarkleEnv.render` does."""
        return render_state(self.position, self.render_mode)

    def close(self) -> None:
        """Do nothing: the environment holds no resources."""


pettingzoo.register("aec", "farkle_env/Farkle-v0", entry_point=FarkleAECEnv)
pettingzoo.register("aec", "farkle_env/Farkle-v1", entry_point=FarkleAECEnv, kwargs=V1_OPTIONS)
