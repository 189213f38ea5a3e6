"""Folds of pairs that keep an item from being on both sides."""

import math
import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import GroupKFold, GroupShuffleSplit

from .folds import Fold, Rows, check_cv, check_none_empty, given_folds
from .pairs import Pairs
from .weights import check_length


def pair_folds(
    cv: Any, pairs: Pairs, weight: NDArray[np.float64], *, groups: Any, seed: int
) -> list[Fold]:
    """Split once. Pairs without weight are in no fold.

    No splitter sees y: it only says in which order the items were written down.
    """
    if not isinstance(cv, Real):
        check_cv(cv, groups, len(pairs))
        blank = np.zeros(len(pairs), dtype=int)
        folds = given_folds(cv, blank[:, None], blank, weight, groups=groups, seed=seed)
        return check_none_empty(folds)

    rows = np.flatnonzero(weight)
    if len(rows) < 2:
        raise ValueError("Found 1 sample with weight, but folds need two pairs.")
    if groups is None:
        units = _linked_sets(pairs, rows)
        sizes = np.bincount(units)
        # Pairs that are nearly all linked, as in a league, can only be split as pairs.
        if len(sizes) < max(float(cv), 1 / float(cv)) or 2 * sizes.max() > len(rows):
            units = np.arange(len(rows))
    else:
        check_length("groups", len(groups), len(pairs))
        units = np.asarray(groups)[rows]
    splitter = _splitter(cv, len(np.unique(units)), seed)
    return [Fold(rows[a], rows[b]) for a, b in splitter.split(rows, groups=units)]


def _splitter(cv: Any, n_units: int, seed: int) -> Any:
    if n_units < 2:
        raise ValueError("groups has only one group with weight, but folds need two.")
    if not isinstance(cv, Integral):
        held = min(math.ceil(cv * n_units), n_units - 1)
        return GroupShuffleSplit(1, test_size=held, random_state=seed)
    if n_units < int(cv):
        warnings.warn(
            f"There are only {n_units} groups of pairs: using {n_units} folds instead "
            f"of {cv}.",
            stacklevel=3,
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
