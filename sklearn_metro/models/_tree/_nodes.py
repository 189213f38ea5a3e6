"""Train one node: a logistic model of each child, on the node's rows and their features."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit

from ..._inputs.features import Matrix
from ..._inputs.folds import Fold, Rows
from ..._inputs.used_columns import UsedColumns
from .._base import Blend, Job
from .._linear import LinearModel
from .._objectives import MarginObjective, Task, constant_scores
from ._row_space import solve_in_row_space


class Node(NamedTuple):
    """The children's log-odds are ``X[:, features] @ weights + intercepts``.

    ``weights`` are the three arrays of a CSR matrix, which any format can save.
    """

    children: NDArray[np.intp]
    features: NDArray[np.int32]
    weights: tuple[NDArray[Any], ...]
    intercepts: NDArray[np.float32]

    def probabilities(self, X: Matrix) -> NDArray[np.float32]:
        """Return each child's probability, given that a row has a label of the node."""
        shape = len(self.features), len(self.children)
        weights, X = sparse.csr_array(self.weights, shape), X[:, self.features]
        if sparse.issparse(X):
            used = UsedColumns.of(X)
            scores = used.take(X) @ weights[used.which].toarray()
        else:  # In single precision, a row would be rounded by its place in the batch.
            scores = (X.astype(np.float64) @ weights.toarray()).astype(np.float32)
        scores += self.intercepts
        return np.asarray(expit(scores, out=scores))


class NodeData(NamedTuple):
    """A node's children, its rows, which children each of those has (CSC), and its weight.

    ``total`` is the weight of all the rows of the tree.
    """

    children: NDArray[np.intp]
    rows: Rows
    targets: Any
    weight: NDArray[np.float64]
    total: float


def fit_node(
    model: Any, X: Matrix, data: NodeData, device: torch.device
) -> tuple[Node, bool]:
    """Return the pruned node, and whether it has converged."""
    children, rows, targets, weight, total = data
    X, shares, n_positives = X[rows], weight / weight.sum(), np.diff(targets.indptr)
    intercepts = constant_scores(shares @ targets, total).astype(np.float32)
    # A child that is on in all of the rows, or in none, keeps that constant.
    free = np.flatnonzero((n_positives > 0) & (n_positives < len(rows)))
    if not (len(free) and X.size):
        none = np.zeros(0, np.int32)
        weights = np.zeros(0, np.float32), none, np.zeros(1, np.int32)
        return Node(children, none, weights, intercepts), True

    # Under a strong penalty, or beside a few heavy rows, all that there is to learn may be
    # a smaller share of the objective than the tolerance.
    learnable = min(model.C / 10, 1) / (len(rows) * shares @ shares)
    limits = {"max_iter": model.max_iter, "tol": model.tol * max(learnable, 0.01)}
    used = UsedColumns.of(X)
    X = used.take(X)
    solve = solve_in_row_space if 2 * len(rows) < used.n_used else _solve
    coef, intercepts[free], converged = solve(
        X, targets[:, free].toarray(), model.C * weight, device, limits
    )
    # On average, the weights that are pruned live on in the intercept.
    mean = shares.astype(np.float32) @ X
    kept, pruned = _prune(coef, model.prune_threshold * min(model.C, 1))
    intercepts[free] += mean @ coef - mean[kept] @ pruned
    features = np.arange(used.n_total, dtype=np.int32)[used.which][kept]
    weights = pruned.data, free.astype(np.int32)[pruned.indices], pruned.indptr
    return Node(children, features, weights, intercepts), converged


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
    trainer = model._trainer(task)
    (solved,) = trainer.fit([job])
    (fitted,) = trainer.export(Blend.mean([solved], positive.shape[1])).members
    coef = np.ascontiguousarray(fitted.coef_.T, dtype=np.float32)
    return coef, fitted.intercept_.astype(np.float32), solved.converged


def _prune(coef: NDArray[np.float32], least: float) -> tuple[NDArray[np.intp], Any]:
    """Return the features that have a weight above a size, and those weights as CSR."""
    places = np.flatnonzero(np.abs(coef) > least)
    features, columns = np.divmod(places, coef.shape[1])
    starts = np.flatnonzero(np.diff(features, prepend=-1, append=len(coef)))
    parts = coef.ravel()[places], columns.astype(np.int32), starts.astype(np.int32)
    shape = len(starts) - 1, coef.shape[1]
    return features[starts[:-1]], sparse.csr_array(parts, shape=shape)
