"""Pairs of items, which of them won, and how far apart they are."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator

from .._caller import warn
from .._tensors import row_blocks
from .features import Matrix, as_floats, check_numeric_features, from_torch
from .folds import Rows
from .labels import distinct_labels, is_standard
from .memory import check_memory
from .weights import check_length

_LAYOUTS = (
    "Pass X of shape (n_pairs, 2, n_features), or each row as the first item's "
    "features followed by the second's."
)
_WINNERS = "y must say which item won: 0 for the first and 1 for the second."
_BLOCK_VALUES = 2**18


class Pairs:
    """Pairs that read like an X whose rows are items, two for each index.

    ``items`` holds each pair's two items one below the other, and is not copied.
    ``lead`` says which of them, 0 or 1, comes first when the pair is read.
    """

    def __init__(self, items: Matrix, lead: NDArray[Any] | None = None) -> None:
        self.items, self.dtype = items, items.dtype
        self.shape: tuple[int, ...] = (items.shape[0] // 2, *items.shape[1:])
        self.lead = np.zeros(len(self), dtype=bool) if lead is None else lead

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Rows | slice) -> Matrix:
        """Return the items of these pairs, each leader above its partner."""
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        leaders = 2 * np.asarray(rows) + self.lead[rows]
        return self.items[np.column_stack([leaders, leaders ^ 1]).ravel()]

    def blocks(self) -> Iterator[tuple[Matrix, Matrix]]:
        """Yield the leaders and their partners, a block at a time, flat and in float64."""
        # The size of a sparse matrix is its number of stored values.
        width = max(math.ceil(self.items.size / len(self)), 1)
        for rows in row_blocks(len(self), _BLOCK_VALUES // width):
            items = self[rows].astype(np.float64)
            items = items.reshape(items.shape[0], -1)
            yield items[0::2], items[1::2]

    def differences(self) -> Matrix:
        """Return each leader's features minus its partner's."""
        if sparse.issparse(self.items):
            return sparse.vstack([a - b for a, b in self.blocks()], format="csr")
        dtype = np.promote_types(self.dtype, np.float32)
        check_memory(
            math.prod(self.shape) * dtype.itemsize,
            "The differences of the pairs, which a linear model is fitted on,",
            "Fit on fewer pairs, or pass estimator=MLPModel(), which reads batches.",
        )
        differences, start = np.empty(self.shape, dtype), 0
        for leaders, partners in self.blocks():
            differences[start : start + len(leaders)] = leaders - partners
            start += len(leaders)
        return differences


def check_items(
    owner: BaseEstimator, X: Any, item_shape: tuple[int, ...] | None = None
) -> Matrix:
    """Return the checked items of X, each pair's two one below the other.

    ``owner`` counts the features of both items, whichever layout X has. Once it is
    fitted, ``item_shape`` is that of its training items.
    """
    X = _with_shape(X)
    given = tuple(X.shape[2:])
    if given:
        if X.shape[1] != 2:
            raise ValueError(
                f"X has shape {X.shape}, which is not of pairs. {_LAYOUTS}"
            )
        _check_item_shape(given, item_shape or given)
        X = X.reshape(X.shape[0], 2 * math.prod(given))
    try:
        X = check_numeric_features(owner, X, reset=item_shape is None)
    except ValueError as error:
        if "X holds text" in str(error):
            error.add_note(
                "Both items of a pair need the same encoder; the guide to "
                "PreferenceRanker shows how."
            )
        raise
    return _unstack(X, item_shape or given)


def check_single_items(X: Any, item_shape: tuple[int, ...]) -> Matrix:
    """Return checked items of the shape seen in training, one in each row."""
    X = _with_shape(X)
    if len(X.shape) > 1:
        _check_item_shape(tuple(X.shape[1:]), item_shape)
        X = X.reshape(X.shape[0], -1) if len(item_shape) > 1 else X
    # The names seen in training are those of a pair's columns, so none are compared.
    X = check_numeric_features(BaseEstimator(), X, reset=True)
    return X.reshape(X.shape[0], *item_shape)


def _with_shape(X: Any) -> Any:
    X = from_torch(X, "X")
    return X if hasattr(X, "shape") else np.asarray(X)


def _check_item_shape(given: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if given != expected:
        raise ValueError(
            f"Each item of X has shape {given}, but those of training had {expected}. "
            "score_items takes one item in a row, and the other methods a pair."
        )


def _unstack(X: Matrix, item_shape: tuple[int, ...]) -> Matrix:
    """Return rows of two items side by side as twice as many rows of one."""
    n_pairs, width = X.shape
    if width % 2:
        raise ValueError(
            f"X has {width} feature(s), which two items cannot share equally. {_LAYOUTS}"
        )
    if sparse.issparse(X):
        return sparse.csr_array(X.reshape((2 * n_pairs, width // 2)))
    return X.reshape(2 * n_pairs, *(item_shape or [width // 2]))


def winner_classes(y: NDArray[Any]) -> NDArray[Any]:
    """Return the label of a win by the first item, then that of one by the second."""
    labels = distinct_labels(y)
    if len(labels) > 2:
        raise ValueError(
            f"Only binary classification is supported, but there are {len(labels)} "
            f"classes: {labels[:10]}. {_WINNERS} Drop ties, or give each both ways."
        )
    if len(labels) == 1:  # The winner is often always in the same place.
        if not is_standard(labels):
            raise ValueError(f"y has only one class ({labels[0]!r}). {_WINNERS}")
        labels = [min(labels[0], 0), 1]
    classes = np.array(labels, dtype=y.dtype)
    # Elsewhere True, or 1 beside -1, often says that the first item won.
    if labels != [0, 1] or y.dtype == bool:
        first, second = classes.tolist()
        warn(
            f"Taking {first!r} for a win by the first item, and {second!r} for one by "
            "the second. If it is the other way round, score_items is upside down. To "
            "confirm it, pass the winner's position, 0 or 1, as y."
        )
    return classes


def check_pair_distance(
    values: Any, n_pairs: int, name: str = "pair_distance"
) -> NDArray[np.float64]:
    """Return one finite, non-negative distance for each pair."""
    distance = as_floats(name, values)
    if distance.ndim != 1:
        raise ValueError(
            f"{name} must have one value for each pair, but has shape {distance.shape}."
        )
    check_length(name, len(distance), n_pairs)
    if not np.isfinite(distance).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    # 1 - cosine of two equal vectors is often a rounding error below 0.
    if (distance < -1e-6).any():
        raise ValueError(f"{name} has negative values; it must not be a similarity.")
    return distance.clip(min=0)


def measure_pairs(
    pairs: Pairs, distance: str | Callable[[Matrix, Matrix], Any]
) -> NDArray[np.float64]:
    """Return the distance between each pair's items, whichever comes first."""
    if isinstance(distance, str):
        return np.concatenate([DISTANCES[distance](*block) for block in pairs.blocks()])
    name = "The result of distance"
    # One that depended on the order would tell which item won.
    return np.concatenate(
        [
            check_pair_distance(distance(a, b), a.shape[0], name) / 2
            + check_pair_distance(distance(b, a), a.shape[0], name) / 2
            for a, b in pairs.blocks()
        ]
    )


def _norms(rows: Matrix) -> NDArray[np.float64]:
    return np.asarray(np.sqrt((rows * rows).sum(axis=1)))


def _cosine(a: Matrix, b: Matrix) -> NDArray[np.float64]:
    """Return 1 - cosine; a zero vector is at 1 from any other, and at 0 from itself."""
    norm_a, norm_b = _norms(a), _norms(b)
    product = norm_a * norm_b
    distance = 1 - (a * b).sum(axis=1) / np.where(product > 0, product, 1)
    # Rounding errors must not be scaled up to margins where all items are parallel.
    return np.where((distance > 1e-12) & (norm_a + norm_b > 0), distance, 0.0)


DISTANCES: dict[str, Callable[[Matrix, Matrix], NDArray[np.float64]]] = {
    "cosine": _cosine,
    "euclidean": lambda a, b: _norms(a - b),
    "uniform": lambda a, b: np.ones(a.shape[0]),
}
