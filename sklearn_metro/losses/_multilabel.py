"""Losses for micro- and macro-averaged metrics of many labels."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn.functional import logsigmoid

from ._comp_sum import in_full_precision
from ._cost_sensitive import (
    ZERO_ONE,
    positive_labels,
    surrogate_weights,
    weighted_margin_loss,
)
from ._label_batch import check_shapes, label_batch
from ._margin import MarginLoss
from ._names import get_loss
from ._reduction import check_reduction, reduce_rows

# A rare label's own counts are joined by this many positives' worth of everyone's.
SHRINKAGE = 10.0
# Neither kind of error may become free: a label would then be predicted always or never.
_LEAST_SHARE = 0.005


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
    check_shapes(scores, y)
    scores, positive = in_full_precision(scores), positive_labels(y)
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


def _count(targets: Tensor, flagged: Tensor, weight: Tensor) -> Tensor:
    """Return each label's expected TP, FP, FN and TN in a batch."""
    positives = weight * targets
    sides = positives, weight - positives
    return torch.stack(
        [(side * call).sum(0) for call in (flagged, ~flagged) for side in sides]
    )


class MultilabelMetricLoss(torch.nn.Module):
    """A criterion that trains for a micro- or macro-averaged metric in one run.

    Each label has a margin loss with the costs of a level, and the level follows the
    metric of the running confusion counts. No gradient passes through it. A batch is
    counted only in training mode and while gradients are on, so evaluation changes
    nothing. The counts start as those of a perfect classifier, since an untrained one's
    level would make false positives almost free. This is a heuristic, with no guarantee
    of its own. Two classes are one label. Read more in the :ref:`guide <own_loop>`.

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
    sync_counts : bool, default=False
        Whether each batch's counts are summed over the processes of
        ``torch.distributed``, so that all train with the same level. Every process must
        then call the criterion in every training step. One process alone is not affected.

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

    sync_counts = False  # For a criterion that release 0.1 saved.

    def __init__(
        self,
        metric: Any,
        *,
        average: str = "micro",
        loss: str | MarginLoss = "logistic",
        momentum: float = 0.99,
        reduction: str = "mean",
        sync_counts: bool = False,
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
        self.sync_counts = sync_counts
        self.counts = torch.zeros(4, 0)

    def get_extra_state(self) -> Tensor:
        """Return the running counts; their size is not known until the first batch."""
        return self.counts

    def set_extra_state(self, state: Tensor) -> None:
        """Restore the running counts."""
        self.counts = state

    def forward(
        self,
        scores: Tensor,
        y: Tensor,
        sample_weight: Tensor | None = None,
        *,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Return the loss of a batch.

        Parameters
        ----------
        scores : Tensor of shape (n_samples, n_labels)
            Raw scores; a label is predicted where its score is above 0. For two classes,
            one score or two logits for each row.
        y : Tensor of shape (n_samples, n_labels), or (n_samples,) for two classes
            Labels in {0, 1} or {-1, 1}, booleans, or probabilities. A probability gives
            the expected loss and the expected counts.
        sample_weight : Tensor of shape (n_samples,), default=None
            Non-negative weights of the rows.
        mask : Tensor of the shape of y, default=None
            True where the label is known. An unknown label has the loss 0 and is not
            counted, whatever y holds there.

        Returns
        -------
        Tensor
            A scalar, or one value for each row.
        """
        scores, targets, mask = label_batch(scores, y, mask)
        # Bad weights are refused before they reach the counts.
        reduce_rows(scores.detach()[:, 0], sample_weight, "none")
        values = self._row_losses(scores, targets, sample_weight, mask)
        return reduce_rows(values, sample_weight, self.reduction)

    def _row_losses(
        self,
        scores: Tensor,
        targets: Tensor,
        weight: Tensor | None,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Return the rows' losses; ``targets`` are booleans or probabilities."""
        cells = torch.ones_like(scores) if mask is None else mask.to(scores.dtype)
        if weight is not None:
            cells = cells * weight.detach().view(-1, 1).to(scores.dtype)
        weights = self._weights(self._advance(scores.detach(), targets.detach(), cells))
        if targets.dtype == torch.bool:
            values = weighted_margin_loss(
                scores, targets, self.loss, weights, errors_only=True
            )
        else:
            targets, (_, alarm, miss, _) = targets.to(scores.dtype), weights.unbind(1)
            values = targets * miss * self.loss(scores)
            values = values + (1 - targets) * alarm * self.loss(-scores)
        return (values if mask is None else values * mask).mean(1)

    def _advance(self, scores: Tensor, targets: Tensor, weight: Tensor) -> Tensor:
        """Return the counts from before this batch; in training, count it in."""
        is_training = self.training and torch.is_grad_enabled()

        def count(flagged: Tensor) -> Tensor:
            counts = _count(targets.to(scores.dtype), flagged, weight)
            is_shared = distributed.is_available() and distributed.is_initialized()
            if is_training and self.sync_counts and is_shared:
                distributed.all_reduce(counts)
            return counts

        before = self.counts.to(scores.device, scores.dtype)
        if not before.numel():
            # A perfect classifier makes no errors, also where the labels are uncertain.
            tp, fp, _, _ = count(torch.ones_like(scores, dtype=torch.bool))
            before = torch.stack([tp, 0 * tp, 0 * tp, fp]) / (1 - self.momentum)
        if before.shape[1] != scores.shape[1]:
            raise ValueError(
                f"The criterion has counted {before.shape[1]} labels, but this batch "
                f"has {scores.shape[1]}. Use a new one."
            )
        if is_training:
            self.counts = self.momentum * before + count(scores > 0)
        return before

    def _weights(self, own: Tensor) -> Tensor:
        """Return the labels' weights for TP, FP, FN and TN, each with a mean of 1."""
        pooled = own.sum(1, keepdim=True)
        n_positive, n_negative = pooled[::2].sum(), pooled[1::2].sum()
        # Until both classes have been seen, any counts stand in, and errors cost alike.
        has_both = (n_positive > 0) & (n_negative > 0)
        pooled, n_positive = pooled.where(has_both, 1), n_positive.where(has_both, 1)
        counts = pooled
        if self.average == "macro":
            counts = own + pooled * (SHRINKAGE / n_positive)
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
