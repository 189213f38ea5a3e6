"""Folds of rows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._caller import warn
from .memory import working_bytes

Rows = NDArray[np.signedinteger[Any]]

# From here on, the indices of the folds are worth keeping in half the bytes.
_MANY_ROWS = 2**20
# A held-out score is kept for several candidates, and copied while it is judged.
_BYTES_PER_SCORE = 32
_FEWEST_HELD_OUT = 1000


class Fold(NamedTuple):
    """The rows to train on, and the rows held out."""

    train: Rows
    test: Rows

    @classmethod
    def whole(cls, weight: NDArray[np.float64]) -> "Fold":
        """Return the fold that trains on every row with weight, and holds none out."""
        rows = np.flatnonzero(weight)
        return cls(rows, rows[:0])


def hold_out_fewer(folds: list[Fold], n_scores: int, seed: int) -> list[Fold]:
    """Hold out a random sample, if ``n_scores`` a row would exceed the working memory.

    The folds train on the same rows as before.
    """
    n_rows = sum(len(fold.test) for fold in folds)
    most = max(working_bytes() / (_BYTES_PER_SCORE * n_scores), _FEWEST_HELD_OUT)
    if n_rows <= most:
        return folds
    random, thinned = np.random.default_rng(seed), []
    for train, test in folds:
        size = max(int(most * len(test) / n_rows), 1)
        thinned.append(Fold(train, np.sort(random.choice(test, size, replace=False))))
    needed = math.ceil(n_rows * n_scores * _BYTES_PER_SCORE / 2**20)
    warn(
        f"Tuning on {sum(len(fold.test) for fold in thinned):,} of the {n_rows:,} "
        f"held-out rows, since each has {n_scores:,} values. To tune on all, call "
        f"sklearn.set_config(working_memory={needed})."
    )
    return thinned


def dealt_folds(rows: Rows, dealt: NDArray[Any]) -> list[Fold]:
    """Return the folds that hold out, in turn, the rows dealt each number."""
    if len(rows) > _MANY_ROWS and rows[-1] < 2**31:
        rows = rows.astype(np.int32)
    return [Fold(rows[dealt != fold], rows[dealt == fold]) for fold in np.unique(dealt)]


def slights_rows(folds: Sequence[Fold], weight: NDArray[np.float64]) -> bool:
    """Say whether some rows are trained on by fewer folds than others.

    The mean of the fold models then slights them, as it does the newest rows of folds in
    time order.
    """
    counts = np.zeros(len(weight), np.min_scalar_type(len(folds)))
    for fold in folds:
        counts[fold.train] += 1
    return bool(np.ptp(counts[weight > 0]))
