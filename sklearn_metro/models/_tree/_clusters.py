"""The shape of a tree: labels that occur in like rows share a node."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from ..._inputs.features import Matrix, dense

_DIMENSIONS = 128
_MOST_ROUNDS = 10

Labels = NDArray[np.intp]


def embed_rows(X: Matrix, seed: int) -> NDArray[np.float32]:
    """Return the direction of each row in a few dimensions. No label has a say in it."""
    if min(X.shape) > _DIMENSIONS:
        left, values, _ = randomized_svd(
            X, _DIMENSIONS, n_oversamples=0, n_iter=1, random_state=seed
        )
        X = left * values
    return np.asarray(normalize(dense(X)), dtype=np.float32)


def cluster_labels(
    rows: NDArray[np.float32],
    labels: Any,
    weight: NDArray[np.float64],
    max_leaf_size: int,
    max_children: int,
    seed: int,
) -> list[list[Labels]]:
    """Return, for each level from the root, the children of each of its nodes.

    Those of the last level are labels, and the others are positions in the next level.
    A label stands for the direction of its embedded ``rows``, seen from the mean of all.
    """
    weighted = sparse.csr_array(labels.T.multiply(weight), dtype=np.float32)
    center = (weight / weight.sum()).astype(np.float32) @ rows
    vectors, random = normalize(weighted @ (rows - center)), np.random.default_rng(seed)
    nodes, levels = [np.arange(labels.shape[1])], []
    for n_parts in _branching(math.ceil(labels.shape[1] / max_leaf_size), max_children):
        splits = [_split(vectors, node, n_parts, random) for node in nodes]
        bounds = np.cumsum([0, *map(len, splits)])
        levels.append([np.arange(*span) for span in pairwise(bounds)])
        nodes = [part for split in splits for part in split]
    return [*levels, nodes]


def _branching(n_leaves: int, most: int) -> list[int]:
    """Return the children of a node at each of the fewest levels that give these leaves."""
    depth = next(d for d in range(n_leaves) if most**d >= n_leaves)
    counts = []
    for left in range(depth, 0, -1):
        counts.append(math.ceil(n_leaves ** (1 / left) - 1e-9))
        n_leaves = math.ceil(n_leaves / counts[-1])
    return counts


def _split(
    vectors: NDArray[np.float32], labels: Labels, n_parts: int, random: Any
) -> list[Labels]:
    """Cut some labels into parts of equal size, by halving them again and again."""
    n_parts = min(n_parts, len(labels))
    if n_parts == 1:
        return [labels]
    half = n_parts // 2
    first = _two_means(vectors[labels], len(labels) * half // n_parts, random)
    return [
        *_split(vectors, labels[first], half, random),
        *_split(vectors, labels[~first], n_parts - half, random),
    ]


def _two_means(
    vectors: NDArray[np.float32], size: int, random: Any
) -> NDArray[np.bool_]:
    """Mark one of two clusters of unit vectors, which is to have a given size."""
    centers = vectors[random.choice(len(vectors), 2, replace=False)]
    first = np.zeros(len(vectors), dtype=bool)
    for _ in range(_MOST_ROUNDS):
        before, first = first, np.zeros_like(first)
        order = np.argsort(vectors @ (centers[1] - centers[0]), kind="stable")
        first[order[:size]] = True
        if (first == before).all():
            break
        centers = np.array([first, ~first], np.float32) @ vectors
        centers /= np.linalg.norm(centers, axis=1, keepdims=True) + 1e-30
    return first
