"""Folds for multi-label data."""

import warnings
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import (
    BaseCrossValidator,
    RepeatedStratifiedKFold,
    StratifiedGroupKFold,
    StratifiedKFold,
)

from ._inputs.folds import Fold, check_cv, check_none_empty, dealt_folds, given_folds
from ._inputs.multilabel import check_label_matrix
from ._inputs.seeds import RandomStateLike, get_seed

__all__ = ["MultilabelStratifiedKFold"]


class MultilabelStratifiedKFold(BaseCrossValidator):
    """Shuffled folds that share out each label's positive rows evenly.

    Labels are dealt from the rarest to the commonest, each row going to the fold that
    has the fewest of that label. This follows the idea of iterative stratification, with
    the order of the labels fixed at the start. The folds' sizes can differ a little.

    Parameters
    ----------
    n_splits : int, default=5
        Number of folds, at least 2.
    random_state : int or RandomState, default=None
        Seeds the shuffle. None is the seed 0, so every call gives the same folds.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_metro.model_selection import MultilabelStratifiedKFold
    >>> Y = np.array([[1, 0]] * 3 + [[0, 1]] * 6)
    >>> [Y[test].sum(0).tolist() for _, test in MultilabelStratifiedKFold(3).split(Y, Y)]
    [[1, 2], [1, 2], [1, 2]]
    """

    def __init__(
        self, n_splits: int = 5, *, random_state: RandomStateLike = None
    ) -> None:
        if not isinstance(n_splits, Integral) or int(n_splits) < 2:
            raise ValueError(
                f"n_splits must be an integer of 2 or more; got {n_splits!r}."
            )
        self.n_splits: int = n_splits
        self.random_state: RandomStateLike = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds."""
        return self.n_splits

    def _iter_test_masks(
        self, X: Any = None, y: Any = None, groups: Any = None
    ) -> Iterator[NDArray[np.bool_]]:
        labels = check_label_matrix(y).matrix
        if labels.shape[0] < self.n_splits:
            raise ValueError(
                f"Cannot make {self.n_splits} folds of n_samples={labels.shape[0]}."
            )
        folds = _deal(labels, np.ones(self.n_splits), get_seed(self.random_state))
        for fold in range(self.n_splits):
            yield folds == fold


def _deal(labels: Any, shares: NDArray[np.float64], seed: int) -> NDArray[np.intp]:
    """Return each row's fold, given the relative sizes that the folds should have."""
    n_rows, n_folds = labels.shape[0], len(shares)
    order = np.random.RandomState(seed).permutation(n_rows)
    columns = labels[order].tocsc()
    folds, sizes = np.full(n_rows, -1), np.zeros(n_folds)

    def deal(rows: NDArray[Any]) -> None:
        known = folds[rows]
        free = rows[known < 0]
        if not len(free):
            return
        # Every fold queues for its next rows; among equals, the emptier fold goes first.
        taken = np.bincount(known[known >= 0], minlength=n_folds)
        ahead = np.arange(len(free))[:, None]
        need, room = ((ahead + have + 0.5) / shares for have in (taken, sizes))
        folds[free] = np.lexsort((room.ravel(), need.ravel()))[: len(free)] % n_folds
        sizes[:] += np.bincount(folds[free], minlength=n_folds)

    for label in np.argsort(np.diff(columns.indptr), kind="stable"):
        deal(columns.indices[columns.indptr[label] : columns.indptr[label + 1]])
    deal(np.arange(n_rows))
    return folds[np.argsort(order)]


def _label_folds(
    cv: Any, X: Any, labels: Any, weight: NDArray[np.float64], *, groups: Any, seed: int
) -> list[Fold]:
    """Turn an estimator's ``cv`` into one fixed list of folds, for a CSR label matrix."""
    check_cv(cv, groups, len(weight))
    if isinstance(cv, StratifiedKFold | StratifiedGroupKFold | RepeatedStratifiedKFold):
        raise ValueError(
            f"cv={type(cv).__name__} cannot stratify many labels. Use a number, "
            "MultilabelStratifiedKFold, or GroupKFold."
        )
    if not isinstance(cv, Real):
        folds = given_folds(cv, X, labels, weight, groups=groups, seed=seed)
        return check_none_empty(folds)

    rows = np.flatnonzero(weight)
    if len(rows) < 2:
        raise ValueError("There is 1 sample with weight; rows must be held out.")
    if not isinstance(cv, Integral):
        held = _deal(labels[rows], np.array([1 - float(cv), float(cv)]), seed) == 1
        if held.all() or not held.any():
            raise ValueError(f"cv={cv} leaves one part of the {len(rows)} rows empty.")
        return [Fold(rows[~held], rows[held])]
    if len(rows) < int(cv):
        warnings.warn(
            f"Using {len(rows)} folds instead of {cv}: one a row.", stacklevel=2
        )
    dealt = _deal(labels[rows], np.ones(min(int(cv), len(rows))), seed)
    return dealt_folds(rows, dealt)
