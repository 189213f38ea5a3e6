"""Margin losses weighted by the costs of the four cells of the confusion matrix."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ._comp_sum import in_full_precision
from ._margin import MarginLoss
from ._names import get_loss
from ._reduction import one_for_each_row, reduce_rows

# One number for each of TP, FP, FN and TN.
Cells = tuple[float, float, float, float]

ZERO_ONE: Cells = (0.0, 1.0, 1.0, 0.0)
FORMS = ("reduced", "literal")


def surrogate_weights(costs: Sequence[float], form: str) -> Cells:
    """Shift the costs to the non-negative weights of the reduced or the literal form."""
    if form not in FORMS:
        raise ValueError(f"form must be one of {FORMS}; got {form!r}.")
    try:
        is_valid = len(costs) == 4 and all(math.isfinite(cost) for cost in costs)
    except TypeError:
        is_valid = False
    if not is_valid:
        raise ValueError(
            f"costs must be four finite numbers, for TP, FP, FN and TN; got {costs!r}."
        )
    tp, fp, fn, tn = map(float, costs)
    if fn < tp or fp < tn or (fn == tp and fp == tn):
        raise ValueError(
            f"The costs (TP, FP, FN, TN) = {(tp, fp, fn, tn)} reward or ignore errors. "
            "FN must cost at least as much as TP, FP as TN, and one of them more."
        )
    if form == "reduced":
        return 0.0, fp - tn, fn - tp, 0.0
    # The cost is g1 * h * y + g2 * y + g3 * h + g4; the shift is the sum of the |g|.
    gamma = tp - fp - fn + tn, tp - fp + fn - tn, tp + fp - fn - tn, tp + fp + fn + tn
    shift = sum(map(abs, gamma)) / 4
    return tp + shift, fp + shift, fn + shift, tn + shift


def weighted_margin_loss(
    scores: Tensor,
    positive: Tensor,
    loss: MarginLoss,
    weights: Cells | Tensor,
    *,
    errors_only: bool | None = None,
) -> Tensor:
    """Return each score's loss, given weights for all or for each label (last axis).

    ``errors_only`` says that TP and TN have no weight, which saves asking the device.
    """
    scores = in_full_precision(scores)
    cells = torch.as_tensor(weights, dtype=scores.dtype)
    tp, fp, fn, tn = cells.to(scores.device).unbind(-1)
    margins = torch.where(positive, scores, -scores)
    values = torch.where(positive, fn, fp) * loss(margins)
    if cells[..., ::3].any() if errors_only is None else not errors_only:
        values = values + torch.where(positive, tp, tn) * loss(-margins)
    return values


def single_score(outputs: Tensor) -> Tensor:
    """Return one score for each row, from one output or from two logits."""
    if outputs.ndim == 1:
        return outputs
    if outputs.ndim == 2 and outputs.shape[1] == 1:
        return outputs[:, 0]
    if outputs.ndim == 2 and outputs.shape[1] == 2:
        return outputs[:, 1] - outputs[:, 0]
    raise ValueError(
        f"Got scores of shape {tuple(outputs.shape)}. A binary model must give one "
        "score or two logits for each row."
    )


def cost_sensitive_loss(
    scores: Tensor,
    y: Tensor,
    *,
    loss: str | MarginLoss = "logistic",
    costs: Sequence[float] = ZERO_ONE,
    form: str = "reduced",
    sample_weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Compute a margin loss that is consistent for the given costs.

    With margin loss ``Phi`` and score ``f``, the reduced form is
    ``(FN - TP) * Phi(f)`` on a positive row and ``(FP - TN) * Phi(-f)`` on a negative
    one. The literal form is ``c(+1, y) * Phi(-f) + c(-1, y) * Phi(f)``, where
    ``c(h, y)`` is the cost of predicting ``h``, shifted to be non-negative. Both have
    the same best decisions, but the literal form pulls scores towards zero.

    Parameters
    ----------
    scores : Tensor of shape (n_samples,), (n_samples, 1) or (n_samples, 2)
        Raw scores, above 0 for the positive class, or two logits. Not probabilities.
    y : Tensor of shape (n_samples,) or (n_samples, 1)
        Labels in {0, 1} or {-1, 1}, or booleans.
    loss : str or MarginLoss, default="logistic"
        One of "exponential", "logistic", "quadratic", "hinge", "sigmoid", "rho_margin",
        "gce", "mae" and "linear_core", or an instance.
    costs : sequence of 4 floats, default=(0, 1, 1, 0)
        The costs of a true positive, false positive, false negative and true negative,
        such as ``FBeta(beta=2).costs(level=0.6)``.
    form : {"reduced", "literal"}, default="reduced"
        Which surrogate to use.
    sample_weight : Tensor of shape (n_samples,), default=None
        Non-negative weights of the rows.
    reduction : {"mean", "sum", "none"}, default="mean"
        "mean" is the weighted mean, and 0 for a batch without weight.

    Returns
    -------
    Tensor
        A scalar, or one value for each row; in float32 at least.

    Examples
    --------
    >>> import torch
    >>> from sklearn_metro.losses import cost_sensitive_loss
    >>> scores, y = torch.tensor([0.5, 0.5]), torch.tensor([1, 0])
    >>> costs = (0, 0.6, 1.4, 0)
    >>> cost_sensitive_loss(scores, y, loss="hinge", costs=costs, reduction="none")
    tensor([0.7000, 0.9000])
    """
    weights = surrogate_weights(costs, form)
    scores = single_score(scores)
    positive = positive_labels(one_for_each_row("y", y, len(scores)))
    values = weighted_margin_loss(scores, positive, get_loss(loss), weights)
    return reduce_rows(values, sample_weight, reduction)


def positive_labels(y: Tensor) -> Tensor:
    """Return labels in {0, 1} or {-1, 1} as booleans."""
    positive = y == 1
    if not ((positive | (y == 0)).all() or (y.abs() == 1).all()):
        raise ValueError(
            f"y must be in {{0, 1}} or {{-1, 1}}; got {y.unique()[:10].tolist()}."
        )
    return positive


# The base class, which the defaults equal, tells skorch how to predict from the scores.
class CostSensitiveLoss(torch.nn.BCEWithLogitsLoss):
    """:func:`cost_sensitive_loss` as a criterion for torch or skorch.

    With the default costs it is the plain margin loss. The parameters are attributes,
    so a training loop can set ``costs`` anew as its level moves. skorch's
    ``NeuralNetBinaryClassifier`` takes it as it is; with ``NeuralNetClassifier`` and two
    logits, set ``predict_nonlinearity`` to a softmax.

    Parameters
    ----------
    loss : str or MarginLoss, default="logistic"
        The margin loss, by name or as an instance.
    costs : sequence of 4 floats, default=(0, 1, 1, 0)
        The costs of a true positive, false positive, false negative and true negative.
    form : {"reduced", "literal"}, default="reduced"
        Which surrogate to use.
    reduction : {"mean", "sum", "none"}, default="mean"
        How the rows' losses are combined.

    Examples
    --------
    >>> import torch
    >>> from sklearn_metro.losses import CostSensitiveLoss
    >>> from sklearn_metro.metrics import FBeta
    >>> criterion = CostSensitiveLoss("sigmoid", costs=FBeta().costs(level=0.6))
    >>> criterion(torch.tensor([0.5]), torch.tensor([1]))
    tensor(0.7530)
    """

    def __init__(
        self,
        loss: str | MarginLoss = "logistic",
        *,
        costs: Sequence[float] = ZERO_ONE,
        form: str = "reduced",
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        self.loss, self.costs, self.form, self.reduction = loss, costs, form, reduction
        self.forward(torch.zeros(1), torch.ones(1))  # Refuses bad settings at once.

    def forward(
        self, scores: Tensor, y: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        """Return the loss of a batch; see :func:`cost_sensitive_loss`."""
        return cost_sensitive_loss(
            scores,
            y,
            loss=self.loss,
            costs=self.costs,
            form=self.form,
            sample_weight=sample_weight,
            reduction=self.reduction,
        )
