"""Multi-label data in which most labels are rare."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse, special

from .._compat import Interval, validate_params
from .._inputs.seeds import RandomStateLike, get_seed
from .._tensors import row_blocks

_COUNT = [Interval(Integral, 1, None, closed="left")]


@validate_params(
    {
        "n_samples": _COUNT,
        "n_features": _COUNT,
        "n_labels": _COUNT,
        "cardinality": [Interval(Real, 0, None, closed="neither")],
        "exponent": [Interval(Real, 0, 10, closed="both")],
        "signal": [Interval(Real, 0, 10, closed="both")],
        "return_marginals": ["boolean"],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=True,
)
def make_long_tail(
    n_samples: int = 1000,
    n_features: int = 20,
    *,
    n_labels: int = 50,
    cardinality: float = 3.0,
    exponent: float = 1.0,
    signal: float = 2.0,
    return_marginals: bool = False,
    random_state: RandomStateLike = None,
) -> tuple[Any, ...]:
    """Draw rows whose labels' frequencies follow a power law.

    Features are standard normal. Given them, labels are independent, and each follows
    a logistic model along a random direction.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of rows.
    n_features : int, default=20
        The number of features.
    n_labels : int, default=50
        The number of labels, from the commonest to the rarest.
    cardinality : float, default=3.0
        The mean number of labels in a row.
    exponent : float, default=1.0
        The prior of the j-th label is proportional to ``j ** -exponent``.
    signal : float, default=2.0
        The standard deviation of a label's log-odds; with 0 the features say nothing.
    return_marginals : bool, default=False
        Whether to return the true probabilities too.
    random_state : int or RandomState, default=None
        Seeds the data. None is the seed 0.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The features.
    Y : csr_array of shape (n_samples, n_labels)
        The labels, as 0 and 1.
    marginals : ndarray of shape (n_samples, n_labels)
        Each label's true probability, if ``return_marginals``.

    Examples
    --------
    >>> from sklearn_metro.datasets import make_long_tail
    >>> X, Y = make_long_tail(n_labels=100, random_state=0)
    >>> bool(Y.sum(axis=0)[0] > 20 * Y.sum(axis=0)[-1])
    True
    """
    priors = np.arange(1.0, n_labels + 1) ** -exponent
    priors *= cardinality / priors.sum()
    if priors[0] >= 1:
        raise ValueError(
            f"The commonest label would need a prior of {priors[0]:.2f}. Lower "
            f"cardinality below {cardinality / priors[0]:.2f}, lower exponent, or raise "
            "n_labels."
        )
    generator = np.random.default_rng(get_seed(random_state))
    coef = generator.standard_normal((n_features, n_labels))
    coef *= signal / np.linalg.norm(coef, axis=0)
    intercept = _intercepts(priors, signal)
    X = generator.standard_normal((n_samples, n_features))
    labels, marginals = [], []
    for rows in row_blocks(n_samples, 2**22 // n_labels):
        block = special.expit(X[rows] @ coef + intercept)
        labels.append(sparse.csr_array(generator.random(block.shape) < block))
        if return_marginals:
            marginals.append(block)
    Y = sparse.vstack(labels, format="csr", dtype=np.int64)
    return (X, Y, np.vstack(marginals)) if return_marginals else (X, Y)


def _intercepts(priors: Any, signal: float) -> Any:
    """Return the intercepts that give these priors, read off a table of the reverse."""
    normal = np.linspace(-8, 8, 401)
    density = special.softmax(-(normal**2) / 2)
    intercepts = np.linspace(-100, 60, 1601)
    means = special.expit(intercepts[:, None] + signal * normal) @ density
    return np.interp(np.log(priors), np.log(means), intercepts)
