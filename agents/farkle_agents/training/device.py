"""Selecting the torch device of a training run."""

import itertools

import torch

from farkle_agents.models.afterstates import get_feature_count
from farkle_agents.training.config import TrainConfig
from farkle_env import FarkleError

CUDA_MIN_BATCH_COST = 50_000_000
"""The `batch_size` times the weight count of one network from which `auto` selects CUDA. It is not measured."""


def select_device(config: TrainConfig) -> str:
    """Return `cpu` or `cuda`, or raise `FarkleError` if the config requires a GPU and there is none."""
    if config.device == "auto":
        # Games and features are computed on the CPU, so a GPU gains only if a minibatch outweighs its transfers.
        sizes = (get_feature_count(config.players), *config.layers, 1)
        batch_cost = config.batch_size * sum(inputs * outputs for inputs, outputs in itertools.pairwise(sizes))
        return "cuda" if batch_cost >= CUDA_MIN_BATCH_COST and torch.cuda.is_available() else "cpu"
    if config.device == "cuda" and not torch.cuda.is_available():  # Stable-Baselines3 would silently use the CPU
        raise FarkleError(
            f"device is cuda, but torch {torch.__version__} finds no CUDA GPU. "
            "Set device=cpu or device=auto, or install a GPU driver and a CUDA build of torch."
        )
    return config.device
