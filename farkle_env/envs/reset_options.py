"""The `state` and `dice` options of `reset`."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from farkle_env._numba import Array
from farkle_env._utils import FarkleError
from farkle_env.core.state import State
from farkle_env.engine import Engine


def start_games(engine: Engine, indices: Array, options: Mapping[str, Any], is_batched: bool = True) -> None:
    """Reset the games `indices`, and advance them to the external agent's first move.

    Each option is one value for all games or, if `is_batched`, a list with a value or None for each game.
    """
    states, dice = (_broadcast(name, options.get(name), len(engine.games), is_batched) for name in ("state", "dice"))
    states = [None if state is None else engine.validate_state(state) for state in states]
    engine.clear_scripted_rolls(indices)
    for index in indices.tolist() if dice else ():
        engine.set_scripted_rolls(index, () if dice[index] is None else dice[index])
    if states:
        has_state = np.array([states[index] is not None for index in indices.tolist()], np.bool_)
        engine.reset_to_states(indices[has_state], [states[index] for index in indices[has_state].tolist()])
        engine.reset(indices[~has_state])
    else:
        engine.reset(indices)
    engine.advance(indices)


def _broadcast(name: str, value: Any, game_count: int, is_batched: bool) -> Sequence[Any]:
    match name, value:
        case _, None:
            return []
        case _ if not is_batched:
            return [value]
        case ("state", State()) | ("dice", [] | [[Integral(), *_], *_]):
            return [value] * game_count
        case _, [*values] if len(values) == game_count:
            return values
    raise FarkleError(f"the option {name!r} must be a list with an entry for each of the {game_count} games.")
