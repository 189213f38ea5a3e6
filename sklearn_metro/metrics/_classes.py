"""A metric as a function of the confusion matrix of any number of classes."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ._base import Metric, delta_error, gradient
from ._costs import CostMatrix, RowCostMetric
from ._counts import Counts, confusion_matrices
from ._linear_fractional import LinearFractional
from ._operating import OperatingPoint

CLASS_AVERAGES = ("micro", "macro", "weighted")


class ClassMetric:
    """A metric with its average, for matrices whose axes follow ``classes``."""

    def __init__(
        self,
        metric: Metric | CostMatrix | RowCostMetric,
        classes: list[Any],
        average: str,
        zero_division: float,
    ) -> None:
        if isinstance(metric, OperatingPoint | RowCostMetric):
            raise ValueError(
                f"Only binary classification is supported by the metric {metric!r}, and no "
                f"average; got {len(classes)} classes and average={average!r}. Pass "
                "y == label for the class that matters."
            )
        self.metric, self.n_classes = metric, len(classes)
        self._average, self._zero_division = average, zero_division
        #: The cost of each decision (column) on each class, if the metric is just that.
        self.costs = (
            metric._for_classes(classes) if isinstance(metric, CostMatrix) else None
        )

    def __call__(self, confusion: Tensor) -> Tensor:
        """Return the metric of each matrix of true by predicted classes."""
        if isinstance(self.metric, Metric):
            return self.metric._of_classes(
                confusion, self._average, self._zero_division
            )
        paid = confusion * confusion.new_tensor(self.costs)
        return -paid.sum((-2, -1)) / confusion.sum((-2, -1))

    def gains(self, confusion: Tensor) -> Tensor:
        """Return the metric's gradient: what one more row in each cell would add."""
        # Half a hit for each class keeps roots and ratios away from their poles.
        eye = torch.eye(self.n_classes).to(confusion)
        return gradient(self, confusion + eye / 2)

    def standard_error(self, confusion: Tensor) -> float:
        """Return the sampling error of the metric of one matrix (delta method)."""
        return float(delta_error(confusion, self.gains(confusion)))

    def check_trainable(self) -> None:
        """Refuse a metric that rewards or ignores errors."""
        if isinstance(self.metric, Metric):
            self.metric._check_trainable(1 / self.n_classes)

    def as_binary(self) -> Metric:
        """Return the metric of two classes, of which the second is the positive one."""
        if self.costs is not None:
            tn, fp, fn, tp = (-self.costs).ravel().tolist()
            return LinearFractional((tp, fp, fn, tn))
        return _TwoClasses(self)


@dataclass(frozen=True)
class _TwoClasses(Metric):
    averaged: ClassMetric

    def _value(self, counts: Counts, zero_division: float) -> Tensor:
        return self.averaged(confusion_matrices(counts))
