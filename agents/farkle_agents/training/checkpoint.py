"""The state that a run resumes from, in one file that is replaced atomically."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from sb3_contrib import MaskablePPO

from farkle_agents.models.model_file import CorruptModelError, Weights, read_tensors, write_tensors
from farkle_agents.training.learner import set_weights
from farkle_env._numba import Array
from farkle_env._utils import Settings

CHECKPOINT_FORMAT = 2
"""Format 2 adds the weights of the control variate, and Muon's state."""
_ADAM_STATE_KEYS = ("step", "exp_avg", "exp_avg_sq")


class _Header(Settings):
    format: Literal[1, 2] = 2
    steps: int
    copies: int  # the number of snapshots
    curve: list[dict[str, int | float]]


@dataclass
class Checkpoint:
    """The training state. It has no RNG state: each checkpoint interval is seeded from the seed and the step count.

    Attributes:
        steps: The number of environment steps so far.
        weights: The policy's parameters.
        optimizer_state: The optimizer's state, as `get_optimizer_state` returns it.
        observations: The current observation of each environment.
        snapshots: The parameters of the self-play snapshots, oldest first.
        curve: The rows of the learning curve.
    """

    steps: int
    weights: Weights
    optimizer_state: Weights
    observations: Array
    snapshots: list[Weights]
    curve: list[dict[str, float]]

    def save(self, path: Path) -> None:
        """Write the checkpoint to `path` atomically."""
        groups = {"weights": self.weights, "optimiser": self.optimizer_state}
        groups |= {f"copy{index}": weights for index, weights in enumerate(self.snapshots)}
        tensors = {f"{group}/{name}": array for group, arrays in groups.items() for name, array in arrays.items()}
        header = _Header(steps=self.steps, copies=len(self.snapshots), curve=self.curve)
        write_tensors(path, {**tensors, "observations": self.observations}, dict(header))

    @classmethod
    def read(cls, path: Path) -> Checkpoint:
        """Read a checkpoint, or raise `FarkleError` if the file is corrupt or has a newer format."""
        tensors, fields = read_tensors(path, CHECKPOINT_FORMAT)
        header = _Header.parse(fields, str(path))
        groups: dict[str, Weights] = {}
        for key, array in tensors.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = array
        try:
            snapshots = [groups[f"copy{index}"] for index in range(header.copies)]
            observations = tensors["observations"]
            return cls(header.steps, groups["weights"], groups["optimiser"], observations, snapshots, header.curve)
        except KeyError as error:
            raise CorruptModelError.from_cause(path, f"{error} is missing") from None

    def restore(self, ppo: MaskablePPO, path: Path) -> None:
        """Load the parameters, the optimizer state and the step count into `ppo`. Errors name the file `path`."""
        optimizer = ppo.policy.optimizer
        try:
            set_weights(ppo, {name: self.weights[name] for name in self.weights.keys() | ppo.policy.state_dict()})
            for name, parameter in ppo.policy.named_parameters():
                keys = optimizer.state.get(parameter) or _ADAM_STATE_KEYS  # Adam creates its state in the first step
                state = {
                    key: torch.tensor(self.optimizer_state[f"{name}/{key}"], device=parameter.device) for key in keys
                }
                if any(tensor.shape != parameter.shape for key, tensor in state.items() if key != "step"):
                    raise KeyError(name)
                optimizer.state[parameter] = state
        except KeyError, RuntimeError:
            raise CorruptModelError.from_cause(path, "its weights do not match the run's config") from None
        ppo.num_timesteps = self.steps


def get_optimizer_state(ppo: MaskablePPO) -> Weights:
    """Return a copy of the optimizer's state, keyed by `parameter name/state key`."""
    return {
        f"{name}/{key}": tensor.cpu().numpy().copy()
        for name, parameter in ppo.policy.named_parameters()
        for key, tensor in ppo.policy.optimizer.state[parameter].items()
    }
