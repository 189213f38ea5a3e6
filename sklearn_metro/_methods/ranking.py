"""The objective and the accuracy of a scorer, on pairs whose winner comes first."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .._tensors import to_numpy, to_tensor
from ..losses import MarginLoss
from ..models._objectives import RowObjective


@dataclass(frozen=True)
class _ShiftedLoss:
    """A margin loss of each lead less its pair's margin."""

    loss: MarginLoss
    scale: float

    def __call__(self, leads: Tensor, margins: Tensor) -> Tensor:
        return self.scale * self.loss(leads[:, 0] - margins[:, 0])

    def _smoothed(self, width: float) -> "_ShiftedLoss":
        smooth = self.loss._smoothed(width)
        return self if smooth is self.loss else replace(self, loss=smooth)


def ranking_objective(
    loss: MarginLoss, margins: NDArray[np.float64], weight: NDArray[np.float64]
) -> RowObjective:
    """Return the shifted loss, scaled so that ties cost what they would without margins.

    A margin multiplies the exponential loss by ``exp(margin)`` and a polynomial hinge by
    ``(1 + margin) ** degree``, which would take the penalties out of their range.
    """
    ties = to_numpy(loss(to_tensor(-np.append(margins, 0))))
    scale = float(ties[-1] / np.average(ties[:-1], weights=weight))
    return RowObjective(_ShiftedLoss(loss, scale), margins[:, None], 1)


def pair_accuracy(leads: NDArray[Any], weight: NDArray[np.float64]) -> float:
    """Return the weighted share of the winners' leads that are above 0; a tie is half."""
    return float(np.average((1 + np.sign(leads)) / 2, weights=weight))
