"""Farkle for reinforcement learning: the game, its environments and its solver."""

import warnings
from typing import Any

from farkle_env._startup import pause_garbage_collection

with pause_garbage_collection():
    import gymnasium

    from farkle_env._utils import AgentError, FarkleError, IllegalMoveError, create_missing_extra_error
    from farkle_env.agents.pool import Pool
    from farkle_env.agents.protocol import Agent, BatchAgent, as_agent
    from farkle_env.core.observation import observation_names
    from farkle_env.core.positions import Positions
    from farkle_env.core.rules import PRESETS, Rules, load_rules
    from farkle_env.core.scoring import score
    from farkle_env.core.state import FARKLE_MOVE, Move, State
    from farkle_env.envs.all_seats import AllSeatsEnv
    from farkle_env.envs.validation import V1_OPTIONS

__all__ = [
    "FARKLE_MOVE",
    "PRESETS",
    "Agent",
    "AgentError",
    "AllSeatsEnv",
    "BatchAgent",
    "FarkleError",
    "IllegalMoveError",
    "Move",
    "Pool",
    "Positions",
    "Rules",
    "State",
    "aec_env",
    "as_agent",
    "load_rules",
    "observation_names",
    "score",
]


def aec_env(players: int = 2, **options: Any) -> Any:
    """Create a PettingZoo environment.

    Args:
        players: The number of players, from 2 to 8.
        **options: The other arguments of `farkle_env.envs.aec.FarkleAECEnv`.

    Returns:
        A `FarkleAECEnv`.

    Raises:
        FarkleError: If the `pettingzoo` extra is not installed, or an argument is invalid.
    """
    try:
        from farkle_env.envs.aec import FarkleAECEnv
    except ModuleNotFoundError as error:
        raise create_missing_extra_error("aec_env", "pettingzoo") from error
    return FarkleAECEnv(players, **options)


for _name, _version, _kwargs in (("Farkle", 0, {}), ("Farkle", 1, V1_OPTIONS), ("FarkleSolo", 0, {})):
    gymnasium.register(
        f"{_name}-v{_version}",
        entry_point=f"farkle_env.envs.single:{_name}Env",
        vector_entry_point=f"farkle_env.envs.vector:{_name}VectorEnv",
        kwargs=_kwargs,
    )
# Gymnasium deprecates every version but the highest. Farkle-v0 is a supported task with other defaults.
warnings.filterwarnings("ignore", ".*The environment Farkle-v0 is out of date", DeprecationWarning)
