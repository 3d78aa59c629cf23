"""MaskablePPO with the afterstate policy, built from a config or from a saved model."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv

from farkle_agents.models.conditions import ANY_RULES_PREFIX
from farkle_agents.models.model_file import Model, ModelHeader, Weights, is_zip_file, read_model
from farkle_agents.training.algorithm import AfterstatePPO, TrainingBuffer, TrainingPolicy
from farkle_agents.training.buffer import MoveBuffer
from farkle_agents.training.config import TrainConfig
from farkle_agents.training.device import select_device
from farkle_agents.training.env_validation import get_env_conditions, validate_env
from farkle_agents.training.policy import MovePolicy
from farkle_agents.training.run_directory import RunDirectory
from farkle_agents.training.self_play_env import SelfPlayVecEnv
from farkle_agents.training.vec_env import FarkleVecEnv
from farkle_env import AllSeatsEnv, FarkleError, Positions
from farkle_env._numba import Array
from farkle_env._utils import expand_user_path, print_notice
from farkle_env.core import compute_potentials
from farkle_env.engine import Engine
from farkle_env.envs import SHAPE_REWARD, BaseVectorEnv

FINE_TUNING_LEARNING_RATE = 1e-4


class FineTuningPPO(MaskablePPO):
    """MaskablePPO for a user's environment, which may have other rules, wrappers or a restricted action mask."""

    policy: MovePolicy

    def _setup_model(self) -> None:
        super()._setup_model()
        if self.env is not None:
            validate_env(self.env, self.policy.conditions)

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """Replace the environment, or raise `FarkleError` if it does not match the policy."""
        vec_env = self._wrap_env(env, self.verbose)
        validate_env(vec_env, self.policy.conditions)
        super().set_env(vec_env, force_reset)

    def collect_rollouts(
        self, env: VecEnv, callback: Any, rollout_buffer: Any, n_rollout_steps: int, use_masking: bool = True
    ) -> bool:
        """Collect a rollout, and recompute its returns for the environment's reward shaping and action mask."""
        if not super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps, use_masking):
            return False
        # A RewardWrapper hides the attribute `reward`, but not `option_bits`.
        if (is_shaped := np.array(env.get_attr("option_bits")) & SHAPE_REWARD > 0).any():
            rollout_buffer.rewards -= is_shaped * self._compute_shaping_terms(rollout_buffer)
        # The base class bootstraps without the mask, but a state value is a mean over the unmasked actions.
        observations = torch.as_tensor(self._last_obs, device=self.device)
        with torch.no_grad():
            values = self.policy.predict_values(observations, get_action_masks(env) if use_masking else None)
        rollout_buffer.compute_returns_and_advantage(values, np.asarray(self._last_episode_starts))
        return True

    def _compute_shaping_terms(self, buffer: MoveBuffer) -> Array:
        """Return the potential differences, which bias GAE under a critic that estimates the unshaped return."""
        observations = np.vstack([*buffer.observations, np.asarray(self._last_obs)])
        positions = Positions.from_observations(observations, self.policy.rules, self.policy.players)
        potentials = compute_potentials(positions)[np.arange(len(positions)), positions.games["player"]]
        episode_starts = np.vstack([buffer.episode_starts, np.asarray(self._last_episode_starts)])
        return np.diff(np.where(episode_starts, 0, potentials.reshape(episode_starts.shape)), axis=0)


def make_env(config: TrainConfig, opponents: Sequence[Any]) -> VecEnv:
    """Create `config.games` parallel environments, with an agent or a pool for each opponent seat."""
    options: dict[str, Any] = {
        "actions": config.actions,
        "illegal_action": "raise",
        "start_states": config.start_states,
    }
    if config.plays_both_seats:
        return SelfPlayVecEnv(AllSeatsEnv(config.games, config.players, config.rules, **options))
    engine = Engine(config.rules, [None, *opponents], config.games)
    return FarkleVecEnv(BaseVectorEnv(engine, autoreset_mode="same_step", **options))


def make_ppo(config: TrainConfig, env: VecEnv) -> AfterstatePPO:
    """Create the algorithm of a training run."""
    settings = _get_ppo_settings(config)
    settings["policy_kwargs"] |= {"control_variate": config.control_variate, "uses_muon": config.uses_muon}
    return AfterstatePPO(TrainingPolicy, env, rollout_buffer_class=TrainingBuffer, **settings)


def _get_ppo_settings(config: TrainConfig) -> dict[str, Any]:
    return {
        "learning_rate": config.learning_rate,
        "n_steps": config.rollout_steps,
        "batch_size": config.batch_size,
        "n_epochs": config.epochs,
        "gamma": config.gamma,
        "gae_lambda": config.gae_lambda,
        "clip_range": config.clip_range,
        "ent_coef": config.entropy,
        "vf_coef": config.value_weight,
        "max_grad_norm": config.max_grad_norm,
        "policy_kwargs": {
            "rules": config.rules.to_spec(),
            "players": config.players,
            "layers": list(config.layers),
            "activation": config.activation,
            "smooth_critic": config.smooth_critic,
        },
        "device": select_device(config),
    }


def model_of(ppo: MaskablePPO) -> Model:
    """Copy the current weights into a model, which plays without torch.

    Args:
        ppo: An algorithm from `load_ppo`.

    Returns:
        The model. Its `save(path)` writes a model file.

    Raises:
        FarkleError: If `ppo` has another policy than `MovePolicy`, or an environment that does not match the policy.
    """
    policy = ppo.policy
    if not isinstance(policy, MovePolicy):
        raise FarkleError("ppo must come from load_ppo. Save any other model as a .zip, and load that file by name.")
    if ppo.env is not None:  # MaskablePPO.load(path, env) compares only the spaces
        validate_env(ppo.env, policy.conditions)
    header = {
        "rules": policy.rules,
        "players": policy.players,
        "actions": policy.encoding,
        "steps": ppo.num_timesteps,
        "activation": policy.activation,
        "smooth_critic": policy.smooth_critic,
    }
    weights = {name: array for name, array in get_weights(ppo).items() if name.startswith(("actor.", "critic."))}
    return Model(ModelHeader.parse(header, "model"), weights)


def get_weights(ppo: MaskablePPO) -> Weights:
    """Return a copy of all of the policy's parameters."""
    return {name: tensor.cpu().numpy().copy() for name, tensor in ppo.policy.state_dict().items()}


def set_weights(ppo: MaskablePPO, weights: Weights) -> None:
    """Copy `weights` into the policy's parameters of the same names."""
    ppo.policy.load_state_dict(ppo.policy.state_dict() | {name: torch.tensor(array) for name, array in weights.items()})


def load_ppo(path: str | os.PathLike[str], env: Any = None, **overrides: Any) -> MaskablePPO:
    """Load a model as a MaskablePPO, to fine-tune it.

    Args:
        path: A model file or a run directory. With the prefix `any-rules:`, `env` may have other rules than the
            model, and the fine-tuned model has the rules of `env`.
        env: A Farkle environment with the model's rules and player count, and untransformed observations. The
            fine-tuned model has its action encoding. Default: parallel environments against `max-score`.
        **overrides: Keyword arguments for MaskablePPO's constructor.

    Returns:
        The algorithm, with the model's weights.

    Raises:
        FarkleError: If the model cannot be read, or `env` does not match it.
    """
    name = os.fspath(path)
    file = expand_user_path(name.removeprefix(ANY_RULES_PREFIX))
    if is_zip_file(file):
        raise FarkleError(f"{file} is a zip, but load_ppo takes a model file or a run. Use MaskablePPO.load.")
    model, run = read_model(file), RunDirectory(file)
    rules, players, actions = model.header.rules, model.header.players, str(model.header.actions)
    if env is not None:
        env = MaskablePPO._wrap_env(maybe_make_env(env, verbose=0))
        rules, players, actions = get_env_conditions(env)
        model.conditions.validate(name, rules, players, any_rules=name.startswith(ANY_RULES_PREFIX))
        if actions != model.header.actions:  # the networks evaluate afterstates, so they apply to either encoding
            print_notice(f"{name} has actions={model.header.actions!r}; fine-tuning it with actions={actions!r}.")
    config = (run.read_config() if run.config_path.is_file() else TrainConfig()).apply_overrides(
        {
            "rules": rules,
            "actions": actions,
            "opponents": ["max-score"] * (players - 1),
            "layers": model.get_hidden_sizes("actor"),
            "activation": model.header.activation,
            "smooth_critic": model.header.smooth_critic,
            "device": "cpu",  # the run's GPU need not exist here, and `overrides` can select one
            "learning_rate": FINE_TUNING_LEARNING_RATE,  # the run's initial rate would degrade the trained policy
            "entropy": 0,
            "start_states": "opening",
        }
    )
    env = make_env(config, config.opponents) if env is None else env
    ppo = FineTuningPPO(
        MovePolicy, env, **{"rollout_buffer_class": MoveBuffer, **_get_ppo_settings(config), **overrides}
    )
    set_weights(ppo, model.weights)
    return ppo
