"""A MaskablePPO policy that evaluates the afterstate of each legal action."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.distributions import MaskableDistribution
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.torch_layers import create_mlp
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn

from farkle_agents.models.afterstates import compute_afterstate_features, get_feature_count
from farkle_agents.models.conditions import (
    ENCODINGS_BY_ACTION_COUNT,
    TrainingConditions,
    decode_observations,
    restrict_masks,
)
from farkle_agents.models.model_file import ACTIVATION_CLASS_NAMES
from farkle_env import FarkleError, load_rules


class _Afterstates(NamedTuple):
    """An `AfterstateBatch` as tensors, with the log probability of each row's action."""

    features: Tensor
    state_indices: Tensor
    actions: Tensor
    log_probs: Tensor
    state_count: int

    def sum_by_state(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.state_count).index_add(0, self.state_indices, values)

    def reduce_by_state(self, values: Tensor, reduction: str) -> Tensor:
        result = values.new_empty(self.state_count)
        return result.scatter_reduce(0, self.state_indices, values, reduction, include_self=False)

    def expand_to_rows(self, state_values: Tensor) -> Tensor:
        return state_values.index_select(0, self.state_indices)

    def sample_rows(self, deterministic: bool) -> Tensor:
        """Select one row for each state, by the Gumbel-max trick."""
        keys = self.log_probs.detach()
        if not deterministic:
            keys = keys - torch.rand_like(keys).clamp_min(1e-12).log().neg().log()
        is_below_max = keys < self.expand_to_rows(self.reduce_by_state(keys, "amax"))
        rows = torch.arange(len(keys), device=keys.device).masked_fill(is_below_max, len(keys))
        return self.reduce_by_state(rows, "amin")


class MovePolicy(MaskableActorCriticPolicy):
    """An actor-critic policy over afterstates, which trains with `MoveBuffer`.

    The MLP `actor` maps an afterstate's features to its action's logit, and `critic` maps them to its value. A
    state's value is the policy's expectation of the afterstate values. Only legal actions are evaluated, so 128
    actions cost little more than 7. Legality follows from the observation, and a supplied mask restricts it further.

    Stored Stable-Baselines3 zips pin the name and the module of this class, and its last five arguments.

    Args:
        observation_space: The environment's observation space.
        action_space: The environment's action space, whose size selects the action encoding.
        lr_schedule: The learning rate as a function of the remaining progress.
        rules: The rules of the environment, as anything that `load_rules` accepts.
        players: The player count.
        layers: The hidden layer sizes of each MLP.
        activation: The activation of the hidden layers, as in `TrainConfig`.
        smooth_critic: Whether the critic uses SiLU instead, and with opponents a sigmoid over the range of the return.
    """

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        rules: Any = "lite",
        players: int = 2,
        layers: Sequence[int] = (64, 64),
        activation: str = "relu",
        smooth_critic: bool = False,
    ) -> None:
        self.rules, self.players, self.layers = load_rules(rules), players, list(layers)
        self.activation, self.smooth_critic = activation, smooth_critic
        self.encoding = ENCODINGS_BY_ACTION_COUNT[int(action_space.n)]
        self.conditions = TrainingConditions(self.rules, players, self.encoding)
        super().__init__(observation_space, action_space, lr_schedule)

    def _build(self, lr_schedule: Schedule) -> None:
        activation = getattr(nn, ACTIVATION_CLASS_NAMES[self.activation])
        if activation is nn.ReLU:
            activation = functools.partial(activation, inplace=True)
        self.actor, self.critic = (
            nn.Sequential(*create_mlp(get_feature_count(self.players), 1, self.layers, hidden_activation))
            for hidden_activation in (activation, nn.SiLU if self.smooth_critic else activation)
        )
        self.optimizer = torch.optim.Adam(self.parameters(), lr=lr_schedule(1), eps=1e-8, fused=True)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = ("observation_space", "action_space", "players", "layers", "activation", "smooth_critic")
        parameters = {name: getattr(self, name) for name in names}
        return {**parameters, "lr_schedule": self._dummy_schedule, "rules": self.rules.to_spec()}

    def _evaluate_actor(self, observations: Any, action_masks: Any) -> _Afterstates:
        positions = decode_observations(observations.detach().cpu().numpy(), self.rules, self.players)
        masks = positions.action_masks(self.encoding)
        if action_masks is not None:
            supplied_masks = action_masks.cpu().numpy() if isinstance(action_masks, Tensor) else action_masks
            masks = restrict_masks(masks, supplied_masks, self.encoding)
        arrays = compute_afterstate_features(positions, masks)
        features, state_indices, actions = (torch.from_numpy(array).to(observations.device) for array in arrays)
        logits = self.actor(features).squeeze(1)
        batch = _Afterstates(features, state_indices, actions, logits, len(positions))
        shifted = logits - batch.expand_to_rows(batch.reduce_by_state(logits.detach(), "amax"))
        return batch._replace(log_probs=shifted - batch.expand_to_rows(batch.sum_by_state(shifted.exp()).log()))

    def _compute_critic_outputs(self, features: Tensor) -> Tensor:
        """Return one row for each afterstate, whose first column is its value."""
        return self._bound_values(self.critic(features))

    def _bound_values(self, outputs: Tensor) -> Tensor:
        """Interpret the outputs of a smooth multiplayer critic as logits of the win share, and return the values."""
        if not self.smooth_critic or self.players == 1:
            return outputs
        return (self.players * torch.sigmoid(2 * outputs) - 1) / (self.players - 1)

    def _evaluate_critic(self, batch: _Afterstates) -> tuple[Tensor, Tensor]:
        """Return the critic's outputs for each afterstate, and the value of each state."""
        outputs = self._compute_critic_outputs(batch.features)
        return outputs, batch.sum_by_state(batch.log_probs.exp() * outputs[:, 0])

    def forward(
        self, obs: Tensor, deterministic: bool = False, action_masks: Any = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return actions, rows of (afterstate value, state value, other critic outputs), and log probabilities."""
        batch = self._evaluate_actor(obs, action_masks)
        rows = batch.sample_rows(deterministic)
        outputs, state_values = self._evaluate_critic(batch)
        outputs = outputs.index_select(0, rows)
        values = torch.cat([outputs[:, :1], state_values.unsqueeze(1), outputs[:, 1:]], dim=1)
        return batch.actions.index_select(0, rows), values, batch.log_probs.index_select(0, rows)

    def evaluate_actions(
        self, obs: Tensor, actions: Tensor, action_masks: Any = None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the afterstate values and the log probabilities of `actions`, and the policy's entropies."""
        batch = self._evaluate_actor(obs, action_masks)
        rows = (batch.actions == batch.expand_to_rows(actions)).nonzero().squeeze(1)
        if len(rows) != batch.state_count:
            raise FarkleError(f"{batch.state_count - len(rows)} of {batch.state_count} actions are illegal or masked.")
        entropy = -batch.sum_by_state(batch.log_probs.exp() * batch.log_probs)
        values = self._compute_critic_outputs(batch.features.index_select(0, rows))
        return values, batch.log_probs.index_select(0, rows), entropy

    def predict_values(self, obs: Any, action_masks: Any = None) -> Tensor:
        """Return the state values, of shape (batch, 1)."""
        return self._evaluate_critic(self._evaluate_actor(obs, action_masks))[1].unsqueeze(1)

    def get_distribution(self, obs: Any, action_masks: Any = None) -> MaskableDistribution:
        """Return the distribution over all actions, in which illegal and masked actions have probability 0."""
        batch = self._evaluate_actor(obs, action_masks)
        logits = batch.log_probs.new_full((batch.state_count, spaces.flatdim(self.action_space)), -1e8)
        logits = logits.index_put((batch.state_indices, batch.actions), batch.log_probs)
        distribution = self.action_dist.proba_distribution(logits)
        distribution.apply_masking(action_masks)
        return distribution
