"""The risk of a loss at one input, whose class probabilities are known."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..losses._multiclass import Known
from ._bound import SMALL_REGRETS

# Where there is no limit, the searches go this far.
_REACH = 1e6


class WorstCases(NamedTuple):
    """For some regrets, the input and the wrong scores of least surrogate regret."""

    regrets: Tensor
    surrogate_regrets: Tensor
    probabilities: Tensor
    scores: Tensor


class Risks(ABC):
    """A loss on scores within a limit. All tensors are float64, on the CPU."""

    def __init__(self, loss: Callable[..., Any], score_limit: float | None) -> None:
        self.loss, self.limit = loss, check_limit(score_limit)
        self.reach = _REACH if self.limit == math.inf else self.limit

    @abstractmethod
    def at(self, probabilities: Tensor, scores: Tensor) -> Tensor:
        """Return the risk of the scores; the leading axes broadcast."""

    @abstractmethod
    def least(self, probabilities: Tensor) -> Tensor:
        """Return the least risk for each row of probabilities."""

    @abstractmethod
    def closed_form(self, regrets: Tensor) -> Known | None:
        """Return the error transformation that the loss itself knows, if any."""

    @abstractmethod
    def worst_cases(self) -> WorstCases:
        """Search for the error transformation on a grid of regrets."""

    def _call(self, scores: Tensor, *y: Tensor) -> Tensor:
        with torch.no_grad():
            values = torch.as_tensor(self.loss(scores.clone(), *y))
        if values.shape != scores.shape[:1]:
            raise ValueError(
                f"loss must return one value for each row, of shape ({len(scores)},); got "
                f"{tuple(values.shape)}. With a torch loss, pass reduction='none'."
            )
        if values.dtype != torch.float64 and (values.double().frac().abs() > 0).any():
            raise ValueError(
                f"loss returns {values.dtype}, whose rounding hides small regrets. Keep "
                "the float64 of its input."
            )
        # A plainly written loss overflows far from 0, where no minimum lies.
        return values.double().masked_fill(~values.isfinite(), math.inf)

    def _probe(self, losses: Callable[[Tensor], Tensor], scores: Tensor) -> Tensor:
        """Try the loss on ordinary scores, and note its size."""
        try:
            values = losses(scores * min(self.limit, 1))
        except TypeError as error:
            raise TypeError(
                f"Calling loss failed: {error}. A loss of one score for each row is "
                "loss(margins); with a score for each class, or n_classes, it is "
                "loss(scores, y). Both take torch tensors."
            ) from error
        if not values.isfinite().all():
            raise ValueError("loss is NaN or infinite for scores between -1 and 1.")
        self.size = float(values.abs().max())
        return values

    def _check_minimum(self, least: Tensor) -> Tensor:
        if self.limit == math.inf and (least < -1e3 * self.size).any():
            raise ValueError(
                "loss falls without end as the scores grow, so it has no least risk. "
                "Pass a score_limit."
            )
        return least

    def _excess(self, risk: Tensor, least: Tensor) -> Tensor:
        """Return the difference, or 0 where it is within rounding error."""
        excess = risk - least
        return excess.masked_fill(excess < 1e-14 * least.abs(), 0)


def check_limit(score_limit: float | None) -> float:
    """Return the limit on the scores' size, which is infinite for None."""
    if score_limit is None:
        return math.inf
    if not (isinstance(score_limit, Real) and score_limit > 0):
        raise ValueError(
            f"score_limit must be None or a number above 0; got {score_limit!r}."
        )
    return float(score_limit)


def weighted(probabilities: Tensor, losses: Tensor) -> Tensor:
    """Return the product, which is 0 for a class that cannot occur whatever its loss."""
    return (probabilities * losses).nan_to_num(0, math.inf)


def regret_grid(n_steps: int) -> Tensor:
    """Return regrets from 0 to 1, closest at the ends, where ``T`` bends most."""
    angles = torch.linspace(0, math.pi, n_steps + 1, dtype=torch.float64)
    small = torch.logspace(math.log10(SMALL_REGRETS[0]), -1, 13, dtype=torch.float64)
    grid: Tensor = torch.cat([(1 - angles.cos()) / 2, small]).unique()
    return grid
