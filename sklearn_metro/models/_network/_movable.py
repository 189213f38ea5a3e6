"""Show a batch to a loss that moves its rows, as an adversary does."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._tensors import to_tensor
from ...losses._adversarial import Inputs
from ._forward import Reader


class MovableRows:
    """Undoes a reader's scaling, since a ball is in the units and the shape of X."""

    def __init__(
        self, reader: Reader, row_shape: tuple[int, ...], device: torch.device
    ) -> None:
        self._row_shape, self._scaling = row_shape, None
        if reader.scaling is not None:
            self._scaling = to_tensor(np.stack(reader.scaling), reader.dtype, device)

    def __call__(
        self, batch: Tensor, module: nn.Module, scores: Callable[[Any], Tensor]
    ) -> Inputs:
        """Return the inputs of a batch; ``scores`` reads what the module returns."""
        if self._scaling is None:
            return Inputs(batch, lambda change: scores(module(batch + change)), module)
        batch, (center, factor) = batch.to_dense(), self._scaling

        def scores_after(change: Tensor) -> Tensor:
            # Scaled apart, a small change is not rounded away beside a large mean.
            return scores(module(batch.addcmul(change.flatten(1), factor)))

        X = center + torch.where(factor > 0, batch / factor, 0)
        return Inputs(X.reshape(-1, *self._row_shape), scores_after, module)
