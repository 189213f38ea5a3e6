"""Regrets and minimizability gaps, on inputs whose class probabilities are known."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .._inputs.features import from_torch
from .._inputs.weights import check_sample_weight
from .._tensors import to_numpy, to_tensor
from ._bound import Array
from ._margin_risks import MarginRisks
from ._resolve import AnyLoss, resolve_risks
from ._risks import check_limit


def conditional_regret(
    loss: AnyLoss,
    probabilities: ArrayLike,
    scores: ArrayLike,
    *,
    score_limit: float | None = None,
) -> Array:
    """Return, at each input, the expected loss of the scores less the least possible.

    The mean of these is the regret that a :class:`ConsistencyBound` speaks of.

    Parameters
    ----------
    loss : "zero_one", str, MarginLoss, MulticlassLoss or callable
        As in :func:`consistency_bound`. "zero_one" counts errors; it predicts the
        positive class above a score of 0, or else the first class of highest score.
    probabilities : array-like of shape (n_samples,) or (n_samples, n_classes)
        The true probability of the positive class for a margin loss, or of each class for
        a multi-class loss. Beyond 10 classes, the loss must be "zero_one", or a
        :class:`~sklearn_metro.losses.CompSumLoss` without a limit.
    scores : array-like of the same shape
        Raw scores, such as those of ``decision_function``.
    score_limit : float, default=None
        The least loss is that of scores up to this size; None for no limit.

    Returns
    -------
    ndarray of shape (n_samples,)
        The regrets.

    Examples
    --------
    >>> from sklearn_metro.bounds import conditional_regret
    >>> conditional_regret("zero_one", [0.9, 0.2], [1.0, 1.0])
    array([0. , 0.6])
    >>> conditional_regret("hinge", [0.9, 0.2], [1.0, 1.0]).round(6)
    array([0. , 1.2])
    """
    truth = _check_probabilities(probabilities)
    checked = _check_scores("scores", scores, truth.shape, score_limit)
    return _regrets(loss, truth, checked, score_limit)


def minimizability_gap(
    loss: AnyLoss,
    probabilities: ArrayLike,
    hypotheses: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    score_limit: float | None = None,
) -> float:
    """Return the best risk in a model class, less the mean of the best at each input.

    The gap is 0 if one model of the class is best everywhere. It depends on the true
    probabilities, so it can be known only for a synthetic or a finite distribution.

    Parameters
    ----------
    loss : "zero_one", str, MarginLoss, MulticlassLoss or callable
        As in :func:`conditional_regret`.
    probabilities : array-like of shape (n_samples,) or (n_samples, n_classes)
        The true probabilities at each input of the distribution.
    hypotheses : array-like of shape (n_hypotheses, n_samples[, n_classes])
        The scores that models of the class give these inputs: a grid over the class, or
        only its best model. If the best one is missing, the result is too high.
    sample_weight : array-like of shape (n_samples,), default=None
        How likely each input is, up to a factor. None means equally.
    score_limit : float, default=None
        At each input the class reaches all scores up to this size; None for no limit.

    Returns
    -------
    float
        The gap.

    Examples
    --------
    Constant scores cannot suit two inputs that lean different ways:

    >>> import numpy as np
    >>> from sklearn_metro.bounds import minimizability_gap
    >>> constants = np.linspace(-3, 3, 601)[:, None] * [1, 1]
    >>> round(minimizability_gap("logistic", [0.9, 0.2], constants), 4)
    0.2754
    """
    truth = _check_probabilities(probabilities)
    shape = (len(np.atleast_1d(from_torch(hypotheses))) or 1, *truth.shape)
    scores = _check_scores("hypotheses", hypotheses, shape, score_limit)
    weight = check_sample_weight(sample_weight, len(truth))
    regrets = _regrets(loss, truth, scores, score_limit)
    return float(np.average(regrets, axis=1, weights=weight).min())


def _regrets(
    loss: AnyLoss, truth: Tensor, scores: Tensor, score_limit: float | None
) -> Array:
    """Return the regret at each input; a further first axis of scores is kept."""
    if isinstance(loss, str) and loss == "zero_one":
        if truth.ndim == 1:
            truth = torch.stack([1 - truth, truth], dim=-1)
            scores = torch.stack([0 * scores, scores], dim=-1)
        chosen = truth[torch.arange(len(truth)), scores.argmax(-1)]
        return to_numpy(truth.amax(-1) - chosen)
    risks = resolve_risks(
        loss, truth.shape[1] if truth.ndim == 2 else None, score_limit
    )
    if truth.ndim == 2 and isinstance(risks, MarginRisks):
        raise ValueError(
            "A margin loss takes one score for each row, and the probability of the "
            "positive class: pass probabilities[:, 1]."
        )
    found = risks.at(truth, scores)
    if not found.isfinite().all():
        raise ValueError("loss is NaN or infinite at some of the scores.")
    return to_numpy((found - risks.least(truth)).clamp(min=0))


def _check_probabilities(probabilities: ArrayLike) -> Tensor:
    array = np.asarray(from_torch(probabilities), dtype=np.float64)
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(
            "probabilities must have the shape (n_samples,) or (n_samples, n_classes); "
            f"got {array.shape}."
        )
    if not ((array >= 0) & (array <= 1)).all():
        raise ValueError("probabilities must lie between 0 and 1.")
    if array.ndim == 2 and not np.allclose(array.sum(1), 1):
        raise ValueError("Each row of probabilities must sum to 1.")
    return to_tensor(array)


def _check_scores(
    name: str, scores: ArrayLike, shape: tuple[int, ...], score_limit: float | None
) -> Tensor:
    array = np.asarray(from_torch(scores), dtype=np.float64)
    if array.shape != shape:
        raise ValueError(
            f"{name} has shape {array.shape}, and needs {tuple(shape)}: each model gives "
            "one score for each of the probabilities."
        )
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    if (largest := np.abs(array).max()) > check_limit(score_limit):
        raise ValueError(f"{name} reach {largest:g}, beyond score_limit={score_limit}.")
    return to_tensor(array)
