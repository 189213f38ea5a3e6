"""Bounds on expected costs.

At one input, each of these surrogates is an ordinary classification risk times a total
weight ``W``. So ``W * T(regret / W)`` bounds it from below. That is convex in both
arguments and falls with ``W``, so ``W`` may be replaced by its mean, or anything larger.
"""

import math
from collections.abc import Sequence
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from ..losses import CompSumLoss
from ..losses._cost_sensitive import ZERO_ONE, surrogate_weights
from ..losses._multiclass import CompSumLike, get_comp_sum
from ._bound import ConsistencyBound
from ._consistency import consistency_bound
from ._resolve import AnyLoss, check_count


def cost_sensitive_bound(
    loss: AnyLoss = "logistic",
    *,
    costs: ArrayLike = ZERO_ONE,
    form: str = "reduced",
    score_limit: float | None = None,
) -> ConsistencyBound:
    """Return the bound that METRO's or MMO's surrogate puts on the expected cost.

    The surrogate is :func:`~sklearn_metro.losses.cost_sensitive_loss`. The bound is
    ``W * T(t / W)``, where ``T`` is that of the margin loss and ``W`` the larger of the
    two classes' total weights. For many labels, both regrets are means over the labels.

    Parameters
    ----------
    loss : str, MarginLoss or callable, default="logistic"
        The margin loss.
    costs : array-like of shape (4,) or (n_labels, 4), default=(0, 1, 1, 0)
        The costs of TP, FP, FN and TN, such as ``FBeta().costs(level=0.6)``: for one
        label, for all, or for each.
    form : {"reduced", "literal"}, default="reduced"
        The form of the surrogate.
    score_limit : float, default=None
        The largest size of a score; None for no limit.

    Returns
    -------
    ConsistencyBound
        Its regrets are in the unit of the costs.

    Examples
    --------
    >>> from sklearn_metro.bounds import cost_sensitive_bound
    >>> from sklearn_metro.metrics import FBeta
    >>> bound = cost_sensitive_bound("logistic", costs=FBeta().costs(level=0.6))
    >>> round(bound.inverse_transform(0.01), 3)
    0.167
    """
    table = np.atleast_2d(np.asarray(costs, dtype=np.float64))
    if table.ndim != 2 or not len(table) or table.shape[1] != 4:
        raise ValueError(
            "costs must have the shape (4,) or (n_labels, 4), for TP, FP, FN and TN; got "
            f"{np.shape(costs)}."
        )
    tp, fp, fn, tn = np.transpose([surrogate_weights(c, form) for c in table.tolist()])
    weight = float(np.maximum(tp + fn, fp + tn).mean())
    return consistency_bound(loss, score_limit=score_limit)._scaled(weight)


def label_set_bound(
    n_labels: int, *, costs: Sequence[float] = ZERO_ONE
) -> ConsistencyBound:
    """Return the bound that the logistic loss over label sets puts on the expected cost.

    The surrogate is :func:`~sklearn_metro.losses.label_set_loss` with ``q=0``, and the
    regret is the mean over the labels. With ``w`` the dearer kind of error and ``T`` the
    logistic transformation, the bound is ``n_labels**2 * w / 2 * T(t / (n_labels * w))``.

    Parameters
    ----------
    n_labels : int
        The number of labels.
    costs : sequence of 4 floats, default=(0, 1, 1, 0)
        Each label's costs of TP, FP, FN and TN.

    Returns
    -------
    ConsistencyBound
        Its regrets are in the unit of the costs.

    Examples
    --------
    >>> from sklearn_metro.bounds import label_set_bound
    >>> round(label_set_bound(10).inverse_transform(0.01), 3)
    0.2
    """
    n_labels = check_count("n_labels", n_labels, 1)
    weight = n_labels * max(surrogate_weights(costs, "reduced"))
    return consistency_bound("logistic")._scaled(weight, factor=n_labels / 2)


def deferral_bound(
    loss: CompSumLike = "logistic",
    *,
    n_actions: int,
    total_reward: float,
    score_limit: float | None = None,
) -> ConsistencyBound:
    """Return the bound that a router's surrogate puts on the deferral loss.

    The surrogate is :func:`~sklearn_metro.losses.two_stage_deferral_loss`, and the regret
    is against the best router for the same first stage. The bound is ``S * T(t / S)``,
    where ``T`` is that of the comp-sum loss and ``S`` is ``total_reward``. With
    "logistic" it also serves :func:`~sklearn_metro.losses.softmax_deferral_loss`.

    Parameters
    ----------
    loss : {"logistic", "exponential", "gce", "mae"} or an instance, default="logistic"
        The router's loss.
    n_actions : int
        The number of scores: one for the model and one for each expert.
    total_reward : float
        The expected sum of a row's rewards, or any larger number. For a table of costs it
        is ``(costs.max(1, keepdims=True) - costs).sum(1).mean()``. For the single-stage
        softmax loss it is 1 plus the sum of the experts' accuracies.
    score_limit : float, default=None
        The largest size of a score, all of them learned; None for no limit.

    Returns
    -------
    ConsistencyBound
        Its regrets are in the unit of the costs.

    Examples
    --------
    >>> from sklearn_metro.bounds import deferral_bound
    >>> bound = deferral_bound("mae", n_actions=3, total_reward=1.5)
    >>> round(bound.inverse_transform(0.01), 3)
    0.03
    """
    n_actions = check_count("n_actions", n_actions, 2)
    if not (isinstance(total_reward, Real) and 0 < total_reward < math.inf):
        raise ValueError(
            f"total_reward must be a number above 0; got {total_reward!r}."
        )
    member = get_comp_sum(loss)
    bound = consistency_bound(
        CompSumLoss(member.name, member.q), n_classes=n_actions, score_limit=score_limit
    )
    return bound._scaled(float(total_reward))
