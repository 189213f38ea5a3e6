"""Fitted decision trees as plain arrays.

A pickle of scikit-learn's own trees loads only under the version that wrote it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..._inputs.features import FLOAT32_MAX, Matrix, dense
from ..._tensors import row_blocks

# So many pairs of a row and a tree descend together, and stay in the cache.
_BLOCK_PATHS = 2**15
_STEPS_BETWEEN_CHECKS = 3


class Nodes(NamedTuple):
    """One tree. A row goes left if its feature is at most the threshold."""

    is_leaf: NDArray[Any]
    left: NDArray[Any]
    right: NDArray[Any]
    feature: NDArray[Any]
    threshold: NDArray[np.float64]
    missing_goes_left: NDArray[Any]
    value: NDArray[np.float64]


@dataclass(frozen=True)
class TreeEnsemble:
    """The nodes of all trees, one tree after another. A leaf is its own two children.

    ``features`` counts within ``columns``, which are taken twice: with the gaps above every
    value, and then with the gaps below.
    """

    columns: NDArray[np.intp]
    roots: NDArray[np.int32]
    children: NDArray[np.int32]
    features: NDArray[np.int32]
    thresholds: NDArray[np.float32]
    values: NDArray[np.float32]

    @classmethod
    def of(cls, trees: Sequence[Nodes]) -> Self:
        """Join some trees that read features in single precision."""
        sizes = [len(tree.left) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
        nodes = Nodes(*map(np.concatenate, zip(*trees, strict=True)))
        is_leaf = nodes.is_leaf.astype(bool)
        children = np.array([nodes.left, nodes.right]) + roots.repeat(sizes)
        children[:, is_leaf] = np.flatnonzero(is_leaf)
        columns, features = np.unique(nodes.feature * ~is_leaf, return_inverse=True)
        features[nodes.missing_goes_left > 0] += len(columns)
        # A threshold is infinite where a node asks only whether the value is missing.
        exact = nodes.threshold.clip(max=FLOAT32_MAX)
        rounded = exact.astype(np.float32)
        return cls(
            columns,
            roots,
            children.T.astype(np.int32, order="C"),
            features.astype(np.int32),
            np.where(rounded > exact, np.nextafter(rounded, -np.inf), rounded),
            nodes.value.astype(np.float32).reshape(len(is_leaf), -1),
        )

    def sums(self, X: Matrix, n_outputs: int) -> NDArray[np.float64]:
        """Return the sum of the leaves' values. Trees of one value take outputs in turn."""
        sums = np.empty((X.shape[0], n_outputs))
        for rows in row_blocks(len(sums), _BLOCK_PATHS // len(self.roots)):
            block = dense(X[rows][:, self.columns])
            values = self.values.take(self._leaves(block), axis=0)
            sums[rows] = values.reshape(len(block), -1, n_outputs).sum(1, np.float64)
        return sums

    def _leaves(self, X: NDArray[np.float32]) -> NDArray[np.int32]:
        """Return the leaf of each row in each tree, row after row."""
        X = np.hstack([np.fmin(X, np.inf), np.fmax(X, -np.inf)])
        leaves = nodes = np.tile(self.roots, len(X))
        paths = np.arange(len(nodes))
        starts = paths // len(self.roots) * X.shape[1]
        while len(paths):
            for _ in range(_STEPS_BETWEEN_CHECKS):
                values = X.take(starts + self.features.take(nodes))
                goes_right = values > self.thresholds.take(nodes)
                nodes = self.children.take(2 * nodes + goes_right)
            leaves[paths] = nodes
            going = np.flatnonzero(self.children.take(2 * nodes) != nodes)
            paths, nodes, starts = paths[going], nodes[going], starts[going]
        return leaves
