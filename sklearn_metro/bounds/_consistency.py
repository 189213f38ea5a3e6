"""The bound of a classification loss: in closed form, searched for, or refuted."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.optimize import isotonic_regression

from .._tensors import to_numpy, to_tensor
from ._bound import Array, ConsistencyBound
from ._resolve import AnyLoss, resolve_risks
from ._risks import Risks


def consistency_bound(
    loss: AnyLoss, *, n_classes: int | None = None, score_limit: float | None = None
) -> ConsistencyBound:
    """Return the bound that a loss puts on the classification error.

    It is in closed form where the loss knows one. Otherwise it is the lower convex
    envelope of the worst cases that a search finds. Read more in the
    :ref:`guide <bounds>`.

    Parameters
    ----------
    loss : str, MarginLoss, MulticlassLoss or callable
        A callable takes float64 tensors and returns one loss for each row. It is
        ``loss(margins)`` without ``n_classes``, and ``loss(scores, y)`` with it; then it
        must treat all classes alike. It need not be convex or differentiable.
    n_classes : int, default=None
        The number of classes, for a multi-class loss. A search takes up to 100.
    score_limit : float, default=None
        The model can give each input any scores from ``-score_limit`` to
        ``score_limit``, and no others. None means any scores, as for a linear model with
        a free intercept.

    Returns
    -------
    ConsistencyBound
        The error transformation and its inverse.

    See Also
    --------
    find_counterexample : Test a claimed bound.
    cost_sensitive_bound : The bound for unequal costs.

    Examples
    --------
    >>> from sklearn_metro.bounds import consistency_bound
    >>> bound = consistency_bound("logistic")
    >>> round(bound.inverse_transform(0.02), 4), bound.growth_rate
    (0.1993, 2.0)
    >>> consistency_bound(lambda margins: (-margins).relu()).is_calibrated
    False
    """
    risks = resolve_risks(loss, n_classes, score_limit)
    known = risks.closed_form(torch.ones(1, dtype=torch.float64))
    if known is not None:
        kind = "tight" if known.tight else "valid"
        return ConsistencyBound(partial(_closed_form, risks), kind)
    regrets, values = map(to_numpy, risks.worst_cases()[:2])
    knots, heights = _convex_envelope(regrets, values)
    line: Callable[..., Any] = partial(np.interp, xp=knots, fp=heights)
    return ConsistencyBound(line, "estimate")


def _closed_form(risks: Risks, regrets: Array) -> Array:
    known = risks.closed_form(to_tensor(regrets))
    assert known is not None
    return to_numpy(known.values)


def _convex_envelope(regrets: Array, values: Array) -> tuple[Array, Array]:
    """Return the knots of a broken line under the convex envelope of the values.

    It meets the envelope at the regrets. Between two of them a chord would promise too
    much, so the line follows the chords on either side, extended until they cross.
    """
    widths = np.diff(regrets)
    slopes = np.diff(values[1:], prepend=0) / widths
    slopes = isotonic_regression(slopes, weights=widths).x.clip(min=0)
    heights = np.append(0, np.cumsum(slopes * widths))
    # Nothing limits the slope at the end; that of the exponential loss is infinite.
    before, after = np.append(0, slopes[:-1]), np.append(slopes[1:], 1e6 * slopes[-1])
    runs = widths * (after - slopes) / np.maximum(after - before, 1e-300)
    between = np.arange(1, len(regrets))
    return (
        np.insert(regrets, between, np.minimum(regrets[:-1] + runs, regrets[1:])),
        np.insert(heights, between, heights[:-1] + runs * before),
    )


def find_counterexample(
    loss: AnyLoss,
    claim: Callable[[Array], ArrayLike],
    *,
    n_classes: int | None = None,
    score_limit: float | None = None,
) -> dict[str, Any] | None:
    """Search for an input at which ``claim(regret) <= surrogate regret`` is false.

    The search can refute a bound, and cannot prove one. It uses no closed form.

    Parameters
    ----------
    loss : str, MarginLoss, MulticlassLoss or callable
        As in :func:`consistency_bound`.
    claim : callable
        The claimed error transformation. It maps an array of regrets between 0 and 1 to
        the least surrogate regret of each.
    n_classes : int, default=None
        The number of classes, for a multi-class loss; up to 100.
    score_limit : float, default=None
        The largest size of a score; None for no limit.

    Returns
    -------
    dict or None
        The case that falls furthest short of the claim, if any: its "probabilities" and
        "scores", as one row for :func:`conditional_regret`, with their "regret" and
        "surrogate_regret".

    Examples
    --------
    >>> from sklearn_metro.bounds import find_counterexample
    >>> find_counterexample("hinge", lambda t: t) is None
    True
    >>> case = find_counterexample("quadratic", lambda t: t)
    >>> round(case["regret"], 3), round(case["surrogate_regret"], 3)
    (0.5, 0.25)
    """
    if not callable(claim):
        raise TypeError(
            "claim must be a function of the regret, such as lambda t: t or a bound's "
            f"transform; got {claim!r}."
        )
    risks = resolve_risks(loss, n_classes, score_limit)
    regrets, found, probabilities, scores = map(to_numpy, risks.worst_cases())
    claimed = np.asarray(claim(regrets.copy()), dtype=np.float64)
    if claimed.shape != regrets.shape or np.isnan(claimed).any():
        raise ValueError(
            "claim must map an array of regrets, which includes 0 and 1, to an array of "
            "the same shape without NaN."
        )
    # The search's own error must not count against the claim.
    shortfall = claimed - found * (1 + 1e-6) - 1e-8 * risks.size
    worst = shortfall.argmax()
    if shortfall[worst] <= 0:
        return None
    return {
        "probabilities": probabilities[[worst]],
        "scores": scores[[worst]],
        "regret": float(regrets[worst]),
        "surrogate_regret": float(found[worst]),
    }
