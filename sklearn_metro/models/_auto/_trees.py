"""Gradient boosting and extremely randomised trees, both grown by scikit-learn."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from copy import copy
from functools import partial
from statistics import median_high
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import entr, log_softmax
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingClassifier
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

from ..._compat import boosted_nodes
from ..._inputs.features import dense
from ..._inputs.folds import Rows
from ..._inputs.weights import as_row_counts
from ..._parallel import run_all
from ..._tensors import CPU, to_tensor
from .._base import Job
from .._class_calibration import class_scores
from .._objectives import Task
from ._ensemble import Nodes, TreeEnsemble
from ._family import Family, FamilyTrainer, Fitted, Link, codes_of, targets_of

# With more classes than this, a column for each would outnumber the other features.
_MOST_ENCODED_CLASSES = 10
_N_TREES = 50
# The nodes of one fold's trees are kept within about so many bytes.
_FOREST_BYTES = 2**25
_MOST_ROUNDS = 1000
# The share of the first loss that 15 rounds must save, for boosting to go on.
_PROGRESS = 2e-3


class Trees(Family):
    """Trees on cells, of which the last ``n_categories`` are codes of levels.

    The trees also get the mean target of each level, which is learnt from the fold's own
    training rows, and for each of those from the others. A level that is not on two of
    those rows has a missing code. Otherwise the order of the names would tell the trees
    something about held-out rows that they cannot know about new ones.
    """

    #: For each category, what the trees read for each code; the last row is for any other.
    levels_: list[NDArray[np.float32]]
    link_: Link

    def __init__(self, n_categories: int = 0) -> None:
        self.n_categories = n_categories

    def _trainer(self, task: Task) -> "TreeTrainer":
        return TreeTrainer(self, task)

    @abstractmethod
    def _grow(self, task: Task, job: Job, X: Any, targets: Any) -> None:
        """Fit the trees to the features and the targets of the job's training rows."""

    def _fitted(self, task: Task, job: Job) -> Self:
        fitted, rows = copy(self), job.fold.train
        X, targets = task.X[rows], dense(targets_of(task, job)[rows])
        codes = dense(X[:, X.shape[1] - self.n_categories :]).astype(np.intp)
        fitted.link_, fitted.levels_ = (
            Link.of(task, job),
            list(map(_common_codes, codes.T)),
        )
        X = fitted._features(X)
        encodes = task.outputs != "labels" and targets.shape[1] <= _MOST_ENCODED_CLASSES
        if self.n_categories and encodes and len(rows) >= 5:
            folds, y = KFold(5, shuffle=True, random_state=job.seed), codes_of(targets)
            kind = "multiclass" if len(np.unique(y)) > 2 else "binary"
            encoder = TargetEncoder(target_type=kind, cv=folds)
            X = np.hstack([X, encoder.fit_transform(codes, y)], dtype=np.float32)
            fitted.levels_ = _with_means(fitted.levels_, encoder)
        fitted._grow(task, job, X, targets)
        return fitted

    def _features(self, cells: Any) -> Any:
        if not self.n_categories:
            return cells
        numbers, codes = np.hsplit(cells, [-self.n_categories])
        pairs = zip(self.levels_, codes.astype(np.intp).T, strict=True)
        read = [table[own.clip(max=len(table) - 1)] for table, own in pairs]
        parts = *(own[:, :1] for own in read), *(own[:, 1:] for own in read)
        return np.hstack([numbers, *parts], dtype=np.float32)


def _common_codes(codes: NDArray[np.intp]) -> NDArray[np.float32]:
    """Return a column of the codes and one more, with NaN for those on under two rows."""
    counts = np.bincount(codes[codes >= 0], minlength=codes.max() + 2)
    return np.where(counts > 1, np.arange(len(counts)), np.nan).astype(np.float32)[
        :, None
    ]


def _with_means(
    tables: list[NDArray[Any]], encoder: TargetEncoder
) -> list[NDArray[Any]]:
    """Add each code's mean targets to its row; an unseen code has those of all rows."""
    overall, found = np.atleast_1d(encoder.target_mean_), []
    for j, (table, seen) in enumerate(zip(tables, encoder.categories_, strict=True)):
        means, n_classes = np.tile(overall, (len(table), 1)), len(overall)
        means[seen] = np.transpose(
            encoder.encodings_[j * n_classes : (j + 1) * n_classes]
        )
        found.append(np.hstack([table, means], dtype=np.float32))
    return found


class TreeTrainer(FamilyTrainer):
    """Grows the trees of each fold on a worker."""

    def fit(self, jobs: Sequence[Job]) -> list[Fitted]:
        """Grow the trees."""
        calls = ((job._replace(start=job.start and job.start.model),) for job in jobs)
        return run_all(partial(_fit, self._model, self._task), calls, self._task.n_jobs)

    def refit_start(self, states: Sequence[Fitted], sizes: Sequence[float]) -> int:
        """Return the fold that boosted for the median number of rounds."""
        rounds = [getattr(state.model, "n_iter_", 0) for state in states]
        return rounds.index(median_high(rounds))


def _fit(model: Trees, task: Task, job: Job) -> Fitted:
    fitted, scores = model._fitted(task, job), np.empty((0, job.objective.n_outputs))
    if len(job.fold.test):
        scores = fitted._scores(task.X[job.fold.test], CPU)
    return Fitted(fitted, to_tensor(scores, torch.float32))


def _weights(task: Task, rows: Rows) -> NDArray[np.float64] | None:
    return as_row_counts(task.weight)[rows] if task.weighted else None


class Boosting(Trees):
    """Boosts until the loss of the fold's held-out rows stops falling.

    The last round is kept and not the best, so those rows are hardly flattered.
    """

    #: None if the fold had one class. Otherwise, the trees' scores add to the intercept.
    trees_: TreeEnsemble | None
    intercept_: NDArray[np.float64]
    classes_: NDArray[np.intp]
    empty_: NDArray[np.bool_]

    def _binnable(self, X: Any) -> Any:
        """Say of a column that was all but empty only whether it has a value."""
        return np.where(self.empty_, ~np.isnan(X), X) if self.empty_.any() else X

    def _grow(self, task: Task, job: Job, X: Any, targets: Any) -> None:
        codes, (train, test) = codes_of(targets), job.fold
        self.trees_, self.n_iter_ = None, 0
        if not np.ptp(codes):
            return
        # The booster fails if the sample that it bins has no value of some column.
        self.empty_ = np.isnan(X).mean(axis=0) > 1 - 1e-4
        # More rows bear larger trees, and need longer steps to be done in time.
        size = max(len(train) / 20_000, 1) ** 0.25
        # A round of many classes is a tree for each, and their steps are shorter.
        rate = 0.16 if targets.shape[1] > 2 else min(0.08 * size, 0.16)
        shares = np.bincount(codes, task.weight[train]) / task.weight[train].sum()
        booster = HistGradientBoostingClassifier(
            learning_rate=rate,
            max_iter=_MOST_ROUNDS,
            max_leaf_nodes=round(16 * size),
            min_samples_leaf=round(5 * size**2),
            l2_regularization=3.0,
            max_features=0.4,
            n_iter_no_change=15,
            tol=_PROGRESS / size**2 * entr(shares).sum(),
            early_stopping=False,
            random_state=job.seed,
        )
        truth = codes_of(dense(targets_of(task, job)[test]))
        known, watched = np.isin(truth, codes), {}
        if known.any():
            booster.set_params(early_stopping=True)
            watched = {
                "X_val": self._binnable(self._features(task.X[test[known]])),
                "y_val": truth[known],
                "sample_weight_val": _weights(task, test[known]),
            }
        else:
            booster.set_params(max_iter=getattr(job.start, "n_iter_", 0) or 100)
        booster.fit(self._binnable(X), codes, _weights(task, train), **watched)
        trees, self.intercept_ = boosted_nodes(booster)
        self.trees_ = TreeEnsemble.of([Nodes(*tree) for tree in trees])
        self.classes_, self.n_iter_ = booster.classes_, booster.n_iter_

    def _scores(self, X: Any, device: torch.device) -> NDArray[np.float64]:
        link = self.link_
        scores = np.tile(link(link.priors), (len(X), 1))
        if self.trees_ is None:
            return scores
        X = self._binnable(self._features(X))
        logits = self.intercept_ + self.trees_.sums(X, len(self.intercept_))
        if not link.of_classes:
            return logits
        log_p = log_softmax(class_scores(logits), axis=1)
        scores[:, self.classes_] = log_p.clip(min=math.log(1e-9))
        return scores


class ExtraTrees(Trees):
    """Extremely randomised trees, whose leaves hold the mean of each output."""

    trees_: TreeEnsemble

    def _grow(self, task: Task, job: Job, X: Any, targets: Any) -> None:
        n_bytes = 2 * len(targets) * _N_TREES * (64 + 8 * targets.shape[1])
        # A refit stands in for the mean of the folds' forests.
        n_trees = _N_TREES if len(job.fold.test) else 3 * _N_TREES
        n_trees //= 2 if task.outputs == "labels" else 1
        forest = ExtraTreesRegressor(
            n_trees,
            min_samples_leaf=max(2, math.ceil(n_bytes / 2 / _FOREST_BYTES)),
            max_features=min(max(X.shape[1] // 2, 1), round(3 * math.sqrt(X.shape[1]))),
            random_state=job.seed,
        ).fit(
            X,
            targets[:, 0] if targets.shape[1] == 1 else targets,
            _weights(task, job.fold.train),
        )
        self.trees_ = TreeEnsemble.of(
            [_nodes(tree.tree_) for tree in forest.estimators_]
        )

    def _scores(self, X: Any, device: torch.device) -> NDArray[np.float64]:
        sums = self.trees_.sums(self._features(X), len(self.link_.priors))
        return self.link_(sums / len(self.trees_.roots))


def _nodes(tree: Any) -> Nodes:
    left, right = tree.children_left, tree.children_right
    return Nodes(
        left < 0,
        left,
        right,
        tree.feature,
        tree.threshold,
        tree.missing_go_to_left,
        tree.value,
    )
