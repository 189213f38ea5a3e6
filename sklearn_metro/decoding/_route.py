"""Ask a deferral system for its actions from outside a Pipeline or a search."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._inputs.experts import taken_by
from .._inputs.nested import reach_deferral


def route(
    estimator: Any,
    X: Any,
    *,
    available: ArrayLike | None = None,
    capacity: ArrayLike | None = None,
) -> NDArray[np.intp]:
    """Say whom to ask about each row, through any pipelines and searches.

    To pass the rows' ``costs``, or the answers so far, use :func:`predict_through`.

    Parameters
    ----------
    estimator : fitted estimator
        A :class:`~sklearn_metro.TwoStageDeferral` or a
        :class:`~sklearn_metro.SequentialDeferral`, or a Pipeline, search or
        ``FrozenEstimator`` that ends in one.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows, as ``estimator`` takes them.
    available : array-like of bool, default=None
        Which experts can be asked: of shape (n_experts,) or (n_samples, n_experts).
    capacity : int or array-like of shape (n_experts,), default=None
        The most rows of this batch that each expert takes. If given, the result is that
        of :meth:`~sklearn_metro.TwoStageDeferral.assign`, and depends on the batch.

    Returns
    -------
    ndarray of shape (n_samples,)
        0 for the model, ``j`` for expert ``j``, and ``n_experts + 1`` to abstain.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn_metro import TwoStageDeferral
    >>> from sklearn_metro.decoding import route
    >>> X, y = load_iris(return_X_y=True)
    >>> pipeline = make_pipeline(StandardScaler(), TwoStageDeferral(abstain_cost=0.1))
    >>> route(pipeline.fit(X, y), X[[0, 70]])
    array([0, 1])
    """
    system, X = reach_deferral(estimator, X)
    method = (
        system.route if capacity is None else getattr(system, "assign", system.route)
    )
    given = taken_by(method, available=available, capacity=capacity)
    return np.asarray(method(X, **given))
