"""Base classes of the environments: read-only constructor arguments, seeding and the Gymnasium spec."""

import copy
import dataclasses
import enum
import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Never, Self

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box, Discrete

from farkle_env._numba import Array
from farkle_env._utils import FarkleError, validate_choice, validate_integer
from farkle_env.agents.protocol import BatchAgent
from farkle_env.core import create_observation_space, get_observation_size
from farkle_env.core.potential import POTENTIAL_SCALE
from farkle_env.core.rules import PRESETS, Rules
from farkle_env.core.state import State
from farkle_env.engine import Engine
from farkle_env.engine.kernels import RANDOM_SEAT
from farkle_env.envs.buffers import Layout
from farkle_env.envs.kernels import CLIP_OBSERVATION, PLAY_NEAREST, RAISE_ON_ILLEGAL, SHAPE_REWARD
from farkle_env.envs.validation import ActionValidator, validate_render_mode

type Seeds = int | Sequence[int | None] | Array | None
UNKNOWN_SEED = -1
"""Gymnasium's `np_random_seed` for a generator that no known seed reproduces."""
_OPTION_BITS = {
    "illegal_action": {"farkle": 0, "raise": RAISE_ON_ILLEGAL, "nearest": PLAY_NEAREST},
    "reward": {"sparse": 0, "shaped": SHAPE_REWARD},
    "observation_bounds": {"wide": 0, "tight": CLIP_OBSERVATION},
}


class ConstructorArgument[Value]:
    """A property that rejects assignment, which would otherwise succeed without affecting the engine."""

    def __init__(self, get_value: Callable[[Any], Value]) -> None:
        self._get_value = get_value
        self.__doc__ = get_value.__doc__

    def __get__(self, env: object, owner: type | None = None) -> Value:
        return self if env is None else self._get_value(env)  # type: ignore[return-value]

    def __set__(self, env: object, value: Never) -> None:
        name = self._get_value.__name__
        raise FarkleError(f"{name} is read-only after construction. Create a new environment with {name}=...")


class EngineEnv:
    """An environment backed by an `Engine`, with its constructor arguments as read-only attributes."""

    engine: Engine
    action_validator: ActionValidator
    option_bits: int

    def _get_option(self, name: str) -> str:
        bits = self.option_bits & sum(_OPTION_BITS[name].values())
        return next(value for value, value_bits in _OPTION_BITS[name].items() if value_bits == bits)

    @ConstructorArgument
    def rules(self) -> Rules:
        """The rules of every game."""
        return self.engine.rules

    @ConstructorArgument
    def players(self) -> int:
        """The player count."""
        return self.engine.players

    @ConstructorArgument
    def actions(self) -> str:
        """The action encoding: "keeps" or "compact"."""
        return self.action_validator.encoding

    @ConstructorArgument
    def illegal_action(self) -> str:
        """The handling of illegal actions: "farkle", "raise" or "nearest"."""
        return self._get_option("illegal_action")

    @ConstructorArgument
    def reward(self) -> str:
        """The reward function: "sparse" or "shaped"."""
        return self._get_option("reward")

    @ConstructorArgument
    def observation_bounds(self) -> str:
        """The bounds of the observation space: "wide" or "tight"."""
        return self._get_option("observation_bounds")

    @ConstructorArgument
    def start_states(self) -> str | tuple[State, ...]:
        """The start state distribution: "opening", "random", or the states that are sampled uniformly."""
        return self.engine.start_states


class SeededEnv(EngineEnv):
    """Seeds the engine's random streams whenever `np_random` is created or replaced.

    Both stay unseeded until first use, so copies of a new environment are independent.
    """

    _np_random: np.random.Generator | None = None
    _game_seeds: Sequence[int]

    def __init__(
        self,
        engine: Engine,
        actions: str = "keeps",
        illegal_action: str = "farkle",
        reward: str = "sparse",
        observation_bounds: str = "wide",
        start_states: str | Sequence[State] = "opening",
    ) -> None:
        options = {"illegal_action": illegal_action, "reward": reward, "observation_bounds": observation_bounds}
        self.option_bits = sum(bits[validate_choice(name, options[name], bits)] for name, bits in _OPTION_BITS.items())
        self.engine, self.action_validator = engine, ActionValidator(actions, self.option_bits)
        if self.reward == "shaped" and self.players == 1:
            raise FarkleError("reward='shaped' needs opponents. Omit it: solo play already rewards every turn.")
        engine.set_start_states(start_states)

    def _create_spaces(self) -> tuple[Box, Discrete[np.int64]]:
        """Return the observation and action spaces of one game."""
        observation_space = create_observation_space(self.rules, self.players, self.observation_bounds == "tight")
        return observation_space, Discrete(self.action_validator.action_count)

    def _get_output_layouts(self, *batch_shape: int) -> list[Layout]:
        """Return the shapes and dtypes of the observation, the action mask and the scores."""
        return [
            ((*batch_shape, get_observation_size(self.players)), np.float32),
            ((*batch_shape, self.action_validator.action_count), np.int8),
            ((*batch_shape, self.players), np.int32),
        ]

    @property
    def np_random(self) -> np.random.Generator:
        """The environment's generator. Assigning one reseeds all future rolls and opponent choices from it."""
        return self._np_random or self._seed_from_entropy()

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self.engine.reseed(slice(None), generator)
        self._set_derived_generator(generator)

    @property
    def np_random_seed(self) -> int:
        """The `seed` of `reset` that reproduces every game, or -1 if there is none."""
        seeds = self._get_game_seeds()
        is_consecutive = isinstance(seeds, range) or all(seed == seeds[0] + index for index, seed in enumerate(seeds))
        return seeds[0] if is_consecutive else UNKNOWN_SEED

    def _get_game_seeds(self) -> Sequence[int]:
        if self._np_random is None:
            self._seed_from_entropy()
        return self._game_seeds

    def _set_derived_generator(self, generator: np.random.Generator) -> None:
        self._np_random, self._game_seeds = generator, [UNKNOWN_SEED] * len(self.engine.games)

    def _seed_from_entropy(self) -> np.random.Generator:
        return self._seed_all_games(secrets.randbits(62))  # Gymnasium's 128-bit seeds would be hashed once per game

    def _seed_all_games(self, first_seed: int) -> np.random.Generator:
        engine = self.engine
        self._game_seeds = seeds = range(first_seed, first_seed + len(engine.games))
        fits_uint64 = first_seed < 2**63
        engine.seed(
            engine.all_indices, engine.all_indices.astype(np.uint64) + np.uint64(first_seed) if fits_uint64 else seeds
        )
        self._np_random = np.random.default_rng(first_seed)
        return self._np_random

    def _seed_games(self, indices: Array, seed: Seeds) -> None:
        """Seed game i of `indices` with `seed + i` or `seed[i]`; None continues the game's stream."""
        game_count, current_seeds = len(self.engine.games), self._get_game_seeds()
        if seed is None:
            return
        if not (isinstance(seed, Sequence) or (isinstance(seed, np.ndarray) and seed.ndim == 1)):
            first_seed = validate_integer("seed", seed, 0)
            if len(indices) == game_count:
                self._seed_all_games(first_seed)
                return
            seed = range(first_seed, first_seed + game_count)
        if len(seed) != game_count:
            raise FarkleError(f"seed must be an integer or a list of length {game_count}, got length {len(seed)}.")
        seeds = {
            index: validate_integer("seed", seed[index], 0) for index in indices.tolist() if seed[index] is not None
        }
        if seeds:
            self.engine.seed(np.fromiter(seeds, np.int64), seeds.values())
            self._game_seeds = [seeds.get(index, current) for index, current in enumerate(current_seeds)]
            self._np_random = np.random.default_rng(next(iter(seeds.values())))


class SingleAgentEnv(SeededEnv):
    """The members that the single and the vector Gymnasium environments share."""

    _spec: EnvSpec | None = None
    _has_reset = False

    def __init__(self, engine: Engine, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(engine, **options)
        self.render_mode = validate_render_mode(render_mode)

    def _check_has_reset(self) -> None:
        if not self._has_reset:
            raise ResetNeeded("no episode has started. Call reset() first.")

    def _compute_action_masks(self) -> Array:
        self._check_has_reset()
        return self.engine.get_positions().action_masks(self.actions).view(np.bool_)

    def get_potentials(self) -> Array:
        """Return the sum of each episode's shaping terms so far, which the rest of its rewards subtract.

        Returns:
            The current potentials: float64, of shape (number of games,). They are 0 at an episode's first state, at
            the end of a game, and unless `reward` is `"shaped"`.
        """
        return np.asarray(self.engine.games["reward_baseline"] * (self.reward == "shaped") / POTENTIAL_SCALE)

    def _create_fork(self, seeds: Sequence[int]) -> Self:
        self._check_has_reset()
        clone = copy.copy(self)
        clone.engine = self.engine.fork(seeds)
        clone.render_mode = None if self.render_mode == "human" else self.render_mode
        return clone

    @ConstructorArgument
    def seat(self) -> int | None:
        """The agent's seat, or None if each game samples it."""
        return None if self.engine.seat == RANDOM_SEAT else self.engine.seat

    @ConstructorArgument
    def opponents(self) -> tuple[BatchAgent, ...]:
        """The agents that play the other seats, including the members of pools."""
        return tuple(agent for agent in self.engine.lineup.agents if agent is not None)

    @property
    def spec(self) -> EnvSpec | None:
        """The spec that recreates this environment, with its keyword arguments converted to JSON types."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        if spec is not None:
            kwargs = {name: _to_json_type(value) for name, value in spec.kwargs.items()}
            rules = kwargs.get("rules", {})
            # A path is replaced too: the file may have changed when the spec is used.
            if not isinstance(rules, dict) and rules not in PRESETS:
                kwargs["rules"] = self.rules.to_spec()
            spec = dataclasses.replace(spec, kwargs=kwargs)
        self._spec = spec


def _to_json_type(value: Any) -> Any:
    match value:
        case enum.Enum():
            return value.value
        case State():
            return value.to_dict()
        case np.generic():
            return value.item()
        case os.PathLike():
            return os.path.abspath(value)  # noqa: PTH100  (a relative path could be mistaken for an agent's name)
        case Mapping():
            return {key: _to_json_type(item) for key, item in value.items()}
        case list():
            return [_to_json_type(item) for item in value]
        case tuple():
            return tuple(map(_to_json_type, value))
    return value
