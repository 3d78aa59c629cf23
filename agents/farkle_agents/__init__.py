"""Agents for Farkle: baselines, PPO training, sweeps, evaluation and tournaments."""

import importlib
from typing import TYPE_CHECKING, Any

from farkle_agents.players import load
from farkle_env import Pool, as_agent

if TYPE_CHECKING:
    from farkle_agents.evaluation.evaluator import evaluate
    from farkle_agents.players.text import TextAgent
    from farkle_agents.sweeps.coordinator import sweep
    from farkle_agents.tournaments.round_robin import tournament
    from farkle_agents.training.launcher import train

__all__ = ["Pool", "TextAgent", "as_agent", "evaluate", "load", "sweep", "tournament", "train"]

# Every environment imports this package for its opponent, so these names are imported on first access.
_LAZY_MODULES = {
    "TextAgent": "players.text",
    "evaluate": "evaluation.evaluator",
    "sweep": "sweeps.coordinator",
    "tournament": "tournaments.round_robin",
    "train": "training.launcher",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
