"""Reading the rules, player count and action encoding of a Stable-Baselines3 environment."""

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from farkle_agents.models.conditions import PLAYERS_BY_OBSERVATION_SHAPE, TrainingConditions
from farkle_env import FarkleError, Rules
from farkle_env.core import ACTION_COUNTS


def get_env_conditions(env: VecEnv) -> tuple[Rules, int, str]:
    """Return the rules, the player count and the action encoding of an environment for `MovePolicy`.

    Observation transforms that cannot be recognized here fail the policy's check of each observation.

    Raises:
        FarkleError: If `env` is not a Farkle environment, mixes rules, or transforms observations or actions.
    """
    players = PLAYERS_BY_OBSERVATION_SHAPE.get(env.observation_space.shape)
    encodings = [name for name, count in ACTION_COUNTS.items() if env.action_space == gym.spaces.Discrete(count)]
    if players is None or not encodings or not env.has_attr("rules"):
        raise FarkleError(
            f"env must be a Farkle environment with its own spaces, got a {type(env.observation_space).__name__} "
            f"observation space of shape {env.observation_space.shape} and the action space {env.action_space}."
        )
    if (normalizer := unwrap_vec_normalize(env)) and normalizer.norm_obs:
        raise FarkleError("env has VecNormalize, but the model needs raw observations. Pass norm_obs=False.")
    if any(env.env_is_wrapped(gym.ActionWrapper)):
        raise FarkleError("env has an ActionWrapper, but the model's actions must reach the game unchanged. Remove it.")
    rules, *other_rules = dict.fromkeys(env.get_attr("rules"))
    if other_rules:
        raise FarkleError(f"env mixes the rules {rules} and {other_rules[0]}. Use one set of rules.")
    return rules, players, encodings[0]


def validate_env(env: VecEnv, conditions: TrainingConditions) -> None:
    """Check that `env` is an environment that a policy with these conditions can train in.

    Raises:
        FarkleError: If the rules, the player count or the action encoding differ, or as `get_env_conditions`.
    """
    rules, players, actions = get_env_conditions(env)
    conditions.validate("the model given to load_ppo", rules, players)
    if actions != conditions.actions:
        raise FarkleError(f"env has actions={actions!r}, but the policy has actions={conditions.actions!r}.")
