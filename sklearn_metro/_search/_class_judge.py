"""Judge the scores of more than two classes on held-out rows."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .._inputs.folds import Rows
from .._inputs.weights import as_row_counts
from .._tensors import to_numpy, to_tensor
from ..decoding._offsets import best_offsets, score_spread
from ..metrics._classes import ClassMetric
from ..metrics._counts import confusion_matrix
from ..models._objectives import Task
from ._judge import BaseJudge, Verdict


@dataclass(frozen=True)
class ClassJudge(BaseJudge):
    """The metric of predicting the highest score; ``labels`` are the classes' indices."""

    metric: ClassMetric
    tune_threshold: bool

    def of(self, task: Task) -> Self:
        """Return the judge of all of a task's rows."""
        return replace(self, weight=as_row_counts(task.weight))

    def confusion(self, scores: Tensor) -> Tensor:
        """Return the matrix of true by predicted classes."""
        true, weight = to_tensor(self.labels), to_tensor(self.weight)
        return confusion_matrix(true, scores.argmax(1), weight, self.metric.n_classes)

    def verdict(self, scores: Tensor) -> Verdict:
        """Return what to subtract from each class's score, and the metric then."""
        if not self.tune_threshold:
            return self.verdict_at(scores, np.zeros(scores.shape[1]))
        true, weight = to_tensor(self.labels), to_tensor(self.weight)
        return self.verdict_at(
            scores, -to_numpy(best_offsets(scores, true, weight, self.metric))
        )

    def verdict_at(self, scores: Tensor, thresholds: NDArray[np.float64]) -> Verdict:
        """Return the metric at the given thresholds."""
        confusion = self.confusion(scores - to_tensor(thresholds))
        value, error = (
            float(self.metric(confusion)),
            self.metric.standard_error(confusion),
        )
        return Verdict(thresholds, value, error, np.array([math.nan]))

    def monitor(self, scores: Tensor, rows: Rows) -> float:
        """Return the metric of one fold's scores, for early stopping."""
        return self.on(rows).verdict(scores.cpu()).value

    def spread(self, scores: Tensor, thresholds: NDArray[np.float64]) -> float:
        """Return the mean lead of the best class."""
        return score_spread(scores - to_tensor(thresholds), to_tensor(self.weight))
