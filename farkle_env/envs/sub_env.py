"""Per-game access to a native vector environment."""

from collections.abc import Iterable
from typing import Any

from farkle_env._numba import Array
from farkle_env._utils import FarkleError
from farkle_env.core.state import State
from farkle_env.envs.base import UNKNOWN_SEED
from farkle_env.envs.validation import RENDER_METADATA
from farkle_env.render import render_state

_CONSTRUCTOR_ARGUMENTS = (
    "rules",
    "players",
    "opponents",
    "seat",
    "actions",
    "illegal_action",
    "reward",
    "observation_bounds",
    "start_states",
    "render_mode",
)
SHARED_ATTRIBUTES = {
    **{name: name for name in (*_CONSTRUCTOR_ARGUMENTS, "spec", "engine", "action_validator", "option_bits")},
    "observation_space": "single_observation_space",
    "action_space": "single_action_space",
}
"""Maps each attribute that all games share to its name on the vector environment."""


class SubEnv:
    """A view of one game of a vector environment, with the attributes of a single environment.

    It cannot be reset, stepped or forked separately. New attributes are stored on the view. Assigning `np_random`
    reseeds the game, and assigning any other attribute of the environment raises `FarkleError`.

    Args:
        vector_env: The `BaseVectorEnv` that holds the game.
        index: The index of the game.
    """

    metadata = RENDER_METADATA

    def __init__(self, vector_env: Any, index: int) -> None:
        vars(self).update(_vector_env=vector_env, _index=index)

    def __getattr__(self, name: str) -> Any:
        if name not in SHARED_ATTRIBUTES:
            raise AttributeError(f"a sub-environment of a native vector environment has no attribute {name!r}.")
        return getattr(self._vector_env, SHARED_ATTRIBUTES[name])

    def __setattr__(self, name: str, value: Any) -> None:
        vector_env = self._vector_env
        if name == "np_random":
            seeds = list(vector_env._get_game_seeds())
            vector_env.engine.reseed(slice(self._index, self._index + 1), value)
            seeds[self._index] = UNKNOWN_SEED
            vector_env._game_seeds = seeds
        elif hasattr(SubEnv, name) or name in dir(vector_env):
            raise FarkleError(f"{name} is read-only in a sub-environment. Create a new environment to change it.")
        else:
            super().__setattr__(name, value)

    @property
    def np_random_seed(self) -> int:
        """The seed that reproduces this game in a single environment, or -1 if there is none."""
        return int(self._vector_env._get_game_seeds()[self._index])

    @property
    def state(self) -> State:
        """The current state."""
        self._vector_env._check_has_reset()
        state: State = self.engine.get_state(self._index)
        return state

    def action_masks(self) -> Array:
        """Return the legal actions, as booleans of shape (action count,)."""
        return self.state.action_mask(self.actions).astype(bool)

    def feed_dice(self, rolls: Iterable[Iterable[int]]) -> None:
        """Script the next rolls of this game, the opponents' included, until the episode ends."""
        self.engine.set_scripted_rolls(self._index, rolls)

    def render(self) -> Any:
        """Return this game's frame in the vector environment's `render_mode`."""
        return render_state(self.state, self.render_mode, self.engine.games["seat"].item(self._index))

    def get_wrapper_attr(self, name: str) -> Any:
        """Return the attribute `name`, as `gymnasium.Env.get_wrapper_attr` does."""
        return getattr(self, name)
