"""What an estimator asks a model to minimise, and on which data."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from .._inputs.features import dense
from .._inputs.folds import Rows
from .._tensors import to_tensor
from ..losses import CompSumLoss, Logistic, MarginLoss, MaxLoss
from ..losses._adversarial import by_class
from ..losses._ball import Ball
from ..losses._cost_sensitive import ZERO_ONE, weighted_margin_loss

# What the columns of a model's scores stand for: the positive one of two classes,
# labels that are on or off each by itself, or classes of which one is chosen.
Outputs = Literal["binary", "labels", "classes"]


@dataclass(frozen=True)
class Task:
    """What all the fits of one call to ``fit`` share.

    ``weighted`` says whether the user gave the weights. ``labels`` serves margin
    objectives: a boolean vector, or a boolean CSC matrix for multi-label data.
    ``classes`` holds the user's class labels in the order of our codes (the positive
    class last), to read a frozen classifier or a ``class_weight`` by.
    ``monitor(scores, rows)`` is the metric on some rows, for models that stop early;
    without one they go by the loss. ``reach`` is how far an adversary may move each value
    of a flattened row. ``y`` holds each row's class, as a code, or its labels, for
    transformers that learn from them. ``params`` are further keywords for a
    wrapped classifier's ``fit``. ``n_candidates`` asks a model of ``candidates`` for the
    scores of only so many labels of each held-out row.
    """

    X: Any
    weight: NDArray[np.float64]
    weighted: bool = False
    labels: Any = None
    classes: NDArray[Any] | None = None
    monitor: Callable[[Tensor, Rows], float] | None = None
    device: torch.device | None = None
    n_jobs: int | None = None
    reach: NDArray[np.float64] | None = None
    y: Any = None
    params: dict[str, Any] = field(default_factory=dict)
    n_candidates: int | None = None

    @property
    def outputs(self) -> Outputs:
        """What the columns of the scores stand for."""
        if self.labels is None:
            return "classes"
        return "binary" if self.labels.ndim == 1 else "labels"

    @property
    def n_labels(self) -> int:
        """The number of labels, which is 1 for two classes."""
        return int(self.labels.shape[1]) if self.outputs == "labels" else 1

    @property
    def priors(self) -> NDArray[np.float64]:
        """Each label's share of the weight of all rows."""
        return np.atleast_1d(self.weight @ self.labels / self.weight.sum())

    def label_columns(self, columns: Rows) -> Any:
        """Return some columns of the labels, as a matrix."""
        return (
            self.labels[:, None]
            if self.outputs == "binary"
            else self.labels[:, columns]
        )


class RowObjective(NamedTuple):
    """The weighted mean of any differentiable loss of each row, plus a penalty.

    ``loss(scores, targets)`` gets scores of shape (n_rows, n_outputs) and those rows
    of ``targets``, dense, and returns one loss for each row. It must be picklable. If it
    is a torch module, each network trains with its own copy, so it may keep state.

    A model with a loss of its own is fitted on the first ``n_outputs`` columns of
    ``targets``, as the weight of each class in the row, and scores with
    log-probabilities. Further columns are for ``loss`` alone.

    ``alpha`` is one of the trainer's ``penalties``, or a multiple of one.

    A loss that ``sees_inputs`` gets the batch's ``Inputs`` as a third argument.
    It is for models with ``input_gradients``.
    """

    loss: Callable[..., Tensor]
    targets: Any
    n_outputs: int
    alpha: float | None = None
    sees_inputs: bool = False

    def by_row(self, task: Task, rows: Rows) -> "RowObjective":
        """Return the objective itself."""
        return self

    def row_losses(self, scores: Tensor, rows: Rows) -> Tensor:
        """Return the losses of these rows."""
        targets = to_tensor(dense(self.targets[rows]), scores.dtype, scores.device)
        return self.loss(scores, targets)


class MarginObjective(NamedTuple):
    """For each of some labels, a margin loss with weights for TP, FP, FN and TN.

    ``weights`` has shape (n_labels, 4) and ``columns`` says which of the task's labels
    these are. The labels are separate problems, so a linear model solves them as such.
    """

    loss: MarginLoss
    weights: NDArray[np.float64]
    columns: Rows
    alpha: float | None = None

    @classmethod
    def plain(cls, columns: Rows) -> "MarginObjective":
        """Return the logistic loss without costs."""
        return cls(Logistic(), np.tile(ZERO_ONE, (len(columns), 1)), columns)

    @property
    def n_outputs(self) -> int:
        """The number of labels."""
        return len(self.columns)

    def of_labels(self, part: slice) -> "MarginObjective":
        """Return the objective of some of the labels."""
        return self._replace(weights=self.weights[part], columns=self.columns[part])

    def priors(self, task: Task, rows: Rows) -> NDArray[np.float64]:
        """Return each label's share of the weight of these rows."""
        if task.outputs == "binary":
            weight = task.weight[rows]
            return np.array([weight[task.labels[rows]].sum() / weight.sum()])
        weight = task.weight * np.bincount(rows, minlength=len(task.weight))
        return np.asarray(weight @ task.label_columns(self.columns) / weight.sum())

    def class_weights(self, priors: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the weights, scaled for each label to a mean of 1 over the rows.

        Otherwise the effective penalty and learning rate would vary with the level.
        """
        tp, fp, fn, tn = self.weights.T
        mean = priors * (tp + fn) + (1 - priors) * (fp + tn)
        return np.asarray(self.weights / mean[:, None])

    def by_row(self, task: Task, rows: Rows) -> RowObjective:
        """Return the sum over the labels, with the weights scaled for these rows."""
        weights = to_tensor(self.class_weights(self.priors(task, rows)))
        targets = task.label_columns(self.columns)
        targets = targets.tocsr() if sparse.issparse(targets) else targets
        loss = _SummedMarginLoss(self.loss, weights)
        return RowObjective(loss, targets, self.n_outputs, self.alpha)


class WorstCaseObjective(NamedTuple):
    """A margin loss of each row's lowest margin in a ball.

    It is for models with ``exact_margins``. The logistic loss stands for
    cross-entropy, of the worst margins against all other classes. ``codes`` holds each
    row's class; two classes have one output.

    A fit's held-out scores are those of the worst case: each other class is raised by
    as much as the adversary can take from the row's lead over it.
    """

    loss: MarginLoss
    ball: Ball
    codes: NDArray[np.intp]
    n_outputs: int
    alpha: float | None = None

    def by_row(self, task: Task, rows: Rows) -> RowObjective:
        """Return the loss as a function of worst-case scores."""
        form = CompSumLoss() if self.loss == Logistic() else MaxLoss(self.loss)
        loss = partial(_loss_of_codes, form)
        return RowObjective(loss, self.codes, self.n_outputs, self.alpha)


Objective = MarginObjective | RowObjective | WorstCaseObjective


def _loss_of_codes(
    loss: Callable[[Tensor, Tensor], Tensor], scores: Tensor, codes: Tensor
) -> Tensor:
    return loss(by_class(scores), codes.long())


class _SummedMarginLoss:
    """The sum of a row's margin losses; its weights move to a device once."""

    def __init__(self, loss: MarginLoss, weights: Tensor) -> None:
        self._loss, self._weights = loss, weights
        self._errors_only = not weights[:, ::3].any()

    def __call__(self, scores: Tensor, targets: Tensor) -> Tensor:
        if self._weights.device != scores.device:
            dtype = torch.promote_types(scores.dtype, torch.float32)
            self._weights = self._weights.to(scores.device, dtype)
        return weighted_margin_loss(
            scores,
            targets > 0,
            self._loss,
            self._weights,
            errors_only=self._errors_only,
        ).sum(1)


def constant_scores(priors: NDArray[np.float64], total: float) -> NDArray[np.float64]:
    """Return the log-odds of the priors, finite even for a label with one class."""
    rare = min(0.5 / (total + 1), 0.01)
    smoothed = np.where(is_constant(priors), np.abs(priors.round() - rare), priors)
    return np.asarray(np.log(smoothed) - np.log1p(-smoothed))


def is_constant(priors: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Say which labels have only one class."""
    return (priors <= 0) | (priors >= 1 - 1e-12)
