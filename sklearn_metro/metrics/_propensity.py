"""Precision at k for labels that were recorded only in part."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._inputs.features import from_torch
from .._inputs.multilabel import check_label_matrix


class PropensityPrecision:
    """Instance precision at k, with each hit divided by its label's propensity.

    A propensity is the chance that a relevant label was recorded. The score estimates
    the precision against all relevant labels, and can exceed 1 unless it is normalised.

    Parameters
    ----------
    propensities : array-like of shape (n_labels,)
        Numbers above 0 and at most 1.
    normalize : bool, default=False
        Whether to divide by the best score that any ranking could reach on the same rows.
        That is the PSP@k of the Extreme Classification Repository and of napkinXC.

    References
    ----------
    H. Jain, Y. Prabhu and M. Varma, "Extreme Multi-label Loss Functions for
    Recommendation, Tagging, Ranking & Other Missing Label Applications", KDD 2016.

    Examples
    --------
    >>> from sklearn_metro.metrics import PropensityPrecision, at_k_score
    >>> metric = PropensityPrecision([1.0, 0.5, 0.25])
    >>> at_k_score([[0, 1, 1]], [[0.9, 0.8, 0.1]], metric, k=2)
    1.0
    """

    normalize = False  # For instances that were saved without it.

    def __init__(self, propensities: ArrayLike, *, normalize: bool = False) -> None:
        values = np.array(from_torch(propensities), dtype=np.float64)
        if values.ndim != 1 or not ((values > 0) & (values <= 1)).all():
            raise ValueError(
                "propensities must be a vector of numbers above 0 and at most 1. If "
                "yours are inverse propensities, pass their reciprocals."
            )
        self.propensities, self.normalize = values, normalize

    @classmethod
    def from_labels(
        cls, y: Any, *, a: float = 0.55, b: float = 1.5, normalize: bool = False
    ) -> Self:
        """Estimate the propensities from how often each label occurs in training.

        A label on ``c`` of ``n`` rows gets ``1 / (1 + (ln n - 1) ((b + 1) / (c + b))^a)``.

        Parameters
        ----------
        y : {array-like, sparse matrix} of shape (n_samples, n_labels)
            The training labels.
        a, b : float, default=0.55 and 1.5
            The positive constants of that model.
        normalize : bool, default=False
            Whether to divide by the best score that could be reached.

        Returns
        -------
        PropensityPrecision
            The metric.
        """
        if not (0 < a < math.inf and 0 < b < math.inf):
            raise ValueError(f"a and b must be finite and above 0; got {a!r}, {b!r}.")
        labels = check_label_matrix(y).matrix
        propensities = label_propensities(labels.sum(0), labels.shape[0], a, b)
        return cls(propensities, normalize=normalize)

    def __repr__(self) -> str:
        values = np.array2string(self.propensities, threshold=6, precision=3)
        option = ", normalize=True" if self.normalize else ""
        return f"PropensityPrecision({values}{option})"


def label_propensities(
    positives: NDArray[Any], total: float, a: float = 0.55, b: float = 1.5
) -> NDArray[np.float64]:
    """Return the propensities of labels with these counts among ``total`` rows."""
    odds = max(math.log(total) - 1, 0) * ((b + 1) / (positives + b)) ** a
    return np.asarray(1 / (1 + odds))
