"""What the measures of a ranking need beyond the labels' counts."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Ranking(NamedTuple):
    """The true labels as a CSR array, each row's k best labels in order, and its weight."""

    labels: Any
    ranked: NDArray[np.intp]
    weight: NDArray[np.float64]

    def ndcg(self, zero_division: float) -> float:
        """Return the rows' mean of their discounted hits, over the most possible."""
        n_rows, k = self.ranked.shape
        hits = self.labels[np.arange(n_rows).repeat(k), self.ranked.ravel()]
        discounts = 1 / np.log2(np.arange(k) + 2)
        sizes = np.diff(self.labels.indptr)
        values = hits.reshape(n_rows, k) @ discounts
        values /= discounts.cumsum()[sizes.clip(1, k) - 1]
        values[sizes == 0] = zero_division
        weight = self.weight * ~np.isnan(values)
        if not weight.any():
            return math.nan
        return float(np.average(np.nan_to_num(values), weights=weight))

    def best_precision(self, gains: NDArray[np.float64]) -> float:
        """Return the highest precision at k, if a hit on each label counts as its gain."""
        starts, k = self.labels.indptr, self.ranked.shape[1]
        rows = np.arange(len(self.weight)).repeat(np.diff(starts))
        values = gains[self.labels.indices]
        values = values[np.lexsort((-values, rows))]
        is_among_k = np.arange(len(rows)) - starts[rows] < k
        return float((values * is_among_k) @ self.weight[rows] / self.weight.sum() / k)
