"""Find each row's most probable labels, by a beam search down the trees."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from ..._inputs.features import Matrix
from ..._tensors import row_blocks
from ._nodes import Node

#: The nodes of each level, as plain tuples.
Tree = list[list[tuple[Any, ...]]]

# The most probabilities of children to hold at a time.
_BLOCK_VALUES = 2**23
# Beyond these, single precision has no log-odds.
_LEAST, _MOST = 1e-30, 1 - 2**-24


class _Found(NamedTuple):
    """Some nodes or labels of each row, and their probabilities. A filler has 0."""

    items: NDArray[np.int32]
    chances: NDArray[np.float32]

    def best(self, n: int) -> "_Found":
        """Keep each row's most probable items, in any order; of equals, the lowest."""
        if n >= self.items.shape[1]:
            return self
        keys = _joined(self.chances.view(np.int32), ~self.items)
        keys.partition(-n, axis=1)
        chances, items = _halves(keys[:, -n:])
        return _Found(~items, chances.view(np.float32))

    def in_order(self) -> "_Found":
        """Sort each row by its items."""
        keys = _joined(self.items, self.chances.view(np.int32))
        keys.sort(axis=1)
        items, chances = _halves(keys)
        return _Found(items, chances.view(np.float32))

    def plus(self, other: "_Found") -> "_Found":
        """Add up the probabilities of each item, of which neither side has two."""
        items = np.hstack([self.items, other.items])
        chances = np.hstack([self.chances, other.chances])
        items, chances = _Found(items, chances).in_order()
        # A filler comes first among equal items, so a sum never moves to one.
        moved = chances[:, :-1] * (items[:, :-1] == items[:, 1:])
        chances[:, :-1] -= moved
        chances[:, 1:] += moved
        return _Found(items, chances)


def _joined(high: NDArray[np.int32], low: NDArray[np.int32]) -> NDArray[np.int64]:
    """Return numbers that rank as the pairs do. A probability's bits rank as it does.

    NumPy sorts one array of these several times as fast as it finds an order of the pairs.
    """
    keys = high.astype(np.int64)
    keys <<= 32
    keys |= low.view(np.uint32)
    return keys


def _halves(keys: NDArray[np.int64]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    return (keys >> 32).astype(np.int32), keys.astype(np.int32)


def best_labels(
    trees: Sequence[Tree], X: Matrix, n_best: int, beam_width: int
) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    """Return the log-odds of each row's best labels, and those labels in rising order.

    A label's probability is the mean over the trees; it is 0 in one that does not find it.
    """
    sizes = [len(Node(*leaf).children) for leaf in trees[0][-1]]
    width = min(max(beam_width, math.ceil(n_best / min(sizes))), len(sizes))
    chances = np.empty((X.shape[0], n_best), np.float32)
    labels = np.empty(chances.shape, np.int32)
    for rows in row_blocks(X.shape[0], _BLOCK_VALUES // (width * max(sizes))):
        each = (_search(tree, X[rows], width).best(n_best) for tree in trees)
        labels[rows], chances[rows] = reduce(_Found.plus, each).best(n_best).in_order()
    chances /= len(trees)
    return logit(chances.clip(_LEAST, _MOST, out=chances), out=chances), labels


def _search(tree: Tree, X: Matrix, width: int) -> _Found:
    """Return the labels of the leaves that each row reaches."""
    shape = X.shape[0], 1
    found = _Found(np.zeros(shape, np.int32), np.ones(shape, np.float32))
    for level in tree:
        nodes = [Node(*node) for node in level]
        found = _children(nodes, X, found.best(min(width, len(nodes))))
    return found


def _children(level: list[Node], X: Matrix, reached: _Found) -> _Found:
    """Return the children of each row's nodes."""
    n_rows, width = reached.items.shape
    shape = n_rows * width, max(len(node.children) for node in level)
    children, chances = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    nodes, before = reached.items.ravel(), reached.chances.ravel()
    order = np.argsort(nodes, kind="stable")
    visited, starts = np.unique(nodes[order], return_index=True)
    for index, places in zip(visited, np.split(order, starts[1:]), strict=True):
        node = level[index]
        own = node.probabilities(X[places // width]) * before[places, None]
        chances[places, : own.shape[1]] = own.clip(min=_LEAST)
        children[places, : own.shape[1]] = node.children
    return _Found(children.reshape(n_rows, -1), chances.reshape(n_rows, -1))
