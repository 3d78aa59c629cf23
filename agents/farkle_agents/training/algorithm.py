"""The algorithm of `farkle train`: MaskablePPO with a learned control variate, on one seat or on both."""

from typing import Any, NamedTuple

import numpy as np
import torch
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.buffers import MaskableRolloutBufferSamples
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn

from farkle_agents.training.buffer import MoveBuffer
from farkle_agents.training.control_variate import CONTROL_COUNT, compute_controls
from farkle_agents.training.muon import Muon
from farkle_agents.training.policy import MovePolicy
from farkle_agents.training.self_play_env import SelfPlayVecEnv
from farkle_env import Positions
from farkle_env._numba import Array


class _Transitions(NamedTuple):
    """What a minibatch passes to `evaluate_actions` in place of the observations."""

    observations: Tensor
    controls: Tensor


class TrainingPolicy(MovePolicy):
    """A `MovePolicy` whose critic may also output the coefficients of the controls. Model files omit that layer.

    Args:
        *arguments: The positional arguments of `MovePolicy`.
        control_variate: Whether to add that layer.
        uses_muon: Whether the optimizer is `Muon` instead of Adam.
        **options: The keyword arguments of `MovePolicy`.
    """

    def __init__(self, *arguments: Any, control_variate: bool, uses_muon: bool, **options: Any) -> None:
        self.has_control_variate, self._uses_muon = control_variate, uses_muon
        super().__init__(*arguments, **options)

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        options: dict[str, Any] = {name: self.optimizer.defaults[name] for name in ("lr", "eps", "fused")}
        if self.has_control_variate:
            self.control_head = nn.Linear(self.layers[-1], CONTROL_COUNT)
            for parameter in self.control_head.parameters():
                nn.init.zeros_(parameter)
            self.optimizer.add_param_group({"params": self.control_head.parameters()})
        if self._uses_muon:
            self.optimizer = Muon(self.parameters(), [self.actor, self.critic], **options)

    def _compute_critic_outputs(self, features: Tensor) -> Tensor:
        if not self.has_control_variate:
            return super()._compute_critic_outputs(features)
        *hidden_layers, value_head = self.critic
        for layer in hidden_layers:
            features = layer(features)
        return torch.cat([self._bound_values(value_head(features)), self.control_head(features)], dim=1)

    def evaluate_actions(
        self, obs: Any, actions: Tensor, action_masks: Any = None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Like the base class, but predict each return as the afterstate value plus the weighted controls."""
        outputs, log_probs, entropy = super().evaluate_actions(obs.observations, actions)
        return outputs[:, 0] + (outputs[:, 1:] * obs.controls).sum(dim=1), log_probs, entropy


class TrainingBuffer(MoveBuffer):
    """A `MoveBuffer` whose targets also depend on the observation after the rollout, so `finalize` computes them."""

    def reset(self) -> None:
        """Allocate the arrays for the next rollout."""
        super().reset()
        self._coefficients: list[Array] = []

    def add(self, *arguments: Any, action_masks: Array | None = None, **keywords: Any) -> None:
        """Store one step. The columns of its values after the first two are the coefficients of the controls."""
        *transition, values, log_probs = arguments
        self._coefficients.append(values[:, 2:].cpu().numpy())
        super().add(*transition, values[:, :2], log_probs, action_masks=action_masks, **keywords)

    def compute_returns_and_advantage(self, last_values: Tensor, dones: Array) -> None:
        """Store the arguments for `finalize`."""
        self._last_values, self._last_dones = last_values.cpu().flatten(), dones

    def finalize(self, last_observations: Array, policy: TrainingPolicy, plays_both_seats: bool) -> None:
        """Compute the returns and the advantages, each from the perspective of the player who acted."""
        shape, observations = self.rewards.shape, np.vstack([*self.observations, last_observations])
        positions = Positions.from_observations(observations, policy.rules, policy.players)
        # GAE runs from one perspective, which is that of the rewards.
        is_other_seat = positions.games["player"].reshape(-1, self.n_envs) * plays_both_seats > 0
        all_signs = np.where(is_other_seat, np.float32(-1), np.float32(1))
        signs, episode_ends = all_signs[:-1], np.vstack([self.episode_starts[1:] > 0, self._last_dones])
        self.values *= signs
        self.action_advantages *= signs
        self._controls, noise = np.zeros((*shape, 0), np.float32), np.zeros(shape, np.float32)
        if policy.has_control_variate:
            actions = self.actions.astype(np.int64).ravel()
            controls = compute_controls(positions, actions, policy.encoding, episode_ends.ravel())
            self._controls = controls.reshape(*shape, CONTROL_COUNT)
            noise = np.einsum("sgc,sgc->sg", np.array(self._coefficients), self._controls)
            self.rewards -= signs * noise
            # The next action's advantage has zero mean too, as in Expected SARSA.
            self.rewards[:-1] -= self.gamma * ~episode_ends[:-1] * self.action_advantages[1:]
        super().compute_returns_and_advantage(self._last_values * torch.from_numpy(all_signs[-1]), self._last_dones)
        self.values *= signs
        self.advantages *= signs
        self.returns = signs * self.returns + noise  # the critic fits the coefficients to the uncorrected return
        self._controls = self.swap_and_flatten(self._controls)

    def _get_samples(self, batch_inds: Array, env: Any = None) -> MaskableRolloutBufferSamples:  # type: ignore[override]
        samples = super()._get_samples(batch_inds)
        controls = self.to_torch(self._controls.take(batch_inds, 0), copy=False)
        return samples._replace(observations=_Transitions(samples.observations, controls))  # type: ignore[arg-type]


class AfterstatePPO(MaskablePPO):
    """MaskablePPO with `TrainingPolicy` and `TrainingBuffer`. The rollout loop and the loss are the library's."""

    policy: TrainingPolicy
    rollout_buffer: TrainingBuffer

    def train(self) -> None:
        """Compute the targets of the latest rollout, and update the policy."""
        self.rollout_buffer.finalize(np.asarray(self._last_obs), self.policy, isinstance(self.env, SelfPlayVecEnv))
        super().train()
