"""Losses for micro- and macro-averaged metrics of many labels."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ._comp_sum import in_full_precision
from ._cost_sensitive import (
    ZERO_ONE,
    positive_labels,
    surrogate_weights,
    weighted_margin_loss,
)
from ._margin import MarginLoss
from ._names import get_loss
from ._reduction import check_reduction, reduce_rows

# A rare label's own counts are joined by this many positives' worth of everyone's.
SHRINKAGE = 10.0
# Neither kind of error may become free: a label would then be predicted always or never.
_LEAST_SHARE = 0.005


def _check_label_scores(scores: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    if scores.ndim != 2 or scores.shape != y.shape:
        raise ValueError(
            "scores and y must both have the shape (n_samples, n_labels); got "
            f"{tuple(scores.shape)} and {tuple(y.shape)}."
        )
    return in_full_precision(scores), positive_labels(y)


def label_set_loss(
    scores: Tensor,
    y: Tensor,
    *,
    q: float = 0.0,
    costs: Sequence[float] = ZERO_ONE,
    sample_weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Compute the comp-sum surrogate over all label sets, exactly, in linear time.

    It is the mean, over all ``2**l`` sets ``v``, of ``(S - cost(v)) * T(P(v))``. Here
    ``S`` is the cost of the worst set, ``P(v)`` the product of ``sigmoid(2 v_j h_j)``
    over the labels, and ``T(p)`` is ``-ln p`` for ``q = 0`` and ``(1 - p**q) / q``
    otherwise. The mean stands for the published sum, which overflows float32 at 128
    labels.

    This form is consistent for micro and macro averages but trains poorly: each label's
    signal is about ``1 / l`` of a pull towards zero, and for ``q > 0`` the gradient
    vanishes beyond a few dozen labels. Train with :class:`MultilabelMetricLoss`.

    Parameters
    ----------
    scores : Tensor of shape (n_samples, n_labels)
        Raw scores ``h``; a label is predicted where its score is above 0.
    y : Tensor of shape (n_samples, n_labels)
        Labels in {0, 1} or {-1, 1}, or booleans.
    q : float, default=0.0
        0 is the logistic loss, 1 the mean absolute error; not negative.
    costs : sequence of 4 floats, default=(0, 1, 1, 0)
        Each label's costs of TP, FP, FN and TN.
    sample_weight : Tensor of shape (n_samples,), default=None
        Non-negative weights of the rows.
    reduction : {"mean", "sum", "none"}, default="mean"
        How the rows' losses are combined.

    Returns
    -------
    Tensor
        A scalar, or one value for each row.

    Examples
    --------
    >>> import torch
    >>> from sklearn_metro.losses import label_set_loss
    >>> scores, y = torch.tensor([[0.5, -0.25, 0.1]]), torch.tensor([[1, 0, 0]])
    >>> 2**3 * label_set_loss(scores, y, costs=(-0.8, 0.6, 0.6, 0))
    tensor(20.0890)
    """
    if not 0 <= q < torch.inf:
        raise ValueError(f"q must be a finite number that is not negative; got {q!r}.")
    scores, positive = _check_label_scores(scores, y)
    _, fp, fn, _ = scores.new_tensor(surrogate_weights(costs, "reduced"))
    half_gain = torch.where(positive, fn, -fp) / 2
    middle = half_gain.abs().sum(1, keepdim=True)
    on, off = logsigmoid(2 * scores), logsigmoid(-2 * scores)
    if q == 0:
        values = -((middle + half_gain) * on + (middle - half_gain) * off).sum(1) / 2
    else:
        share = (torch.logaddexp(q * on, q * off) - math.log(2)).sum(1).exp()
        tilt = (half_gain * torch.tanh(q * scores)).sum(1)
        values = (middle[:, 0] - share * (middle[:, 0] + tilt)) / q
    return reduce_rows(values, sample_weight, reduction)


def _count(positive: Tensor, flagged: Tensor, weight: Tensor | None) -> Tensor:
    """Return each label's TP, FP, FN and TN in a batch."""
    cells = [
        side & call for call in (flagged, ~flagged) for side in (positive, ~positive)
    ]
    counted = torch.stack(cells).float()
    return (counted if weight is None else counted * weight.detach().view(-1, 1)).sum(1)


class MultilabelMetricLoss(torch.nn.Module):
    """A criterion that trains for a micro- or macro-averaged metric in one run.

    Each label has a margin loss with the costs of a level, and the level follows the
    metric of the running confusion counts, which are updated in training mode only. No
    gradient passes through it. The counts start as those of a perfect classifier, since
    an untrained one's level would make false positives almost free. This is a heuristic,
    with no guarantee of its own.

    Parameters
    ----------
    metric : metric object
        From :mod:`sklearn_metro.metrics`, such as ``FBeta(beta=2)``.
    average : {"micro", "macro"}, default="micro"
        "macro" gives each label its own level, shrunk towards the shared one if the
        label is rare.
    loss : str or MarginLoss, default="logistic"
        The margin loss. One that is not convex needs a trained start.
    momentum : float, default=0.99
        The share of the running counts that each batch keeps, in [0, 1).
    reduction : {"mean", "sum", "none"}, default="mean"
        How the rows' losses, each a mean over the labels, are combined.

    Attributes
    ----------
    counts : Tensor of shape (4, n_labels)
        The running TP, FP, FN and TN. They are part of the ``state_dict``.

    Examples
    --------
    >>> import torch
    >>> from sklearn_metro.losses import MultilabelMetricLoss
    >>> from sklearn_metro.metrics import FBeta
    >>> criterion = MultilabelMetricLoss(FBeta(), average="macro")
    >>> module = torch.nn.Linear(5, 3)
    >>> criterion(module(torch.randn(8, 5)), torch.eye(8, 3)).backward()
    """

    def __init__(
        self,
        metric: Any,
        *,
        average: str = "micro",
        loss: str | MarginLoss = "logistic",
        momentum: float = 0.99,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        if not hasattr(metric, "costs") or isinstance(metric, type):
            raise TypeError(
                "metric must be an object from sklearn_metro.metrics, such as FBeta(); "
                f"got {metric!r}."
            )
        if average not in ("micro", "macro"):
            raise ValueError(f"average must be 'micro' or 'macro'; got {average!r}.")
        if not 0 <= momentum < 1:
            raise ValueError(f"momentum must be in [0, 1); got {momentum!r}.")
        check_reduction(reduction)
        self.metric, self.average, self.loss = metric, average, get_loss(loss)
        self.momentum, self.reduction = momentum, reduction
        self.counts = torch.zeros(4, 0)

    def get_extra_state(self) -> Tensor:
        """Return the running counts; their size is not known until the first batch."""
        return self.counts

    def set_extra_state(self, state: Tensor) -> None:
        """Restore the running counts."""
        self.counts = state

    def forward(
        self, scores: Tensor, y: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        """Return the loss of raw scores and labels of shape (n_samples, n_labels)."""
        scores, positive = _check_label_scores(scores, y)
        # Bad weights are refused before they reach the counts.
        reduce_rows(scores.detach()[:, 0], sample_weight, "none")
        values = self._row_losses(scores, positive, sample_weight)
        return reduce_rows(values, sample_weight, self.reduction)

    def _row_losses(
        self, scores: Tensor, positive: Tensor, weight: Tensor | None
    ) -> Tensor:
        if not self.counts.numel():
            perfect = _count(positive, positive, weight).to(scores.dtype)
            self.counts = perfect / (1 - self.momentum)
        if self.counts.shape[1] != scores.shape[1]:
            raise ValueError(
                f"The criterion has counted {self.counts.shape[1]} labels, but this batch "
                f"has {scores.shape[1]}. Use a new one."
            )
        self.counts = self.counts.to(scores.device, scores.dtype)
        values = weighted_margin_loss(
            scores, positive, self.loss, self._weights(), errors_only=True
        )
        if self.training:
            self.counts = self.momentum * self.counts + _count(
                positive, scores > 0, weight
            )
        return values.mean(1)

    def _weights(self) -> Tensor:
        """Return the labels' weights for TP, FP, FN and TN, each with a mean of 1."""
        pooled = self.counts.sum(1, keepdim=True)
        n_positive, n_negative = pooled[::2].sum(), pooled[1::2].sum()
        # Until both classes have been seen, any counts stand in, and errors cost alike.
        has_both = (n_positive > 0) & (n_negative > 0)
        pooled, n_positive = pooled.where(has_both, 1), n_positive.where(has_both, 1)
        counts = pooled
        if self.average == "macro":
            counts = self.counts + pooled * (SHRINKAGE / n_positive)
        prior = (counts[::2].sum(0) / counts.sum(0)).clamp(1e-6, 1 - 1e-6)
        tp, fp, fn, tn = self.metric.costs(self.metric(*counts), prior=prior)
        miss, alarm = fn - tp, fp - tn
        least = _LEAST_SHARE * (miss + alarm)
        miss, alarm = torch.maximum(miss, least), torch.maximum(alarm, least)
        miss, alarm = miss.where(has_both, 1), alarm.where(has_both, 1)
        # The macro average's gradient would also divide by each label's denominator. That
        # multiplies the rarest labels' weight by hundreds, and trained worse.
        mean: Tensor = (prior * miss + (1 - prior) * alarm)[:, None]
        return torch.stack([0 * miss, alarm, miss, 0 * miss], dim=1) / mean
