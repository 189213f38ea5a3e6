"""Simulated experts for any classification data."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.preprocessing import scale
from sklearn.utils import check_array, check_random_state

from .._compat import Interval, StrOptions, validate_params
from .._inputs.labels import check_labels
from .._inputs.seeds import RandomStateLike
from .._inputs.weights import check_length, count_rows

_SHARE = [Interval(Real, 0, 1, closed="both")]


@validate_params(
    {
        "n_experts": [Interval(Integral, 1, None, closed="left")],
        "speciality": [StrOptions({"region", "class"})],
        "accuracy": _SHARE,
        "accuracy_elsewhere": _SHARE,
        "missing": _SHARE,
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=True,
)
def make_expert_predictions(
    X: Any,
    y: ArrayLike,
    n_experts: int = 2,
    *,
    speciality: str = "region",
    accuracy: float = 0.95,
    accuracy_elsewhere: float = 0.5,
    missing: float = 0.0,
    random_state: RandomStateLike = None,
) -> NDArray[Any]:
    """Simulate the answers of experts who each have a speciality of their own.

    A wrong answer is one of the other classes, at random. Call this once, before the
    rows are split, so that training and test rows have the same experts.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows; numeric if ``speciality="region"``.
    y : array-like of shape (n_samples,)
        Their true classes.
    n_experts : int, default=2
        The number of experts. A single one is a specialist in about half of the rows.
    speciality : {"region", "class"}, default="region"
        "region" gives each expert a random direction in the standardised features, and
        the rows that lie further along it than along any other. "class" deals the sorted
        classes out to the experts in turn.
    accuracy : float, default=0.95
        The probability that an expert is right within the speciality.
    accuracy_elsewhere : float, default=0.5
        The same on the other rows.
    missing : float, default=0.0
        The probability that an answer is missing.
    random_state : int or RandomState, default=None
        Seeds the specialities and the answers.

    Returns
    -------
    ndarray of shape (n_samples, n_experts)
        Labels of the kind in ``y``. With ``missing`` above 0, numbers come as floats with
        NaN, and strings as objects with None.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_metro.datasets import make_expert_predictions
    >>> X, y = load_iris(return_X_y=True)
    >>> answers = make_expert_predictions(X, y, 3, speciality="class", accuracy=1.0)
    >>> (answers[y == 2, 2] == 2).all().item()
    True
    """
    classes, truth = np.unique(check_labels(y), return_inverse=True)
    check_length("y", len(truth), count_rows(X))
    if len(classes) < 2:
        raise ValueError("y has only one class, so no expert could be wrong.")
    rng, n_fields = check_random_state(random_state), max(n_experts, 2)
    if speciality == "class":
        field = truth % n_fields
    else:
        X = scale(check_array(X, accept_sparse="csr", dtype=float), with_mean=False)
        field = scale(X @ rng.normal(size=(X.shape[1], n_fields))).argmax(axis=1)

    at_home = field[:, None] == np.arange(n_experts)
    right = rng.random(at_home.shape) < np.where(at_home, accuracy, accuracy_elsewhere)
    slip = np.where(right, 0, rng.randint(1, len(classes), at_home.shape))
    answers: NDArray[Any] = classes[(truth[:, None] + slip) % len(classes)]
    if missing:
        numeric = answers.dtype.kind in "biuf"
        answers = answers.astype(float if numeric else object)
        answers[rng.random(answers.shape) < missing] = np.nan if numeric else None
    return answers
