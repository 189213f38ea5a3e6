"""Check data that goes with the rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .features import as_floats


def count_rows(X: Any) -> int:
    """Return the number of rows of an array, frame, sparse matrix or list."""
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def check_length(name: str, length: int, n_rows: int) -> None:
    """Refuse data that does not have one entry for each row."""
    if length != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: {name} has {length} entries for "
            f"{n_rows} rows. Pass one for each row."
        )


def check_sample_weight(sample_weight: Any, n_rows: int) -> NDArray[np.float64]:
    """Return finite, non-negative weights that are not all zero; ones for None."""
    if n_rows == 0:
        raise ValueError("Found 0 sample(s), but at least one row is needed.")
    if sample_weight is None:
        return np.ones(n_rows)
    weight = as_floats("sample_weight", sample_weight)
    if weight.ndim == 0:
        weight = np.full(n_rows, weight)
    if weight.ndim != 1:
        raise ValueError(
            f"sample_weight must have one dimension, but has shape {weight.shape}."
        )
    check_length("sample_weight", len(weight), n_rows)
    if not np.isfinite(weight).all():
        raise ValueError("sample_weight contains NaN or infinity. Use 0 to drop a row.")
    if weight.min() < 0:
        raise ValueError("sample_weight has negative values. Use 0 to drop a row.")
    if weight.max() == 0:
        raise ValueError(
            "sample_weight is all zero. At least one weight must be non-zero."
        )
    return weight


def as_row_counts(weight: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return weights as numbers of rows, to tell how much evidence there is.

    Weights whose mean is below 1 are scaled up to it: normalising does not lose rows.
    Others are returned as they are, not copied.
    """
    mean = weight.sum() / np.count_nonzero(weight)
    return weight if mean >= 1 else np.asarray(weight / mean)


def counts_of_rows(
    counts: NDArray[np.float64], rows: NDArray[Any]
) -> NDArray[np.float64]:
    """Return the counts of some rows; one that recurs is no further evidence."""
    taken = counts[rows]
    taken /= np.bincount(rows).astype(np.int32)[rows]
    return np.asarray(taken)


def look_like_sampling(weight: NDArray[np.float64], codes: NDArray[Any]) -> bool:
    """Say whether whole-number weights more likely undo a sampling than count rows.

    Counts of repeated rows start at 1 in each class, and take the values in between.
    """
    used = weight > 0
    levels = np.unique(weight[used])
    has_gap = len(levels) <= 10 and (levels[1:] > 2.5 * levels[:-1]).any()
    singles = codes[used & (weight < 1.5)]
    return bool(has_gap or not np.isin(np.unique(codes[used]), singles).all())
