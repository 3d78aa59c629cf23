"""The Gymnasium environments for one game."""

import copy
import operator
from collections.abc import Iterable, Sequence
from typing import Any, Self

import gymnasium as gym
import numpy as np

from farkle_env._numba import Array
from farkle_env._utils import validate_integer
from farkle_env.core.rng import derive_key
from farkle_env.core.rules import RulesLike
from farkle_env.core.state import Move, State
from farkle_env.engine import Engine
from farkle_env.envs import kernels
from farkle_env.envs.base import SingleAgentEnv
from farkle_env.envs.buffers import RowAllocator
from farkle_env.envs.kernels import DEFAULT_STEP_RESULT, StepResult, step_single
from farkle_env.envs.reset_options import start_games
from farkle_env.envs.validation import DEFAULT_OPPONENTS, RENDER_METADATA, build_agent_specs
from farkle_env.render import render_state

type Transition = tuple[Array, float, bool, bool, dict[str, Any]]


class BaseSingleEnv(SingleAgentEnv, gym.Env[Array, Any]):
    """The implementation of `FarkleEnv` and `FarkleSoloEnv`: one seat of an engine's only game."""

    metadata = RENDER_METADATA

    def __init__(self, engine: Engine, **options: Any) -> None:
        super().__init__(engine, **options)
        self.observation_space, self.action_space = self._create_spaces()
        self.allocator = RowAllocator(self._get_output_layouts())
        # Copying a dict is faster than building one.
        self._info: dict[str, Any] = {"action_mask": None, "scores": None, "seat": None, "illegal_action": False}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Start an episode, and advance it to the agent's first decision.

        Args:
            seed: A non-negative integer that determines all rolls, seats and opponent choices from here on.
            options: `state` is a `State` to start from, and `dice` is a list of the first rolls. Both apply to this
                episode only. Other keys are ignored.

        Returns:
            The observation and the info.

        Raises:
            FarkleError: If `seed` or an option is invalid.
        """
        engine, lineup = self.engine, self.engine.lineup
        if seed is not None:
            self._seed_all_games(validate_integer("seed", seed, 0))
        elif self._np_random is None:
            self._seed_from_entropy()
        observation, mask, scores = next(self.allocator.rows)
        if options or lineup.pool_indices or engine.scripted_rolls:
            start_games(engine, engine.all_indices, options or {}, is_batched=False)
            is_waiting, seat = True, engine.games["seat"].item()
        else:
            is_waiting, seat = kernels.reset_single.call(
                engine.tables, lineup.policies, lineup.rows, engine.games, engine.seat,
                engine.start_mode, engine.start_games, self.option_bits, observation, mask, scores,
            )  # fmt: skip
        if is_waiting:
            self._resume_game(observation, mask, scores)
        self._has_reset, self._info = True, {**self._info, "seat": seat}
        if lineup.pool_indices:
            self._info["opponent"] = engine.get_pool_member_names()[0]
        if self.render_mode == "human":
            self.render()
        return observation, {**self._info, "action_mask": mask, "scores": scores}

    def step(self, action: Any) -> Transition:
        """Play an action, and advance to the agent's next decision or the end of the game.

        Args:
            action: An element of `action_space`, or a `Move`.

        Returns:
            The observation, the reward, terminated, truncated and the info. Later steps never overwrite the arrays.

        Raises:
            FarkleError: If `action` is outside `action_space`.
            IllegalMoveError: If `action` is an illegal `Move`, or is illegal and `illegal_action` is `"raise"`.
            ResetNeeded: If no episode is running.
        """
        engine, lineup = self.engine, self.engine.lineup
        observation, mask, scores = next(self.allocator.rows)
        try:
            result = step_single.call(
                engine.tables, lineup.policies, lineup.rows, engine.games,
                operator.index(action), self.option_bits, observation, mask, scores,
            )  # fmt: skip
        except TypeError, OverflowError:
            if not isinstance(action, Move):
                raise self.action_validator.create_error(kernels.OUT_OF_RANGE, action, engine) from None
            return self.step(self.state.action_of(action, self.actions))
        info = self._info.copy()
        info["action_mask"], info["scores"] = mask, scores
        if result is None and self.render_mode is None:
            return observation, 0.0, False, False, info
        if result and result[0] == kernels.WAITING:
            result = self._resume_game(observation, mask, scores)
        status_code, reward, terminated, truncated, info["illegal_action"] = result or DEFAULT_STEP_RESULT
        if status_code:
            raise self.action_validator.create_error(status_code, action, engine)
        if info["illegal_action"]:
            self.action_validator.warn_once()
        if self.render_mode == "human":
            self.render()
        return observation, reward, terminated, truncated, info

    def _resume_game(self, *outputs: Array) -> StepResult:
        self.engine.advance(self.engine.all_indices)
        result: StepResult = kernels.finalize_single.call(
            self.engine.tables, self.engine.games, self.option_bits, *outputs
        )
        return result

    @property
    def state(self) -> State:
        """The current state."""
        self._check_has_reset()
        return self.engine.get_state()

    def action_masks(self) -> Array:
        """Return the legal actions as MaskablePPO expects them: bool, of shape (action count,)."""
        return self._compute_action_masks().ravel()

    def feed_dice(self, rolls: Iterable[Iterable[int]]) -> None:
        """Script the next rolls, the opponents' included. `reset` discards unused ones.

        Args:
            rolls: The faces of each roll, which must have the size that the game needs at that point.
        """
        self.engine.set_scripted_rolls(0, rolls)

    def fork(self, seed: int | None = None) -> Self:
        """Copy the environment for search. Unlike a deep copy, a fork does not reveal the future rolls.

        Args:
            seed: The seed of the fork's rolls. The default is drawn from `np_random`.

        Returns:
            An independent environment in the same state.
        """
        clone = self._create_fork([int(self.np_random.integers(2**63)) if seed is None else derive_key(seed)])
        clone._set_derived_generator(np.random.default_rng(clone.engine.games["policy_key"].item()))
        clone.allocator = copy.copy(self.allocator)
        return clone

    def render(self) -> Any:
        """Return text for `"ansi"` or a uint8 RGB image for `"rgb_array"`; print the text for `"human"`."""
        return render_state(self.state, self.render_mode, self._info["seat"])


class FarkleEnv(BaseSingleEnv):
    """One seat of a game against 1 to 7 opponents, who move inside `reset` and `step`.

    `Farkle-v0` has the defaults below. `Farkle-v1` has `actions="compact"`, `illegal_action="nearest"`,
    `reward="shaped"` and `observation_bounds="tight"`.

    ## Action space

    - `actions="keeps"` is `Discrete(128)`. Bit i keeps die i of the sorted roll, and adding 64 banks.
    - `actions="compact"` is `Discrete(7)`. Action 0 keeps the highest-scoring dice and banks, and action k keeps the
      best k dice and rolls.

    ## Observation space

    A float32 `Box` of shape (23 + 2 * players,), whose entries `farkle_env.observation_names` describes.

    ## Rewards

    The last step pays `(n * win_share - 1) / (n - 1)` in a game of n players: +1, 0 or -1 for two. Other steps pay 0.

    `reward="shaped"` adds the change of a potential to each step. The potential is 0 at an episode's first state and
    at the end of the game, so the undiscounted return is unchanged.

    ## Episode end

    The episode terminates with the game. It is truncated, with a return of 0, if no player has reached the target
    after `rules.round_limit` rounds. A game that ends before the agent's first decision has one step, with action 0.

    ## Info

    | Key | Value |
    |---|---|
    | `action_mask` | int8, of shape (action count,): 1 for each legal action |
    | `scores` | int32, of shape (players,): the banked points by seat |
    | `seat` | the agent's seat |
    | `illegal_action` | whether the step's action was illegal |
    | `opponent` | only with a `Pool`: the name of the episode's member, or a tuple of names for several pools |

    Args:
        rules: A preset name, a YAML path, a dict of fields, or `Rules`.
        opponents: Names, agents or pools, in the order of play after the agent. A single one needs no list.
        seat: The agent's index in the order of play, or None to sample it for each game.
        **options: The keyword arguments below.

    Keyword Args:
        actions (str): The action encoding: `"keeps"` (the default) or `"compact"`.
        illegal_action (str): `"farkle"` (the default) ends the turn as a farkle, and warns once. `"raise"` raises
            `IllegalMoveError`, and leaves the game unchanged. `"nearest"` plays the nearest legal action.
        reward (str): `"sparse"` (the default) or `"shaped"`.
        observation_bounds (str): `"wide"` (the default) bounds points by 2e7. `"tight"` derives the bounds from the
            rules, and clips the observation to them.
        start_states (str | Sequence[State]): The start of every episode: `"opening"` (the default), `"random"`
            (mostly endgames), or a list of states to sample uniformly. Unless `seat` is fixed, the agent is the
            current player of a sampled state.
        render_mode (str | None): `"ansi"`, `"human"`, `"rgb_array"` or None (the default).

    Raises:
        FarkleError: If an argument is invalid, or an opponent cannot play this game.
    """

    def __init__(
        self,
        rules: RulesLike = "lite",
        opponents: Sequence[Any] = DEFAULT_OPPONENTS,
        seat: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(Engine(rules, build_agent_specs(opponents), seat=seat), **options)


class FarkleSoloEnv(BaseSingleEnv):
    """`FarkleSolo-v0`: one player maximizes the score. The actions and the info are those of `FarkleEnv`.

    ## Observation space

    A float32 `Box` of shape (23,), whose entries `farkle_env.observation_names(1)` describes.

    ## Rewards

    Each step pays the change of the score, divided by 1,000.

    ## Episode end

    The episode terminates after `rules.solo_rounds` rounds.

    Args:
        rules: A preset name, a YAML path, a dict of fields, or `Rules`.
        **options: The keyword arguments of `FarkleEnv`, except `reward="shaped"`.
    """

    def __init__(self, rules: RulesLike = "lite", **options: Any) -> None:
        super().__init__(Engine(rules, [None]), **options)
