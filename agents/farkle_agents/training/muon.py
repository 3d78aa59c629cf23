"""The Muon optimizer (Jordan et al., 2024) for the hidden layers, combined with Adam for the other parameters."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.8
_LEARNING_RATE_FACTOR = 5
"""An orthogonal matrix has much smaller entries than one of Adam's updates."""
_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Move the nonzero singular values of a batch of matrices close to 1, and keep their singular vectors."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp_min(1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices


class Muon(torch.optim.Adam):
    """Updates the hidden weight matrices by their orthogonalized Nesterov momentum, and the rest by Adam.

    `torch.optim.Muon` takes only matrices, and computes in bfloat16, which most CPUs emulate slowly.

    Args:
        parameters: All parameters, including those of `networks`.
        networks: MLPs whose layers except the last are hidden layers.
        **options: Adam's arguments.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], networks: Sequence[nn.Sequential], **options: Any) -> None:
        super().__init__(parameters, **options)
        self._matrices_by_shape: dict[torch.Size, list[Tensor]] = {}
        for layer in (layer for network in networks for layer in network[:-1] if isinstance(layer, nn.Linear)):
            self._matrices_by_shape.setdefault(layer.weight.shape, []).append(layer.weight)
            self.state[layer.weight] = {"momentum": torch.zeros_like(layer.weight)}

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update all parameters from their gradients."""
        for matrices in self._matrices_by_shape.values():
            directions = []
            for matrix in matrices:
                gradient, matrix.grad = matrix.grad, None  # Adam skips a parameter without a gradient
                assert gradient is not None, "every hidden layer contributes to the loss"
                momentum = self.state[matrix]["momentum"].to(gradient.device).lerp(gradient, 1 - _MOMENTUM)
                self.state[matrix]["momentum"] = momentum
                directions.append(gradient.lerp(momentum, _MOMENTUM))
            for matrix, update in zip(matrices, orthogonalize(torch.stack(directions)), strict=True):
                matrix.sub_(update, alpha=_LEARNING_RATE_FACTOR * self.param_groups[0]["lr"])
        super().step()
