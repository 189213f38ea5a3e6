"""Turn ``cv`` into one fixed list of folds."""

from copy import deepcopy
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.model_selection import (
    RepeatedStratifiedKFold,
    StratifiedGroupKFold,
    StratifiedKFold,
)

from .._caller import warn
from .features import check_unmasked
from .folds import Fold, hold_out_fewer
from .pairs import Pairs
from .splitting import split_classes, split_labels, split_pairs, split_plainly
from .weights import check_length

_CLASS_SPLITTERS = StratifiedKFold, StratifiedGroupKFold, RepeatedStratifiedKFold


def make_folds(
    cv: Any, X: Any, y: Any, weight: NDArray[np.float64], *, groups: Any, seed: int
) -> list[Fold]:
    """Split once, so that every candidate is judged on the same rows.

    ``y`` holds each row's class as a boolean or an index, or is a CSR matrix of labels. It
    is None for sequences, and for :class:`Pairs`, where it only says in which order the
    items were written down. Rows without weight are in no fold.
    """
    check_cv(cv, groups, len(weight), keeps_groups=isinstance(X, Pairs))
    rows, has_classes = np.flatnonzero(weight), isinstance(y, np.ndarray)
    if not isinstance(cv, Real):
        folds = _given_folds(cv, X, y, weight, groups, seed)
        folds = _with_two_classes(folds, y) if has_classes else _none_empty(folds)
    elif has_classes:
        folds = split_classes(cv, rows, y, seed)
    elif y is not None:
        folds = split_labels(cv, rows, y, seed)
    elif isinstance(X, Pairs):
        folds = split_pairs(cv, rows, X, groups, seed)
    else:
        folds = split_plainly(cv, rows, seed)
    n_classes = int(y.max()) + 1 if has_classes else 0
    return hold_out_fewer(folds, n_classes, seed) if n_classes > 2 else folds


def check_cv(cv: Any, groups: Any, n_rows: int, *, keeps_groups: bool = False) -> None:
    """Refuse a ``cv`` that is a word, and groups that it would not use.

    ``keeps_groups`` says whether our own split for a number uses them.
    """
    if isinstance(cv, str):
        raise ValueError(
            f"cv={cv!r} is not a number, a splitter or a list of folds. To tune a fitted "
            "model, wrap it in FrozenEstimator."
        )
    if groups is not None:
        check_unmasked(groups, "groups")
        check_length("groups", len(groups), n_rows)
        if not (hasattr(cv, "split") or (keeps_groups and isinstance(cv, Real))):
            raise ValueError(
                "groups would be ignored by this cv. Pass a splitter that uses them, "
                "such as GroupKFold, or StratifiedGroupKFold for classes."
            )


def _given_folds(
    cv: Any, X: Any, y: Any, weight: NDArray[np.float64], groups: Any, seed: int
) -> list[Fold]:
    """Return the folds of a splitter or a list, without the rows that have no weight."""
    if sparse.issparse(y) and isinstance(cv, _CLASS_SPLITTERS):
        raise ValueError(
            f"cv={type(cv).__name__} cannot stratify many labels. Use a number, "
            "MultilabelStratifiedKFold, or GroupKFold."
        )
    if y is None:  # A splitter cannot read such an X, and may ask for a y.
        blank = np.zeros(len(weight), dtype=int)
        X, y = blank[:, None], blank
    if hasattr(cv, "split"):
        # A copy with its own seed leaves the user's and the global generator alone.
        cv = deepcopy(cv)
        if getattr(cv, "random_state", 0) is None:
            cv.random_state = seed
        try:
            cv = list(cv.split(X, y if sparse.issparse(y) else y.astype(int), groups))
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


def _as_index(rows: Any) -> NDArray[Any]:
    return np.asarray(rows) if len(rows) else np.empty(0, dtype=np.intp)


def _none_empty(folds: list[Fold]) -> list[Fold]:
    """Return given folds, if each has something to train on and to hold out."""
    if not all(len(rows) for fold in folds for rows in fold):
        raise ValueError(
            "cv gives a fold with an empty part. Each fold needs samples with weight, both "
            "to train on and to hold out."
        )
    return folds


def _with_two_classes(folds: list[Fold], codes: NDArray[Any]) -> list[Fold]:
    """Return the folds that train on two classes, if together they hold two out."""
    usable = [f for f in folds if _has_two_classes(codes[f.train]) and len(f.test)]
    if not usable or not _has_two_classes(
        codes[np.concatenate([f.test for f in usable])]
    ):
        raise ValueError(
            "cv must give folds with both classes among the training rows and among "
            "the held-out rows. Use a stratified splitter, or an integer."
        )
    if len(usable) < len(folds):
        warn(
            f"Leaving out {len(folds) - len(usable)} of the {len(folds)} folds of cv, "
            "which train on one class only or hold nothing out."
        )
    return usable


def _has_two_classes(codes: NDArray[Any]) -> bool:
    return bool(len(codes) and codes.min() < codes.max())
