"""Losses for learning to defer: the two-stage one, and two single-stage ones."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

from ._comp_sum import CompSum, in_full_precision
from ._multiclass import CompSumLike, get_comp_sum
from ._reduction import reduce_rows


def rewards_of(costs: Tensor) -> Tensor:
    """Return what each action saves against the dearest action of its row.

    ``1 - cost`` is negative where a fee comes on top of an error, and the logistic loss
    then has no minimum. A shift that all actions share keeps the best router.
    """
    return costs.amax(-1, keepdim=True) - costs


def two_stage_deferral_loss(
    scores: Tensor,
    costs: Tensor,
    *,
    loss: CompSumLike = "logistic",
    sample_weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Compute the surrogate that trains a router beside a fixed classifier.

    Action 0 keeps the classifier's answer and action ``j`` asks expert ``j``; the router
    takes the action of highest score. The loss is the sum over the actions of a
    multi-class loss, each weighted by the reward ``costs.max() - costs[a]``.

    Parameters
    ----------
    scores : Tensor of shape (n_samples, n_actions)
        The scores of the actions. In the score-based setting the first column is the
        classifier's largest log-probability; in the predictor-rejector setting it is 0.
    costs : Tensor of shape (n_samples, n_actions)
        What each action costs on each row, fees included.
    loss : {"logistic", "exponential", "gce", "mae"} or an instance, default="logistic"
        With ``s`` an action's softmax share: ``-ln s``, ``1 / s - 1``,
        ``(1 - s ** q) / q`` or ``1 - s``. The name "gce" has ``q=0.7``.
    sample_weight : Tensor of shape (n_samples,), default=None
        Non-negative weights of the rows.
    reduction : {"mean", "sum", "none"}, default="mean"
        The weighted mean or sum, or each row's weighted loss.

    Returns
    -------
    Tensor
        A scalar, or of shape (n_samples,) for "none"; in float32 at least.

    Examples
    --------
    >>> import torch
    >>> from sklearn_metro.losses import two_stage_deferral_loss
    >>> scores, costs = torch.tensor([[2.0, 1, 0]]), torch.tensor([[0, 0.1, 1]])
    >>> two_stage_deferral_loss(scores, costs)
    tensor(1.6745)
    """
    if scores.ndim != 2 or scores.shape != costs.shape:
        raise ValueError(
            f"scores has shape {tuple(scores.shape)} and costs {tuple(costs.shape)}. "
            "Both must have a row for each case and a column for each action."
        )
    if not costs.isfinite().all():
        raise ValueError(
            "costs contains NaN or infinity. Give a missing answer its expected cost."
        )
    losses = get_comp_sum(loss)(scores, rewards_of(in_full_precision(costs)))
    return reduce_rows(losses, sample_weight, reduction)


def softmax_deferral_loss(
    scores: Tensor,
    y: Tensor,
    expert_correct: Tensor,
    *,
    sample_weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Compute the single-stage softmax loss of Mozannar and Sontag (ICML 2020).

    One model scores the classes and the experts, and the highest score decides. The loss
    is the cross-entropy of the true class plus that of each expert who is right.

    Parameters
    ----------
    scores : Tensor of shape (n_samples, n_classes + n_experts)
        Raw scores, the classes first.
    y : Tensor of shape (n_samples,)
        The index of the true class.
    expert_correct : Tensor of shape (n_samples, n_experts)
        1 where an expert is right and 0 where wrong, or anything between, such as an
        expected value, or that times ``1 - fee``.
    sample_weight : Tensor of shape (n_samples,), default=None
        Non-negative weights of the rows.
    reduction : {"mean", "sum", "none"}, default="mean"
        The weighted mean or sum, or each row's weighted loss.

    Returns
    -------
    Tensor
        A scalar, or of shape (n_samples,) for "none"; in float32 at least.

    Examples
    --------
    >>> import torch
    >>> from sklearn_metro.losses import softmax_deferral_loss
    >>> softmax_deferral_loss(torch.zeros(1, 3), torch.tensor([0]), torch.ones(1, 1))
    tensor(2.1972)
    """
    losses = CompSum()(scores, _right_options(scores, y, expert_correct))
    return reduce_rows(losses, sample_weight, reduction)


def one_vs_all_deferral_loss(
    scores: Tensor,
    y: Tensor,
    expert_correct: Tensor,
    *,
    sample_weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Compute the single-stage one-vs-all loss of Verma and others (AISTATS 2023).

    One model scores the classes and the experts, and the highest score decides. Each
    score has its own binary logistic loss, so its sigmoid estimates the probability that
    the class, or the expert, is right.

    Parameters
    ----------
    scores : Tensor of shape (n_samples, n_classes + n_experts)
        Raw scores, the classes first.
    y : Tensor of shape (n_samples,)
        The index of the true class.
    expert_correct : Tensor of shape (n_samples, n_experts)
        As in :func:`softmax_deferral_loss`.
    sample_weight : Tensor of shape (n_samples,), default=None
        Non-negative weights of the rows.
    reduction : {"mean", "sum", "none"}, default="mean"
        The weighted mean or sum, or each row's weighted loss.

    Returns
    -------
    Tensor
        A scalar, or of shape (n_samples,) for "none"; in float32 at least.

    Examples
    --------
    >>> import torch
    >>> from sklearn_metro.losses import one_vs_all_deferral_loss
    >>> one_vs_all_deferral_loss(torch.zeros(1, 3), torch.tensor([0]), torch.ones(1, 1))
    tensor(2.0794)
    """
    right = _right_options(scores, y, expert_correct)
    scores = in_full_precision(scores)
    losses = binary_cross_entropy_with_logits(scores, right, reduction="none").sum(-1)
    return reduce_rows(losses, sample_weight, reduction)


def _right_options(scores: Tensor, y: Tensor, expert_correct: Tensor) -> Tensor:
    """Return, for each class and then each expert, whether it is right."""
    if not (
        scores.ndim == expert_correct.ndim == 2
        and y.shape == scores.shape[:1] == expert_correct.shape[:1]
    ):
        raise ValueError(
            f"scores, y and expert_correct have the shapes {tuple(scores.shape)}, "
            f"{tuple(y.shape)} and {tuple(expert_correct.shape)}. They must be "
            "(n, n_classes + n_experts), (n,) and (n, n_experts)."
        )
    n_classes = scores.shape[1] - expert_correct.shape[1]
    if not ((y >= 0) & (y < n_classes) & (y == y.long())).all():
        raise ValueError(
            f"y must hold class indices below {n_classes}: the number of scores less "
            "the number of experts."
        )
    correct = expert_correct.to(in_full_precision(scores).dtype)
    if not ((correct >= 0) & (correct <= 1)).all():
        raise ValueError(
            "expert_correct must lie between 0 and 1. Pass answers == y[:, None], and "
            "give a missing answer its expected value."
        )
    return torch.cat([one_hot(y.long(), n_classes).to(correct), correct], dim=1)
