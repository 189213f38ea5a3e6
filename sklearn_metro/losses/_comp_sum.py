"""The comp-sum family: multi-class losses that are functions of the softmax."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ._margin import Exponential, _check_parameter

COMP_SUM_LOSSES = ("logistic", "exponential", "gce", "mae")


@dataclass(frozen=True)
class CompSum:
    """One member of the family.

    With ``s = softmax(scores)``, the loss of class ``a`` is

    - "logistic": ``-ln s[a]``;
    - "exponential": ``1 / s[a] - 1``, the sum over ``b != a`` of
      ``exp(scores[b] - scores[a])``;
    - "gce": ``(1 - s[a] ** q) / q``;
    - "mae": ``1 - s[a]``.
    """

    name: str = "logistic"
    q: float = 0.7

    def __post_init__(self) -> None:
        if self.name not in COMP_SUM_LOSSES:
            raise ValueError(
                f"loss must be one of {COMP_SUM_LOSSES}; got {self.name!r}."
            )
        _check_parameter("q", self.q, upper=1)

    @property
    def power(self) -> float:
        """The ``p`` for which the loss is ``(1 - s ** p) / p``, or its limit at 0."""
        return {"logistic": 0, "exponential": -1, "gce": self.q, "mae": 1}[self.name]

    def __call__(self, scores: Tensor, weights: Tensor) -> Tensor:
        """Return each row's sum, over the classes on the last axis, of weight * loss."""
        log_share = in_full_precision(scores).log_softmax(-1)
        if self.power == 0:
            losses = -log_share
        elif self.power < 0:
            losses = Exponential()(log_share) - 1
        else:
            losses = (1 - torch.exp(self.power * log_share)) / self.power
        return (weights * losses).sum(-1)

    @property
    def sharpness(self) -> float:
        """The factor of optimal scores whose softmax gives back the class weights.

        The minimiser of the MAE keeps only the largest weight, so for it this is 1, which
        gives the weights' order, but not their size.
        """
        return 1 - self.power or 1


def in_full_precision(scores: Tensor) -> Tensor:
    """Return scores in float32 at least; half precision overflows in exponentials."""
    return scores.to(torch.promote_types(scores.dtype, torch.float32))
