"""A rollout buffer whose advantage estimates use afterstate values."""

from typing import Any

import numpy as np
from gymnasium import spaces
from sb3_contrib.common.maskable.buffers import MaskableRolloutBuffer, MaskableRolloutBufferSamples
from stable_baselines3.common.buffers import RolloutBuffer
from torch import Tensor

from farkle_env._numba import Array


class MoveBuffer(MaskableRolloutBuffer):
    """GAE that treats an action and the following roll as two transitions, for `MovePolicy`.

    The first TD error, afterstate value minus state value, does not depend on the dice. The later ones, between
    consecutive afterstates, do, and `gae_lambda` damps them. The critic's targets are afterstate values.

    Stored Stable-Baselines3 zips pin the name and the module of this class.
    """

    def reset(self) -> None:
        """Allocate the arrays for the next rollout."""
        RolloutBuffer.reset(self)
        self.action_advantages = np.zeros((self.buffer_size, self.n_envs), np.float32)
        # Boolean, because the base class's 128 floats for each step would be most of the buffer.
        self.mask_dims = int(spaces.flatdim(self.action_space))
        self.action_masks = np.ones((self.buffer_size, self.n_envs, self.mask_dims), np.bool_)

    def add(self, *arguments: Any, action_masks: Array | None = None, **keywords: Any) -> None:
        """Store one step. Its values have shape (n_envs, 2): the afterstate value and the state value."""
        *transition, values, log_probs = arguments
        afterstate_values, state_values = values.unbind(dim=1)
        self.action_advantages[self.pos] = (afterstate_values - state_values).cpu().numpy()
        super().add(*transition, afterstate_values, log_probs, action_masks=action_masks, **keywords)

    def compute_returns_and_advantage(self, last_values: Tensor, dones: Array) -> None:
        """Compute GAE over the afterstates, and prepend each action's own advantage."""
        super().compute_returns_and_advantage(last_values, dones)
        self.advantages = self.action_advantages + self.gae_lambda * self.advantages

    def _get_samples(self, batch_inds: Array, env: Any = None) -> MaskableRolloutBufferSamples:  # type: ignore[override]
        # `take` is several times faster than the base class's indexing.
        scalars = (self.values, self.log_probs, self.advantages, self.returns)
        columns = (self.observations, self.actions, *(column.ravel() for column in scalars), self.action_masks)
        return MaskableRolloutBufferSamples(*(self.to_torch(column.take(batch_inds, 0), False) for column in columns))
