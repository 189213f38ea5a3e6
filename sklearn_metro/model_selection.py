"""Folds for multi-label data."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import (
    BaseCrossValidator,
)

from ._inputs.multilabel import check_label_matrix
from ._inputs.seeds import RandomStateLike, get_seed
from ._inputs.splitting import deal_labels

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
        folds = deal_labels(labels, np.ones(self.n_splits), get_seed(self.random_state))
        for fold in range(self.n_splits):
            yield folds == fold
