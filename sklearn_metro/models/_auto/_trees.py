"""Gradient boosting and extremely randomised trees, both of scikit-learn."""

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
from scipy.special import entr
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingClassifier
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

from ..._inputs.features import dense
from ..._inputs.folds import Rows
from ..._inputs.weights import as_row_counts
from ..._parallel import run_all
from ..._tensors import CPU, to_tensor
from .._base import Job
from .._objectives import Task
from ._averages import Family, FamilyTrainer, Fitted, Link, targets_of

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

    common_: list[NDArray[np.float32]]
    encoder_: TargetEncoder | None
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
        fitted.encoder_, fitted.link_ = None, Link.of(task, job)
        codes, means = dense(X[:, X.shape[1] - self.n_categories :]), None
        tallies = (np.unique(column, return_counts=True) for column in codes.T)
        fitted.common_ = [levels[counts > 1] for levels, counts in tallies]
        encodes = task.outputs != "labels" and targets.shape[1] <= _MOST_ENCODED_CLASSES
        if self.n_categories and encodes and len(rows) >= 5:
            folds, y = KFold(5, shuffle=True, random_state=job.seed), _codes(targets)
            kind = "multiclass" if len(np.unique(y)) > 2 else "binary"
            fitted.encoder_ = TargetEncoder(target_type=kind, cv=folds)
            means = fitted.encoder_.fit_transform(codes, y)
        fitted._grow(task, job, fitted._features(X, means), targets)
        return fitted

    def _features(self, cells: Any, means: Any = None) -> Any:
        if not self.n_categories:
            return cells
        numbers, codes = np.hsplit(cells, [-self.n_categories])
        if means is None:
            means = self.encoder_.transform(codes) if self.encoder_ else codes[:, :0]
        is_common = np.column_stack(list(map(np.isin, codes.T, self.common_)))
        codes = np.where(is_common, codes, np.nan)
        return np.hstack([numbers, codes, means], dtype=np.float32)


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


def _codes(targets: NDArray[Any]) -> NDArray[np.intp]:
    """Return each row's class, given a column for each class or one for two."""
    codes = targets[:, 0] if targets.shape[1] == 1 else targets.argmax(axis=1)
    return np.asarray(codes, dtype=np.intp)


def _weights(task: Task, rows: Rows) -> NDArray[np.float64] | None:
    return as_row_counts(task.weight)[rows] if task.weighted else None


class Boosting(Trees):
    """Boosts until the loss of the fold's held-out rows stops falling.

    The last round is kept and not the best, so those rows are hardly flattered.
    """

    booster_: HistGradientBoostingClassifier | None
    empty_: NDArray[np.bool_]

    def _binnable(self, X: Any) -> Any:
        """Say of a column that was all but empty only whether it has a value."""
        return np.where(self.empty_, ~np.isnan(X), X) if self.empty_.any() else X

    def _grow(self, task: Task, job: Job, X: Any, targets: Any) -> None:
        codes, (train, test) = _codes(targets), job.fold
        self.booster_, self.n_iter_ = None, 0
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
        truth = _codes(dense(targets_of(task, job)[test]))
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
        self.booster_ = booster.fit(
            self._binnable(X), codes, _weights(task, train), **watched
        )
        self.n_iter_ = booster.n_iter_

    def _scores(self, X: Any, device: torch.device) -> NDArray[np.float64]:
        link, booster = self.link_, self.booster_
        scores = np.tile(link(link.priors), (len(X), 1))
        if booster is None:
            return scores
        X = self._binnable(self._features(X))
        if link.of_classes:
            scores[:, booster.classes_] = np.log(
                booster.predict_proba(X).clip(min=1e-9)
            )
        else:
            scores[:, 0] = booster.decision_function(X)
        return scores


class Forest(Trees):
    """Extremely randomised trees, whose leaves hold the mean of each output."""

    def _grow(self, task: Task, job: Job, X: Any, targets: Any) -> None:
        n_bytes = 2 * len(targets) * _N_TREES * (64 + 8 * targets.shape[1])
        # A refit stands in for the mean of the folds' forests.
        n_trees = _N_TREES if len(job.fold.test) else 3 * _N_TREES
        n_trees //= 2 if task.outputs == "labels" else 1
        self.forest_ = ExtraTreesRegressor(
            n_trees,
            min_samples_leaf=max(2, math.ceil(n_bytes / 2 / _FOREST_BYTES)),
            max_features=min(max(X.shape[1] // 2, 1), round(3 * math.sqrt(X.shape[1]))),
            random_state=job.seed,
        ).fit(
            X,
            targets[:, 0] if targets.shape[1] == 1 else targets,
            _weights(task, job.fold.train),
        )

    def _scores(self, X: Any, device: torch.device) -> NDArray[np.float64]:
        means = self.forest_.predict(self._features(X))
        return self.link_(means.reshape(len(means), -1))
