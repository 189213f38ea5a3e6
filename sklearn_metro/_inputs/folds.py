"""Turn ``cv`` into one fixed list of folds."""

import math
import warnings
from copy import deepcopy
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedKFold

from .memory import working_bytes
from .weights import check_length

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


def class_folds(
    cv: Any,
    X: Any,
    codes: NDArray[Any],
    weight: NDArray[np.float64],
    *,
    groups: Any,
    seed: int,
) -> list[Fold]:
    """Split once, so that every candidate is judged on the same rows.

    ``codes`` holds each row's class, as a boolean or an index. Rows without weight are
    in no fold. Every training part holds two classes at least, and so do the held-out
    parts taken together.
    """
    check_cv(cv, groups, len(codes))
    if isinstance(cv, Real):
        folds = _stratified_folds(cv, codes, np.flatnonzero(weight), seed)
    else:
        given = given_folds(cv, X, codes.astype(int), weight, groups=groups, seed=seed)
        folds = _usable(given, codes)
    n_classes = int(codes.max()) + 1
    return hold_out_fewer(folds, n_classes, seed) if n_classes > 2 else folds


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
    warnings.warn(
        f"Tuning on {sum(len(fold.test) for fold in thinned):,} of the {n_rows:,} "
        f"held-out rows, since each has {n_scores:,} values. To tune on all, call "
        f"sklearn.set_config(working_memory={needed}).",
        stacklevel=2,
    )
    return thinned


def _usable(folds: list[Fold], codes: NDArray[Any]) -> list[Fold]:
    usable = [f for f in folds if _has_two_classes(codes[f.train]) and len(f.test)]
    if not usable or not _has_two_classes(
        codes[np.concatenate([f.test for f in usable])]
    ):
        raise ValueError(
            "cv must give folds with both classes among the training rows and among "
            "the held-out rows. Use a stratified splitter, or an integer."
        )
    if len(usable) < len(folds):
        warnings.warn(
            f"Leaving out {len(folds) - len(usable)} of the {len(folds)} folds of cv, "
            "which train on one class only or hold nothing out.",
            stacklevel=2,
        )
    return usable


def check_cv(cv: Any, groups: Any, n_rows: int) -> None:
    """Refuse a ``cv`` that is a word, and groups that it would not use."""
    if isinstance(cv, str):
        raise ValueError(
            f"cv={cv!r} is not a number, a splitter or a list of folds. To tune a fitted "
            "model, wrap it in FrozenEstimator."
        )
    if groups is not None:
        check_length("groups", len(groups), n_rows)
        if not hasattr(cv, "split"):
            raise ValueError(
                "groups would be ignored by this cv. Pass a splitter that uses them, "
                "such as GroupKFold, or StratifiedGroupKFold for classes."
            )


def _has_two_classes(codes: NDArray[Any]) -> bool:
    return bool(len(codes) and codes.min() < codes.max())


def _stratified_folds(
    cv: Any, codes: NDArray[Any], rows: Rows, seed: int
) -> list[Fold]:
    labels = codes[rows].astype(np.min_scalar_type(int(codes.max())))
    # A few rare classes among many are no reason to use fewer folds.
    second = int(np.sort(np.bincount(labels, minlength=2))[-2])
    if second <= 1:
        warnings.warn(
            "One class has a single row, so no fold can be held out: the model is "
            "tuned on its own training rows, and its scores there are optimistic.",
            stacklevel=3,
        )
        return [Fold(rows, rows)]
    if not isinstance(cv, Integral):
        return [_stratified_split(cv, labels, rows, seed)]
    if second < int(cv):
        warnings.warn(
            f"One class has only {second} rows: using {second} folds instead of {cv}.",
            stacklevel=3,
        )
    splitter = StratifiedKFold(min(int(cv), second), shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        dealt = np.empty(len(rows), np.min_scalar_type(splitter.n_splits))
        for fold, (_, held) in enumerate(splitter.split(labels, labels)):
            dealt[held] = fold
    return dealt_folds(rows, dealt)


def dealt_folds(rows: Rows, dealt: NDArray[Any]) -> list[Fold]:
    """Return the folds that hold out, in turn, the rows dealt each number."""
    if len(rows) > _MANY_ROWS and rows[-1] < 2**31:
        rows = rows.astype(np.int32)
    return [Fold(rows[dealt != fold], rows[dealt == fold]) for fold in np.unique(dealt)]


def _stratified_split(
    share: float, labels: NDArray[Any], rows: Rows, seed: int
) -> Fold:
    """Hold out a share of each class, but never none or all of one."""
    order = np.random.RandomState(seed).permutation(len(rows))
    held = np.zeros(len(rows), dtype=bool)
    for label in np.unique(labels):
        members = order[labels[order] == label]
        held[members[: np.clip(round(share * len(members)), 1, len(members) - 1)]] = (
            True
        )
    return Fold(rows[~held], rows[held])


def given_folds(
    cv: Any, X: Any, y: Any, weight: NDArray[np.float64], *, groups: Any, seed: int
) -> list[Fold]:
    """Return the folds of a splitter or a list, without the rows that have no weight."""
    if hasattr(cv, "split"):
        # A copy with its own seed leaves the user's and the global generator alone.
        cv = deepcopy(cv)
        if getattr(cv, "random_state", 0) is None:
            cv.random_state = seed
        try:
            cv = list(cv.split(X, y, groups))
        except ValueError as error:
            if groups is not None or "groups" not in str(error):
                raise
            raise ValueError(
                f"cv={type(cv).__name__} needs groups: pass them to fit. Under metadata "
                "routing, call set_fit_request(groups=True) on this estimator."
            ) from error
    everything = np.arange(len(weight))
    try:
        folds = [Fold(*(everything[_as_index(rows)] for rows in fold)) for fold in cv]
    except (IndexError, TypeError) as error:
        raise ValueError(
            f"cv must give (train, test) pairs of indices into the {len(weight)} rows "
            f"passed to fit: {error}"
        ) from error
    if not folds:
        raise ValueError(
            "cv gave no folds. A generator is used up by one fit: pass a list or a "
            "splitter."
        )
    return [Fold(*(rows[weight[rows] > 0] for rows in fold)) for fold in folds]


def check_none_empty(folds: list[Fold]) -> list[Fold]:
    """Return given folds, if each has something to train on and to hold out."""
    if not all(len(rows) for fold in folds for rows in fold):
        raise ValueError(
            "cv gives a fold with an empty part. Each fold needs samples with weight, both "
            "to train on and to hold out."
        )
    return folds


def _as_index(rows: Any) -> NDArray[Any]:
    return np.asarray(rows) if len(rows) else np.empty(0, dtype=np.intp)
