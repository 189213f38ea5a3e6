"""Find the kinds of case on which an expert was never asked.

A model of an expert's errors extends to rows that are like the logged ones, and says
nothing of others. A small tree looks for regions that hold too few answers for chance to
explain.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import rel_entr
from sklearn.tree import DecisionTreeClassifier
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ..._caller import warn
from ..._fitting.cross_fit import CrossFitter
from ..._fitting.path import tune_briefly
from ..._inputs.experts import MISSING
from ..._inputs.features import Matrix
from ..._inputs.folds import Rows
from ...models import LinearModel
from ...models._objectives import RowObjective, Task
from .log import Log, scores_of_all_rows, side_by_side
from .pooling import Table

# A region is unlogged if it has at most this share of the answers that are its due.
_FEW = 0.02
# Minus the log of the chance that random gaps leave such a region, after the search.
_SURPRISE = 10.0
# Once one region shows that the log has holes, less is asked of the others.
_LATER_SURPRISE = 2.0
_EASIEST = 0.05
_DEPTH, _LEAST_SHARE = 6, 0.02
# A tree is grown on so many rows with an answer, and as many without.
_AMPLE_ROWS = 2500
_LARGEST = 1e30
# The share of the rows that may go to an expert beyond their log without a warning.
_STRAYING = 0.05


def unlogged_regions(log: Log, confidence: Table, seed: int) -> NDArray[np.bool_]:
    """Say for each row and expert whether the log has next to no answers on such rows."""
    seen = log.expert_answers != MISSING
    seen[:, list(log.always_asked)] = True
    unlogged = np.zeros(seen.shape, dtype=bool)
    has_gaps = log.weight @ ~seen > _LEAST_SHARE * log.weight.sum()
    experts = np.flatnonzero(has_gaps & seen.any(axis=0))
    if not len(experts):
        return unlogged
    X = confidence if log.features is None else side_by_side(confidence, log.features)
    cases = _same_cases(X, log.truth, seed)
    n_answers = {
        j: _n_answers(cases[seen[:, j]], log.weight[seen[:, j]]) for j in experts
    }
    if not (asked := [j for j in experts if n_answers[j] > _SURPRISE]):
        return unlogged
    # A tree cuts along the columns, and this one lets it follow a slanted border.
    leanings = _leanings(X, seen[:, asked], log, seed)
    for j, leaning in zip(asked, leanings.T, strict=True):
        inputs = side_by_side(leaning[:, None], X)
        unlogged[:, j] = _unlogged(inputs, seen[:, j], log.weight, n_answers[j], seed)
        # Many logs hold only the hard cases, and an expert is no worse on easier ones.
        risk = confidence[:, 0]
        unlogged[:, j] &= risk > np.quantile(risk[seen[:, j]], _EASIEST)
    return np.asarray(unlogged & ~seen)


def warn_beyond_the_log(strays: NDArray[np.bool_], weight: Table, advice: str) -> None:
    """Warn if experts are asked on many rows of kinds that they never saw."""
    share = np.average(strays.any(axis=1), weights=weight)
    if share > _STRAYING:
        warn(
            f"This system sends {share:.0%} of the rows to an expert whose answers were "
            "never logged on such rows, above all to expert "
            f"{(weight @ strays).argmax() + 1}. {advice}"
        )


def _same_cases(X: Matrix, truth: Rows, seed: int) -> Rows:
    """Return a number for each row, which its copies share."""
    direction = np.random.default_rng(seed).normal(size=X.shape[1])
    projected = X @ direction if sparse.issparse(X) else np.einsum("ij,j", X, direction)
    return np.asarray(np.unique(projected + truth, return_inverse=True)[1])


def _n_answers(cases: Rows, weight: NDArray[np.float64]) -> float:
    """Return the effective number of different cases; weights and copies add none."""
    merged = np.bincount(cases, weight)
    return float(merged.sum() ** 2 / (merged @ merged))


def _leanings(X: Matrix, seen: NDArray[np.bool_], log: Log, seed: int) -> Table:
    """Return a linear model's log-odds that each expert was asked, on held-out rows."""
    fitter = CrossFitter(LinearModel(), Task(X, log.weight), log.folds, seed)
    objective = RowObjective(_log_loss, seen, seen.shape[1])
    return scores_of_all_rows(tune_briefly(fitter, objective))


def _log_loss(scores: Tensor, targets: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(scores, targets, reduction="none").sum(1)


def _unlogged(
    X: Matrix,
    seen: NDArray[np.bool_],
    weight: NDArray[np.float64],
    n_answers: float,
    seed: int,
) -> NDArray[np.bool_]:
    """Say which rows lie in a node of a tree that has surprisingly few answers."""
    X, (rows, thinned) = _for_tree(X), _sample(seen, weight, seed)
    tree = DecisionTreeClassifier(
        criterion="entropy",
        max_depth=_DEPTH,
        min_weight_fraction_leaf=_LEAST_SHARE,
        random_state=seed,
    )
    paths = tree.fit(X[rows], seen[rows], thinned).decision_path(X)
    share, answered = (each @ paths / each.sum() for each in (weight, weight * seen))
    # The chance of so few answers is at most exp(-surprise), by Chernoff's bound.
    rest = (1 - answered).clip(min=0), (1 - share).clip(min=0)
    surprise = n_answers * (rel_entr(answered, share) + rel_entr(*rest))
    # Each cut on the way to a node was the best of many.
    n_cuts = tree.tree_.compute_node_depths() - 1
    needed = _SURPRISE + n_cuts * math.log(4 * X.shape[1])
    holes = (answered <= _FEW * share) & (surprise > _LATER_SURPRISE)
    return np.asarray(paths @ (holes & (surprise > needed)[holes].any()) > 0)


def _for_tree(X: Matrix) -> Matrix:
    """Return X in single precision, and if it is sparse with 32-bit indices."""
    if not sparse.issparse(X):
        return X.clip(-_LARGEST, _LARGEST).astype(np.float32, copy=False)
    values = X.data.clip(-_LARGEST, _LARGEST).astype(np.float32)
    parts = values, X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return sparse.csr_array(parts, X.shape)


def _sample(
    seen: NDArray[np.bool_], weight: NDArray[np.float64], seed: int
) -> tuple[Rows, NDArray[np.float64]]:
    """Return ample rows with and without an answer, and weights that undo the thinning."""
    rate = (_AMPLE_ROWS / np.bincount(seen)).clip(max=1)[seen.astype(np.intp)]
    rows = np.flatnonzero(np.random.default_rng(seed).random(len(seen)) < rate)
    return rows, weight[rows] / rate[rows]
