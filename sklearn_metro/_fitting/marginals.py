"""The marginals that the rules read: those of each row's candidate labels, or else 0."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._inputs.folds import Fold, Rows, hold_out_fewer
from .._tensors import BLOCK_SCORES, row_blocks
from .._top_k import stored
from .label_calibration import RowScores

# A rule for sets of labels reads so many candidates, unless the sets are large.
_USUAL_CANDIDATES = 100


def candidates_for_sets(labels: Any, weight: NDArray[np.float64]) -> int:
    """Return how many candidates of a row are ample for sets like those of a CSR matrix."""
    large = int(np.quantile(np.diff(labels.indptr)[weight > 0], 0.99))
    return int(min(max(_USUAL_CANDIDATES, 2 * large), labels.shape[1]))


def as_matrix(values: NDArray[Any], labels: NDArray[np.intp], n_labels: int) -> Any:
    """Return the values of some labels of each row: dense if those are all, else CSR."""
    return values if values.shape[1] == n_labels else stored(values, labels, n_labels)


def given_blocks(X: Any, n_candidates: int) -> Iterator[Any]:
    """Yield blocks of checked marginals; sparse ones keep what they store."""
    for rows in row_blocks(X.shape[0], BLOCK_SCORES * X.shape[0] // max(X.size, 1)):
        if sparse.issparse(X):
            yield sparse.csr_array(X[rows])
        else:
            yield as_matrix(*_best(X[rows], n_candidates), X.shape[1])


def given_rows(
    X: Any, weight: NDArray[np.float64], n_candidates: int, seed: int
) -> tuple[Any, Rows]:
    """Return the checked marginals to tune on, as CSR, and which rows those are."""
    rows = np.flatnonzero(weight)
    if sparse.issparse(X):
        return sparse.csr_array(X if len(rows) == len(weight) else X[rows]), rows
    ((_, kept),) = hold_out_fewer([Fold(rows, rows)], n_candidates, seed)
    blocks = [
        stored(*_best(X[kept[block]], n_candidates), X.shape[1])
        for block in row_blocks(len(kept), BLOCK_SCORES // X.shape[1])
    ]
    return sparse.vstack(blocks, format="csr"), kept


def _best(X: NDArray[Any], n_candidates: int) -> tuple[NDArray[Any], NDArray[np.intp]]:
    values = X if X.dtype == np.float32 else X.astype(np.float64, copy=False)
    return RowScores.of(values).best(n_candidates)[:2]
