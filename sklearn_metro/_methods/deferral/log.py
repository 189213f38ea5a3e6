"""The log that a router learns from, with estimates in place of missing answers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ..._fitting.cross_fit import CrossFitter
from ..._fitting.out_of_fold import export
from ..._fitting.path import tune_briefly
from ..._inputs.experts import MISSING, Codes
from ..._inputs.features import Matrix
from ..._inputs.folds import Fold, Rows, dealt_folds
from ..._tensors import CPU, to_tensor
from ...models import LinearModel
from ...models._blends import blend_scores
from ...models._objectives import RowObjective, Task
from .first_stage import Prediction

Table = NDArray[np.float64]

# The penalty on the mean loss that draws experts and classes towards their mean.
_POOLING = 1e-3
#: The share of the held-out loss that the features must save to be worth using.
WORTHWHILE = 2e-3
_OWN_FOLDS = 5


class Log(NamedTuple):
    """Past cases: the truth, what the classifier and the experts said, and features."""

    truth: Codes
    prediction: Prediction
    expert_answers: Codes
    features: Matrix | None
    weight: NDArray[np.float64]
    folds: Sequence[Fold]
    #: The experts who were asked on every row. A gap in their answers is a refusal.
    always_asked: Sequence[int] = ()

    @property
    def answers(self) -> Codes:
        """The classifier's answers, and then each expert's."""
        return np.column_stack([self.prediction.answers, self.expert_answers])


def folds_within(
    folds: Sequence[Fold], rows: Rows, n_rows: int, seed: int
) -> list[Fold]:
    """Return the folds as positions among some rows, or new ones if none is left."""
    position = np.full(n_rows, -1)
    position[rows] = np.arange(len(rows))
    kept = [Fold(*(position[p][position[p] >= 0] for p in fold)) for fold in folds]
    if usable := [fold for fold in kept if len(fold.train) and len(fold.test)]:
        return usable
    part = np.random.default_rng(seed).permutation(len(rows)) % _OWN_FOLDS
    return dealt_folds(np.arange(len(rows)), part)


def side_by_side(columns: Table, features: Matrix) -> Matrix:
    """Return some columns and then the features, in the form of the features."""
    floats = np.promote_types(features.dtype, np.float32)
    if sparse.issparse(features):
        return sparse.hstack([columns.astype(floats), features], "csr")
    return np.hstack([columns, features], dtype=floats)


def errors_and_costs(
    log: Log, error_cost: Table, unlogged: NDArray[np.bool_], seed: int
) -> tuple[Table, Table]:
    """Return the error (0 or 1) and its cost for the classifier and each expert.

    A missing answer gets its expected error and cost. To count it as wrong would starve
    the experts of cases, and to drop its row would lose most of a sparse log. Where a
    row is of a kind that is ``unlogged`` for an expert, their answer counts as a guess.
    """
    answers, truth = log.answers, log.truth[:, None]
    seen = answers != MISSING
    errors, costs = (answers != truth).astype(float), error_cost[truth, answers]
    if seen.all():
        return errors, costs
    chance = _chance_of_error(log, errors[:, 1:], seen[:, 1:], seed)
    chance = np.maximum(chance, unlogged * (1 - 1 / len(error_cost)))
    chance = np.column_stack([errors[:, 0], chance])
    if_right, if_wrong = error_cost.diagonal(), _cost_if_wrong(log, error_cost)
    expected = chance * if_wrong[truth] + (1 - chance) * if_right[truth]
    return np.where(seen, errors, chance), np.where(seen, costs, expected)


def _cost_if_wrong(log: Log, error_cost: Table) -> Table:
    """Return, for each true class, the mean cost of the experts' mistakes on it."""
    rows, experts = np.nonzero(log.expert_answers != MISSING)
    confusion = np.zeros_like(error_cost)
    cells = log.truth[rows], log.expert_answers[rows, experts]
    np.add.at(confusion, cells, log.weight[rows])
    confusion += 1e-6 * confusion.mean()  # Where none was seen, all are alike.
    np.fill_diagonal(confusion, 0)
    return np.asarray((confusion * error_cost).sum(axis=1) / confusion.sum(axis=1))


def _chance_of_error(log: Log, errors: Table, seen: NDArray[Any], seed: int) -> Table:
    """Return the probability that each expert errs on each row."""
    if np.ptp(errors[seen]) == 0:
        # Laplace's rule of succession: a few right answers do not make one infallible.
        counts = (seen & (log.weight > 0)[:, None]).sum(axis=0)
        return np.full(errors.shape, (counts * errors[seen][0] + 1) / (counts + 2))
    logits = _pooled_logits(log, errors, seen)
    if log.features is not None:
        logits = _with_specialities(log, np.hstack([errors, seen, logits]), seed)
    return np.asarray(expit(logits))


def _pooled_logits(log: Log, errors: Table, seen: NDArray[Any]) -> Table:
    """Fit one model to all answers, so that the busy experts inform on the others.

    It sees the classifier's confidence, because that is what usually decided who was
    asked, and how hard the row turned out to be for the classifier.
    """
    probabilities, n_experts = log.prediction.probabilities, errors.shape[1]
    is_true = log.truth[:, None] == np.arange(probabilities.shape[1])
    shared = sparse.csr_array(
        np.column_stack([probabilities[is_true], probabilities.max(axis=1), is_true])
    )
    rows, experts = np.nonzero(seen)
    design = sparse.hstack([shared[rows], sparse.eye_array(n_experts).tocsr()[experts]])
    # The total weight sets the penalty, whose parameter differs between versions.
    weight = log.weight[rows] / log.weight[rows].sum() / _POOLING
    model = LogisticRegression(solver="newton-cholesky", tol=1e-8)
    model.fit(design, errors[seen], sample_weight=weight)
    common, own = np.split(model.coef_[0], [-n_experts])
    return np.asarray((shared @ common)[:, None] + own + model.intercept_)


def _with_specialities(log: Log, targets: Table, seed: int) -> Table:
    """Add a linear term in the features to each expert's logit, if that is borne out."""
    task, logits = Task(log.features, log.weight), np.hsplit(targets, 3)[2]
    fitter = CrossFitter(LinearModel(), task, log.folds, seed, refit=True)
    objective = RowObjective(_loss_where_seen, targets, logits.shape[1])
    fit, rows = tune_briefly(fitter, objective), fitter.held_out_rows
    before = objective.row_losses(to_tensor(np.zeros_like(logits[rows])), rows)
    limit = (1 - WORTHWHILE) * np.average(before.numpy(), weights=log.weight[rows])
    if fit.loss() > limit:
        return logits
    return logits + blend_scores(export(fit), log.features, "classes", CPU)


def _loss_where_seen(scores: Tensor, targets: Tensor) -> Tensor:
    errors, seen, logits = targets.chunk(3, dim=1)
    losses = binary_cross_entropy_with_logits(scores + logits, errors, reduction="none")
    # The last term does for the intercepts what the pooling does: no penalty reaches
    # them, and an expert who was right twice would count as infallible.
    return (seen * losses + _POOLING * scores.square()).sum(1)
