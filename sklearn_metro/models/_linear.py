"""The linear model."""

from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from .._compat import Interval, StrOptions
from .._tensors import row_blocks
from ._base import Capabilities, ScoringModel
from ._objectives import Task
from ._solver._trainer import LinearTrainer

_CAPABILITIES = Capabilities(
    training=True,
    costs=True,
    custom_loss=True,
    probabilities=True,
    cheap_candidates=True,
    linear=True,
    exact_margins=True,
    pairs=True,
    chains=True,
)


class LinearModel(ScoringModel):
    """A linear scoring function with a squared penalty; the default ``estimator``.

    It minimises the weighted mean loss plus ``alpha / 2`` times the sum of the squared
    coefficients; the intercept is free. Folds, levels and penalties are solved
    together, as the columns of one product with X, by preconditioned L-BFGS, so the
    scale of the features does not affect convergence.

    Parameters
    ----------
    alpha : "auto" or float, default="auto"
        Strength of the penalty. "auto" searches it on held-out folds; a number switches
        that search off. With ``standardize=False`` it matches
        ``LogisticRegression(C=1 / (alpha * n_samples))``.
    fit_intercept : bool, default=True
        Whether the loss is minimised over an intercept too. A tuned threshold appears
        in ``intercept_`` either way.
    standardize : "auto" or bool, default="auto"
        Whether the penalty is on features scaled to unit variance (leaving out a few
        values that would inflate a deviation over tenfold). "auto" means True,
        unless three quarters of the values of X are zero, as with counts, TF-IDF or
        one-hot codes: then only features that are over ten times out of scale are
        rescaled. ``coef_`` is always in the units of X.
    max_iter : int, default=1000
        Limit on the iterations of one solve. A ``ConvergenceWarning`` says so if a fit
        that is kept reached it.
    tol : float, default=1e-4
        A fit on a fold stops when its objective is estimated to be within this share of
        the minimum. A refit on all rows goes on to ``tol ** 2``. Where none follows, a
        margin loss that is not convex stops at ten times ``tol``.

    Attributes
    ----------
    coef_ : ndarray of shape (n_outputs, n_features)
        Coefficients, in the units of X.
    intercept_ : ndarray of shape (n_outputs,)
        Intercept.
    n_iter_ : int
        The most iterations that any of the fits behind this model took.
    n_features_in_ : int
        Number of features.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn_metro import METROClassifier
    >>> from sklearn_metro.models import LinearModel
    >>> X, y = make_classification(weights=[0.8], random_state=0)
    >>> METROClassifier(LinearModel(alpha=0.01)).fit(X, y).estimator_.coef_.shape
    (1, 20)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "alpha": [StrOptions({"auto"}), Interval(Real, 0, None, closed="left")],
        "fit_intercept": ["boolean"],
        "standardize": [StrOptions({"auto"}), "boolean"],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, 1, closed="left")],
    }

    coef_: NDArray[np.float64]
    intercept_: NDArray[np.float64]

    def __init__(
        self,
        *,
        alpha: float | str = "auto",
        fit_intercept: bool = True,
        standardize: bool | str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.max_iter = max_iter
        self.tol = tol

    @property
    def _can(self) -> Capabilities:
        return _CAPABILITIES

    def _trainer(self, task: Task) -> LinearTrainer:
        return LinearTrainer(self, task)

    def _scores(self, X: Any, device: torch.device) -> NDArray[np.float64]:
        # One product does not repay a trip to a device.
        coef = self.coef_.T
        if sparse.issparse(X):
            scores = X.astype(coef.dtype, copy=False) @ coef
        elif X.dtype == coef.dtype == np.float64:
            scores = X @ coef
        else:  # NumPy would convert all of X at once.
            coef = coef.astype(np.float64, copy=False)
            blocks = row_blocks(len(X), max(2**17 // len(coef), 64))
            scores = np.concatenate([X[rows] @ coef for rows in blocks])
        return np.asarray(scores + self.intercept_)
