"""Fit the thresholds of labels, or the offsets of classes, to held-out scores."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._inputs.features import dense
from .._inputs.folds import Rows
from .._tensors import row_blocks, to_numpy, to_tensor
from ..losses._multilabel import SHRINKAGE
from ..metrics._base import Metric
from ..metrics._classes import ClassMetric
from ..metrics._counts import confusion_counts, confusion_matrices, confusion_matrix
from ..metrics._linear_fractional import RatioMetric
from ..metrics._operating import OperatingPoint
from ._offsets import best_offsets, score_spread
from ._operating_cut import operating_cut
from ._threshold import Cut, all_cuts, best_cut, cut_at_zero, expected_cut, trust


class Tuned(NamedTuple):
    """What to subtract from each output's score, and the metric then, with its error.

    ``levels`` is what to aim at next: one for all labels, or one for each under macro
    averaging, where a rare label's value of a ratio metric is shrunk towards the mean.
    """

    thresholds: NDArray[np.float64]
    value: float
    error: float
    levels: NDArray[np.float64]


@dataclass(frozen=True)
class Tuner(ABC):
    """A metric on some rows, at the best thresholds or, unless it ``tunes``, at zero.

    ``weight`` says how many rows of evidence each row is. ``calibrated`` scores are
    log-odds or log-probabilities, from which hits may be counted.
    """

    metric: Any
    labels: Any
    weight: NDArray[np.float64]
    tunes: bool = True
    calibrated: bool = field(default=False, kw_only=True)

    def on(self, rows: Rows) -> Self:
        """Return the tuner of some of the rows."""
        return replace(self, labels=self.labels[rows], weight=self.weight[rows])

    def monitor(self, scores: Tensor, rows: Rows) -> float:
        """Return the metric of one fold's scores, for early stopping."""
        return replace(self.on(rows), calibrated=False).tune(scores.cpu()).value

    @abstractmethod
    def tune(self, scores: Tensor) -> Tuned:
        """Return the thresholds to use, and the metric there."""

    @abstractmethod
    def confusion(self, scores: Tensor) -> Tensor:
        """Return the true by predicted classes, given scores less their thresholds."""

    @abstractmethod
    def spread(self, scores: Tensor, thresholds: NDArray[np.float64]) -> float:
        """Return the size of the scores, measured from the thresholds."""


@dataclass(frozen=True)
class ThresholdTuner(Tuner):
    """The tuner of a matrix of ``labels``, whose counts are pooled unless ``macro``.

    Two classes are one label.
    """

    metric: Metric
    macro: bool = False
    zero_division: float = 0.0

    def _cut(self, scores: Tensor, positive: Tensor, weight: Tensor) -> Cut:
        metric = self.metric
        if isinstance(metric, OperatingPoint):
            return operating_cut(all_cuts(scores, positive, weight), metric)
        if self.tunes and self.calibrated:
            return expected_cut(scores, positive, weight, metric, self.zero_division)
        if self.tunes:
            return best_cut(
                all_cuts(scores, positive, weight), metric, self.zero_division
            )
        return cut_at_zero(scores, positive, weight, metric, self.zero_division)

    def tune(self, scores: Tensor, expected: Tensor | None = None) -> Tuned:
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
            return Tuned(thresholds, cut.value, cut.error, np.array([cut.level]))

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
        return Tuned(thresholds, values.mean(), math.hypot(*errors) / n_labels, levels)

    def _values(self, scores: Tensor, positive: Tensor, weight: Tensor) -> Any:
        counts = confusion_counts(positive.T, scores.T > 0, weight)
        return self.metric._value(counts, self.zero_division).numpy()

    def confusion(self, scores: Tensor) -> Tensor:
        """Return the confusion matrix of a single label, with the positive class last."""
        positive, weight = to_tensor(self.labels[:, 0]), to_tensor(self.weight)
        return confusion_matrices(confusion_counts(positive, scores[:, 0] > 0, weight))

    def monitor(self, scores: Tensor, rows: Rows) -> float:
        """Return the metric of one fold's scores, for early stopping."""
        labels = self.labels[rows]
        if labels.min() == labels.max():
            return 0.0  # One class says nothing of the metric; the loss decides.
        return super().monitor(scores, rows)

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


@dataclass(frozen=True)
class OffsetTuner(Tuner):
    """The tuner of predicting the highest score; ``labels`` are the classes' indices."""

    metric: ClassMetric

    def tune(self, scores: Tensor) -> Tuned:
        """Return what to subtract from each class's score, and the metric then."""
        if not self.tunes:
            return self.at(scores, np.zeros(scores.shape[1]))
        true, weight = to_tensor(self.labels), to_tensor(self.weight)
        if self.calibrated:
            expected = scores.double().softmax(1)
            surest, chosen = expected.max(1)
            seen = (true[:, None] == torch.arange(scores.shape[1])).double()
            true = seen.lerp(expected, trust(surest, chosen == true, weight))
        return self.at(
            scores, -to_numpy(best_offsets(scores, true, weight, self.metric))
        )

    def at(self, scores: Tensor, thresholds: NDArray[np.float64]) -> Tuned:
        """Return the metric at the given thresholds."""
        confusion = self.confusion(scores - to_tensor(thresholds))
        error = self.metric.standard_error(confusion)
        return Tuned(
            thresholds, float(self.metric(confusion)), error, np.array([math.nan])
        )

    def confusion(self, scores: Tensor) -> Tensor:
        """Return the matrix of true by predicted classes."""
        true, weight = to_tensor(self.labels), to_tensor(self.weight)
        return confusion_matrix(true, scores.argmax(1), weight, self.metric.n_classes)

    def spread(self, scores: Tensor, thresholds: NDArray[np.float64]) -> float:
        """Return the mean lead of the best class."""
        return score_spread(scores - to_tensor(thresholds), to_tensor(self.weight))
