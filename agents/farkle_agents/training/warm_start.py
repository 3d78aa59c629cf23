"""The model that a run's weights are initialized from."""

from pathlib import Path

from farkle_agents.models.conditions import ANY_RULES_PREFIX
from farkle_agents.models.model_file import Model, is_zip_file, read_model
from farkle_agents.players.shipped import get_pretrained_path
from farkle_agents.training.config import TrainConfig
from farkle_env import FarkleError
from farkle_env._utils import expand_user_path
from farkle_env.agents import AgentSpec


def _resolve_model_path(name: str, players: int) -> Path:
    spec = AgentSpec.parse(name)
    if (spec.kind, spec.target, spec.argument) == ("registered", "ppo", None):
        spec.validate()
        return get_pretrained_path(players)
    if spec.kind != "model" or is_zip_file(path := expand_user_path(name)):
        raise FarkleError(f"warm_start must be ppo, or a model file or run from `farkle train`, not {name!r}.")
    return path


def read_warm_start(config: TrainConfig, copy_path: Path | None = None) -> Model | None:
    """Return the model that `config.warm_start` names, if any. A stored copy at `copy_path` takes precedence.

    Raises:
        FarkleError: If the model is unreadable, or its rules, player count or architecture differ from `config`.
    """
    if (name := config.warm_start) is None:
        return None
    if copy_path and copy_path.exists():
        model = read_model(copy_path)
    else:
        model = read_model(_resolve_model_path(name.removeprefix(ANY_RULES_PREFIX), config.players))
    label = f"warm_start {name}"
    # The networks evaluate afterstates, so they apply to either action encoding.
    model.conditions.validate(label, config.rules, config.players, any_rules=name.startswith(ANY_RULES_PREFIX))
    for key, actual, expected in [
        ("layers", model.get_hidden_sizes("actor"), list(config.layers)),
        ("layers", model.get_hidden_sizes("critic"), list(config.layers)),
        ("activation", model.header.activation, config.activation),
        ("smooth_critic", model.header.smooth_critic, config.smooth_critic),
    ]:
        if actual != expected:
            raise FarkleError(f"{label} has {key}={actual}, but the config has {expected}. Set {key} to {actual}.")
    return model
