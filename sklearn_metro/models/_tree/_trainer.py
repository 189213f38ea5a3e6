"""The trainer of the label tree: each job is one tree, and its nodes are spread."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from joblib import effective_n_jobs
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from ..._caller import warn
from ..._inputs.features import Matrix
from ..._inputs.strays import without_strays
from ..._inputs.weights import as_row_counts
from ..._parallel import run_all
from ..._tensors import CPU, to_tensor
from .._base import Blend, Job, Trainer
from .._objectives import Task
from ._beam import Tree, best_labels
from ._clusters import cluster_labels, embed_rows
from ._features import RowScaling
from ._nodes import Node, NodeData, fit_node

# With several bundles of nodes for each worker, none waits long for the last.
_BUNDLES_PER_WORKER = 8


class _Grown(NamedTuple):
    """One tree, and the best labels of its held-out rows with their log-odds."""

    held_out: Tensor
    labels: NDArray[np.int32]
    tree: Tree
    converged: bool


class LabelTreeTrainer(Trainer[_Grown]):
    """Fits the plain logistic loss of all labels, which is all that is asked of it."""

    def __init__(self, model: Any, task: Task) -> None:
        self._model, self._task = model, task
        self._scaling = RowScaling.of(task.X, task.weight)
        # A stray cannot take over a row that is brought to the length 1.
        is_text = self._scaling.center is None
        X = task.X if is_text else without_strays(task.X, task.weight)
        self._X = self._scaling(X)

    def fit(self, jobs: Sequence[Job]) -> list[_Grown]:
        """Grow a tree for each job. Nodes are fitted apart, so workers change nothing."""
        task, model, device = self._task, self._model, self._task.device or CPU
        present = np.flatnonzero(task.weight)
        if len(present) == len(task.weight):
            embedded = embed_rows(self._X, jobs[0].seed)
        else:  # A row of weight 0 is in no fold, so any place will do for it.
            places = (np.cumsum(task.weight > 0) - 1).clip(min=0)
            embedded = embed_rows(self._X[present], jobs[0].seed)[places]
        plans = [self._plan(job, embedded) for job in jobs]
        del embedded
        nodes = [node for plan in plans for level in plan for node in level]
        n_jobs = task.n_jobs if device.type == "cpu" else 1
        step = min(_BUNDLES_PER_WORKER * effective_n_jobs(n_jobs), len(nodes))
        bundles = run_all(
            partial(_fit_nodes, model, self._X, device),
            ((nodes[first::step],) for first in range(step)),
            n_jobs,
            prefer="threads",
        )
        fitted = (bundles[i % step][i // step] for i in range(len(nodes)))
        levels = [[list(islice(fitted, len(lv))) for lv in plan] for plan in plans]
        trees = [[[tuple(node) for node, _ in lv] for lv in own] for own in levels]

        n_best = task.n_candidates or task.n_labels
        found = run_all(
            partial(best_labels, n_best=n_best, beam_width=model.beam_width),
            (([t], self._X[job.fold.test]) for t, job in zip(trees, jobs, strict=True)),
            task.n_jobs,
            prefer="threads",
        )
        converged = (all(done for lv in own for _, done in lv) for own in levels)
        return [
            _Grown(to_tensor(scores), labels, tree, done)
            for (scores, labels), tree, done in zip(
                found, trees, converged, strict=True
            )
        ]

    def _plan(self, job: Job, embedded: NDArray[np.float32]) -> list[list[NodeData]]:
        """Return what each node of a job's tree trains on, level by level.

        The labels are clustered on the job's own rows: a rare label would otherwise be
        placed beside its held-out rows, and their scores would flatter it.
        """
        task, model = self._task, self._model
        times = np.bincount(job.fold.train, minlength=len(task.weight))
        rows = np.flatnonzero(times)
        weight = (as_row_counts(task.weight) * times)[rows]
        targets, total = sparse.csc_array(task.labels[rows]), float(weight.sum())
        levels = cluster_labels(
            embedded[rows],
            targets,
            weight,
            model.max_leaf_size,
            model.max_children,
            job.seed,
        )
        plan: list[list[NodeData]] = []
        for level in reversed(levels):
            parts = [targets[:, children] for children in level]
            # A node trains on the rows that have one of its labels, and the root on all.
            within = [np.unique(part.indices) for part in parts]
            if level is levels[0]:
                within = [np.arange(len(rows))]
            nodes = [
                NodeData(children, rows[own], _of_rows(part, own), weight[own], total)
                for children, part, own in zip(level, parts, within, strict=True)
            ]
            plan.insert(0, nodes)
            targets = _marking(within, len(rows))
        return plan

    def scored_labels(self, state: _Grown) -> NDArray[np.int32]:
        """Return the label of each held-out score."""
        return state.labels

    def export(self, blend: Blend) -> Blend:
        """Return one model of all the trees, whose weights in the blend are equal."""
        fitted = clone(self._model)
        fitted._trees_ = [state.tree for state in blend.members]
        fitted._scaling_ = self._scaling._asdict()
        fitted.leaves_ = np.empty((len(blend.members), self._task.n_labels), np.int32)
        for leaves, tree in zip(fitted.leaves_, fitted._trees_, strict=True):
            for index, leaf in enumerate(tree[-1]):
                leaves[Node(*leaf).children] = index
        nodes = (node for tree in fitted._trees_ for level in tree for node in level)
        fitted.n_nonzero_coefs_ = sum(len(Node(*node).weights[0]) for node in nodes)
        fitted.n_features_in_ = self._task.X.shape[1]
        return Blend([fitted], blend.weights.sum(keepdims=True), blend.offset)

    def warn_if_unconverged(self, states: Sequence[_Grown]) -> None:
        """Warn, once, if a node of a tree that is kept ran out of iterations."""
        if not all(state.converged for state in states):
            warn(
                f"LabelTreeModel did not converge in max_iter={self._model.max_iter} "
                "iterations. Raise its max_iter or tol, or lower C.",
                ConvergenceWarning,
            )


def _fit_nodes(
    model: Any, X: Matrix, device: torch.device, nodes: Sequence[NodeData]
) -> list[tuple[Node, bool]]:
    return [fit_node(model, X, node, device) for node in nodes]


def _of_rows(targets: Any, rows: NDArray[Any]) -> Any:
    """Return ``targets[rows]`` for sorted rows that hold all of a CSC matrix."""
    parts = targets.data, np.searchsorted(rows, targets.indices), targets.indptr
    return sparse.csc_array(parts, shape=(len(rows), targets.shape[1]))


def _marking(columns: list[NDArray[Any]], n_rows: int) -> Any:
    """Return the CSC matrix that marks the given rows of each column."""
    rows, starts = np.concatenate(columns), np.cumsum([0, *map(len, columns)])
    parts = np.ones(len(rows), dtype=bool), rows, starts
    return sparse.csc_array(parts, shape=(n_rows, len(columns)))
