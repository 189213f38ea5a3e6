"""Judge scores on held-out rows."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from .._inputs.features import dense
from .._inputs.folds import Rows
from .._inputs.weights import as_row_counts
from .._tensors import row_blocks, to_tensor
from ..decoding._operating_cut import operating_cut
from ..decoding._threshold import Cut, best_cut, cut_at_zero
from ..losses._multilabel import SHRINKAGE
from ..metrics._base import Metric
from ..metrics._counts import as_matrix, confusion_counts
from ..metrics._linear_fractional import RatioMetric
from ..metrics._operating import OperatingPoint
from ..models._objectives import Task


class Verdict(NamedTuple):
    """Each label's threshold, the metric there with its standard error, and levels.

    ``levels`` is what to aim at next: one for all labels, or one for each under macro
    averaging, where a rare label's value of a ratio metric is shrunk towards the mean.
    """

    thresholds: NDArray[np.float64]
    value: float
    error: float
    levels: NDArray[np.float64]


@dataclass(frozen=True, kw_only=True)
class BaseJudge(ABC):
    """A metric on some rows, at the best thresholds or at zero."""

    labels: Any = None
    weight: Any = None

    @abstractmethod
    def of(self, task: Task) -> Self:
        """Return the judge of all of a task's rows."""

    def watching(self, task: Task) -> Task:
        """Return the task, with this metric for models to stop early on."""
        return replace(task, monitor=self.of(task).monitor)

    def on(self, rows: Rows | slice) -> Self:
        """Return the judge of some of the rows."""
        return replace(self, labels=self.labels[rows], weight=self.weight[rows])

    @abstractmethod
    def verdict(self, scores: Tensor) -> Verdict:
        """Return the thresholds to use, and the metric there."""

    @abstractmethod
    def confusion(self, scores: Tensor) -> Tensor:
        """Return the true by predicted classes, given scores less their thresholds."""

    @abstractmethod
    def monitor(self, scores: Tensor, rows: Rows) -> float:
        """Return the metric of one fold's scores, for early stopping."""

    @abstractmethod
    def spread(self, scores: Tensor, thresholds: NDArray[np.float64]) -> float:
        """Return the size of the scores, measured from the thresholds."""


@dataclass(frozen=True)
class Judge(BaseJudge):
    """The judge of labels; binary data is one label.

    The labels' counts are pooled unless ``macro``. Weights count as rows, unless
    ``n_effective`` says how many rows all of a task's are worth.
    """

    metric: Metric
    macro: bool
    tune_threshold: bool
    zero_division: float = 0.0
    n_effective: float | None = None

    def of(self, task: Task) -> Self:
        """Return the judge of all of a task's rows."""
        labels = (
            task.labels.tocsr()
            if sparse.issparse(task.labels)
            else task.labels[:, None]
        )
        weight = as_row_counts(task.weight)
        if self.n_effective is not None:
            weight = weight * (self.n_effective / weight.sum())
        return replace(self, labels=labels, weight=weight)

    def _cut(self, scores: Tensor, positive: Tensor, weight: Tensor) -> Cut:
        if isinstance(self.metric, OperatingPoint):
            return operating_cut(scores, positive, weight, self.metric)
        rule = best_cut if self.tune_threshold else cut_at_zero
        return rule(scores, positive, weight, self.metric, self.zero_division)

    def verdict(self, scores: Tensor, expected: Tensor | None = None) -> Verdict:
        """Return the thresholds to use, and the metric there.

        Given calibrated probabilities as ``expected``, each label's own threshold is
        chosen on the mean of those and the labels. A rare label's few hits are mostly
        noise, and the expected hits are not.
        """
        positive, weight = to_tensor(dense(self.labels)), to_tensor(self.weight)
        n_labels = positive.shape[1]
        if not self.macro:
            weight = weight[:, None].expand(-1, n_labels).reshape(-1)
            cut = self._cut(scores.reshape(-1), positive.reshape(-1), weight)
            thresholds = np.full(n_labels, cut.threshold)
            return Verdict(thresholds, cut.value, cut.error, np.array([cut.level]))

        truth = positive if expected is None else (expected + positive) / 2
        cuts = [self._cut(s, t, weight) for s, t in zip(scores.T, truth.T, strict=True)]
        thresholds, values, errors, levels = np.array(cuts).T
        if isinstance(self.metric, RatioMetric):
            counts = self.weight @ self.labels
            mean = (
                np.average(values, weights=counts > 0)
                if counts.any()
                else values.mean()
            )
            levels = (counts * values + SHRINKAGE * mean) / (counts + SHRINKAGE)
        if expected is not None:
            values = self._values(scores - to_tensor(thresholds), positive, weight)
        return Verdict(
            thresholds, values.mean(), math.hypot(*errors) / n_labels, levels
        )

    def _values(self, scores: Tensor, positive: Tensor, weight: Tensor) -> Any:
        counts = confusion_counts(positive.T, scores.T > 0, weight)
        return self.metric._value(counts, self.zero_division).numpy()

    def confusion(self, scores: Tensor) -> Tensor:
        """Return the confusion matrix of a single label, with the positive class last."""
        positive, weight = to_tensor(self.labels[:, 0]), to_tensor(self.weight)
        return as_matrix(confusion_counts(positive, scores[:, 0] > 0, weight))

    def monitor(self, scores: Tensor, rows: Rows) -> float:
        """Return the metric of one fold's scores, for early stopping."""
        judge = self.on(rows)
        if judge.labels.min() == judge.labels.max():
            return 0.0  # One class says nothing of the metric; the loss decides.
        return judge.verdict(scores.cpu()).value

    def spread(self, scores: Tensor, thresholds: NDArray[np.float64]) -> float:
        """Return the mean distance from the threshold, with the classes weighed alike."""
        sums = torch.zeros(2, 2, dtype=torch.float64)
        for rows in row_blocks(len(scores), 2**18 // scores.shape[1]):
            positive = to_tensor(dense(self.labels[rows]))
            sides = torch.stack([positive, ~positive])
            distance = (scores[rows] - to_tensor(thresholds, scores.dtype)).abs_()
            by_row = torch.stack([(distance * sides).sum(2), sides.sum(2)])
            sums += by_row.double() @ to_tensor(self.weight[rows])
        return float((sums[0] / sums[1]).nan_to_num().mean())
