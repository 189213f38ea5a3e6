"""Our own shuffled splits, for a ``cv`` that is a number of folds or a share.

Each takes that number and the rows that have weight, and balances or keeps together what
its kind of data needs.
"""

import math
import warnings
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import (
    GroupKFold,
    GroupShuffleSplit,
    KFold,
    StratifiedKFold,
)

from .._caller import warn
from .folds import Fold, Rows, dealt_folds
from .pairs import Pairs


def split_classes(cv: Any, rows: Rows, codes: NDArray[Any], seed: int) -> list[Fold]:
    """Return stratified folds; ``codes`` holds the class of each row."""
    labels = codes[rows].astype(np.min_scalar_type(int(codes.max())))
    # A few rare classes among many are no reason to use fewer folds.
    second = int(np.sort(np.bincount(labels, minlength=2))[-2])
    if second <= 1:
        warn(
            "One class has a single row, so no fold can be held out: the model is "
            "tuned on its own training rows, and its scores there are optimistic."
        )
        return [Fold(rows, rows)]
    if not isinstance(cv, Integral):
        return [_stratified_split(cv, labels, rows, seed)]
    if second < int(cv):
        warn(f"One class has only {second} rows: using {second} folds instead of {cv}.")
    splitter = StratifiedKFold(min(int(cv), second), shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        dealt = np.empty(len(rows), np.min_scalar_type(splitter.n_splits))
        for fold, (_, held) in enumerate(splitter.split(labels, labels)):
            dealt[held] = fold
    return dealt_folds(rows, dealt)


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


def split_labels(cv: Any, rows: Rows, labels: Any, seed: int) -> list[Fold]:
    """Return folds that share out the positives of each column of a CSR matrix."""
    if len(rows) < 2:
        raise ValueError("There is 1 sample with weight; rows must be held out.")
    if not isinstance(cv, Integral):
        held = (
            deal_labels(labels[rows], np.array([1 - float(cv), float(cv)]), seed) == 1
        )
        if held.all() or not held.any():
            raise ValueError(f"cv={cv} leaves one part of the {len(rows)} rows empty.")
        return [Fold(rows[~held], rows[held])]
    if len(rows) < int(cv):
        warn(f"Using {len(rows)} folds instead of {cv}: one a row.")
    dealt = deal_labels(labels[rows], np.ones(min(int(cv), len(rows))), seed)
    return dealt_folds(rows, dealt)


def deal_labels(
    labels: Any, shares: NDArray[np.float64], seed: int
) -> NDArray[np.intp]:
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


def split_pairs(
    cv: Any, rows: Rows, pairs: Pairs, groups: Any, seed: int
) -> list[Fold]:
    """Return folds that keep groups, or else the pairs that share an item, together."""
    if len(rows) < 2:
        raise ValueError("Found 1 sample with weight, but folds need two pairs.")
    if groups is None:
        units = _linked_sets(pairs, rows)
        sizes = np.bincount(units)
        # Pairs that are nearly all linked, as in a league, can only be split as pairs.
        if len(sizes) < max(float(cv), 1 / float(cv)) or 2 * sizes.max() > len(rows):
            units = np.arange(len(rows))
    else:
        units = np.asarray(groups)[rows]
    splitter = _group_splitter(cv, len(np.unique(units)), seed)
    return [Fold(rows[a], rows[b]) for a, b in splitter.split(rows, groups=units)]


def _group_splitter(cv: Any, n_units: int, seed: int) -> Any:
    if n_units < 2:
        raise ValueError("groups has only one group with weight, but folds need two.")
    if not isinstance(cv, Integral):
        held = min(math.ceil(cv * n_units), n_units - 1)
        return GroupShuffleSplit(1, test_size=held, random_state=seed)
    if n_units < int(cv):
        warn(
            f"There are only {n_units} groups of pairs: using {n_units} folds instead "
            f"of {cv}."
        )
    return GroupKFold(min(int(cv), n_units), shuffle=True, random_state=seed)


def _linked_sets(pairs: Pairs, rows: Rows) -> NDArray[np.intp]:
    """Label these pairs, so that any two that share an item have the same label."""
    # Equal items have equal sums along a random direction, and others next to never.
    direction = np.random.default_rng(0).normal(size=math.prod(pairs.shape[1:]))
    sums = np.concatenate(
        [
            np.column_stack([(side * direction).sum(axis=1) for side in block])
            for block in pairs.blocks()
        ]
    )
    distinct, items = np.unique(sums[rows].ravel(), return_inverse=True)
    edges = np.ones(len(rows)), (items[0::2], items[1::2])
    graph = sparse.coo_array(edges, shape=(len(distinct), len(distinct)))
    labels = connected_components(graph, directed=False)[1][items[0::2]]
    # Numbered in order of appearance, they do not depend on the scale of the features.
    first_rows = np.unique(labels, return_index=True)[1]
    return np.asarray(first_rows.argsort().argsort()[labels])


def split_plainly(cv: Any, rows: Rows, seed: int) -> list[Fold]:
    """Return shuffled folds; a single row is also its own held-out part."""
    rows = np.random.RandomState(seed).permutation(rows)
    if len(rows) == 1:
        return [Fold(rows, rows)]
    if cv < 1:
        n_held = np.clip(round(float(cv) * len(rows)), 1, len(rows) - 1)
        return [Fold(rows[n_held:], rows[:n_held])]
    splitter = KFold(min(int(cv), len(rows)))
    return [Fold(rows[train], rows[test]) for train, test in splitter.split(rows)]
