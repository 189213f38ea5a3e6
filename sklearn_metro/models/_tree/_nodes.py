"""Train one node: a logistic model of each child, on the node's rows and their features."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from ..._inputs.features import Matrix
from ..._inputs.folds import Fold, Rows
from .._base import Job
from .._linear import LinearModel
from .._objectives import MarginObjective, Task, constant_scores
from ._row_space import solve_in_row_space


class Node(NamedTuple):
    """The children's log-odds are ``X[:, features] @ weights + intercepts``."""

    children: NDArray[np.intp]
    features: NDArray[np.int32]
    weights: Any
    intercepts: NDArray[np.float32]

    def scores(self, X: Matrix) -> NDArray[np.float32]:
        """Return each child's log-odds, given that a row has one of the node's labels."""
        product = X[:, self.features] @ self.weights
        if sparse.issparse(product):
            product = product.toarray()
        return np.asarray(product + self.intercepts)


class NodeData(NamedTuple):
    """A node's children, its rows, and which children each of those has, as CSC.

    ``weight`` is that of every row in the tree's fold.
    """

    children: NDArray[np.intp]
    rows: Rows
    targets: Any
    weight: NDArray[np.float64]


def fit_node(
    model: Any, X: Matrix, data: NodeData, device: torch.device
) -> tuple[Node, bool]:
    """Return the pruned node, and whether it has converged."""
    children, rows, targets, _ = data
    features, X = _used_features(X[rows])
    weight, n_positives = data.weight[rows], np.diff(targets.indptr)
    priors = (weight / weight.sum()) @ targets
    intercepts = constant_scores(priors, data.weight.sum()).astype(np.float32)
    # A child that is on in all of the rows, or in none, keeps that constant.
    free = np.flatnonzero((n_positives > 0) & (n_positives < len(rows)))
    if not (len(free) and len(features)):
        nothing = sparse.csr_array((0, len(children)), dtype=np.float32)
        return Node(children, features[:0], nothing, intercepts), True

    limits = {"max_iter": model.max_iter, "tol": model.tol}
    solve = solve_in_row_space if 2 * len(rows) < len(features) else _solve
    coef, intercepts[free], converged = solve(
        X, targets[:, free].toarray(), model.C * weight, device, limits
    )
    # On average, the weights that are pruned live on in the intercept.
    mean = (weight / weight.sum()).astype(np.float32) @ X
    kept, weights = _prune(coef, model.min_weight)
    intercepts[free] += mean @ coef - mean[kept] @ weights
    parts = weights.data, free.astype(np.int32)[weights.indices], weights.indptr
    weights = sparse.csr_array(parts, shape=(len(kept), len(children)))
    return Node(children, features[kept], weights, intercepts), converged


def _used_features(X: Matrix) -> tuple[NDArray[np.int32], Matrix]:
    """Return the features that some rows have, and the rows in only those."""
    if not sparse.issparse(X):
        return np.arange(X.shape[1], dtype=np.int32), X
    is_used = np.zeros(X.shape[1], dtype=bool)
    is_used[X.indices] = True
    features = np.flatnonzero(is_used).astype(np.int32)
    return features, X[:, features]


def _solve(
    X: Matrix,
    positive: NDArray[np.bool_],
    weight: NDArray[np.float64],
    device: torch.device,
    limits: dict[str, Any],
) -> tuple[NDArray[np.float32], NDArray[np.float32], bool]:
    """Do as ``solve_in_row_space`` does, with the linear model's own trainer."""
    # A job that holds no rows out is solved to the square of the tolerance.
    model = LinearModel(
        standardize=False, max_iter=limits["max_iter"], tol=limits["tol"] ** 0.5
    )
    task = Task(X, weight, labels=sparse.csc_array(positive), device=device)
    objective = MarginObjective.plain(np.arange(positive.shape[1]))
    job = Job(objective._replace(alpha=1 / weight.sum()), Fold.whole(weight), 0, None)
    (solved,) = model._trainer(task).fit([job])
    coef = np.ascontiguousarray(solved.coef.T, dtype=np.float32)
    return coef, solved.intercept.astype(np.float32), solved.converged


def _prune(coef: NDArray[np.float32], least: float) -> tuple[NDArray[np.intp], Any]:
    """Return the features that have a weight above a size, and those weights as CSR."""
    places = np.flatnonzero(np.abs(coef) > least)
    features, columns = np.divmod(places, coef.shape[1])
    starts = np.flatnonzero(np.diff(features, prepend=-1, append=len(coef)))
    parts = coef.ravel()[places], columns.astype(np.int32), starts.astype(np.int32)
    shape = len(starts) - 1, coef.shape[1]
    return features[starts[:-1]], sparse.csr_array(parts, shape=shape)
