"""Find each row's most probable labels, by a beam search down the trees."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from ..._inputs.features import Matrix
from ..._tensors import row_blocks, to_numpy, to_tensor
from ..._top_k import best_positions, entry_blocks, stored
from ._nodes import Node

#: The nodes of each level, as plain tuples.
Tree = list[list[tuple[Any, ...]]]
Best = tuple[NDArray[np.float32], NDArray[np.int32]]

# The most probabilities of children, and stored values of X, to hold at a time.
_BLOCK_VALUES = 2**23
# Beyond these, single precision has no log-odds.
_LEAST, _MOST = 1e-30, 1 - 2**-24


def best_labels(trees: Sequence[Tree], X: Matrix, n_best: int, beam_width: int) -> Best:
    """Return the log-odds of each row's best labels, and those labels in rising order.

    A label's probability is the mean over the trees; it is 0 in one that does not find it.
    """
    sizes = [len(Node(*leaf).children) for leaf in trees[0][-1]]
    width = min(max(beam_width, math.ceil(n_best / min(sizes))), len(sizes))
    scores = np.empty((X.shape[0], n_best), np.float32)
    labels = np.empty(scores.shape, np.int32)
    for rows in row_blocks(X.shape[0], _BLOCK_VALUES // (width * max(sizes))):
        found = (_search(tree, X[rows], n_best, width) for tree in trees)
        total: Any = sum(stored(*best, sum(sizes)) for best in found)
        total.sort_indices()
        for some, entries in entry_blocks(total, n_best):
            best = entries.at(best_positions(entries.marginals, n_best))
            labels[rows][some], scores[rows][some] = map(to_numpy, best)
    return logit((scores / len(trees)).clip(_LEAST, _MOST)), labels


def _search(tree: Tree, X: Matrix, n_best: int, width: int) -> Best:
    """Return the probabilities of each row's best labels in one tree, and those labels."""
    reached = np.ones((X.shape[0], 1), np.float32)
    nodes = np.zeros(reached.shape, np.int32)
    for level in tree:
        reached, nodes = _children([Node(*node) for node in level], X, reached, nodes)
        n_children = sum(len(Node(*node).children) for node in level)
        n_kept = n_best if level is tree[-1] else min(width, n_children)
        kept = to_numpy(best_positions(to_tensor(reached), n_kept))
        reached, nodes = (np.take_along_axis(a, kept, 1) for a in (reached, nodes))
    return reached, nodes


def _children(
    level: list[Node], X: Matrix, reached: NDArray[np.float32], nodes: NDArray[np.int32]
) -> Best:
    """Return the probabilities of the children of each row's nodes, and those children.

    A node that has fewer children than another is filled up with the probability 0.
    """
    shape = nodes.size, max(len(node.children) for node in level)
    chances, children = np.zeros(shape, np.float32), np.zeros(shape, np.int32)
    order = np.argsort(nodes, axis=None, kind="stable")
    visited, starts = np.unique(nodes.ravel()[order], return_index=True)
    for index, places in zip(visited, np.split(order, starts[1:]), strict=True):
        node = level[index]
        own = expit(node.scores(X[places // nodes.shape[1]]))
        own *= reached.ravel()[places, None]
        chances[places, : own.shape[1]] = own.clip(min=_LEAST)
        children[places, : own.shape[1]] = node.children
    return chances.reshape(len(nodes), -1), children.reshape(len(nodes), -1)
