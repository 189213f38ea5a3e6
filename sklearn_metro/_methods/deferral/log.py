"""The log that a system learns from, with estimates in place of missing answers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ..._fitting.cross_fit import CrossFit, CrossFitter
from ..._fitting.out_of_fold import export
from ..._fitting.path import tune_briefly
from ..._inputs.experts import MISSING, Codes
from ..._inputs.features import Matrix
from ..._inputs.folds import Fold, Rows, dealt_folds
from ..._inputs.row_costs import RowCosts
from ..._inputs.weights import as_row_counts
from ..._tensors import CPU, to_numpy, to_tensor
from ...models import LinearModel
from ...models._blends import blend_scores
from ...models._class_calibration import ClassCalibration
from ...models._objectives import RowObjective, Task
from .first_stage import Prediction, calibrated
from .pooling import Table
from .skills import Cases, fit_skills

Fitted = TypeVar("Fitted")

# The penalty on the mean loss that keeps the specialities from running off.
_POOLING = 1e-3
#: The share of the held-out loss that the features must save to be worth using.
WORTHWHILE = 2e-3
_OWN_FOLDS = 5


class Log(NamedTuple):
    """Past cases: the truth, what the classifier and the experts said, and features."""

    truth: Codes
    prediction: Prediction
    calibration: ClassCalibration
    expert_answers: Codes
    features: Matrix | None
    weight: NDArray[np.float64]
    folds: Sequence[Fold]
    #: The experts who were asked on every row. A gap in their answers is a refusal.
    always_asked: Sequence[int]
    row_costs: RowCosts | None = None

    @property
    def answers(self) -> Codes:
        """The classifier's answers, and then each expert's."""
        return np.column_stack([self.prediction.answers, self.expert_answers])

    @property
    def counts(self) -> Table:
        """The weights as numbers of rows."""
        return as_row_counts(self.weight)

    @property
    def held_out(self) -> Rows:
        """The rows that some fold holds out."""
        return np.unique(np.concatenate([fold.test for fold in self.folds]))

    def cases(self) -> Cases:
        """Return what the first stage knows of the rows."""
        probabilities = calibrated(self.calibration, self.prediction.probabilities)
        return Cases(probabilities, np.zeros(self.expert_answers.shape))


def fit_by_fold(fit: Callable[[Table], Fitted], log: Log) -> list[tuple[Fitted, Rows]]:
    """Cross-fit a small model of the experts, which takes the rows' counts.

    Each held-out row comes with just one of the fits that have not seen it.
    """
    fits, counts = [], log.counts
    is_left = np.ones(len(counts), dtype=bool)
    for train, test in log.folds:
        if len(rows := test[is_left[test]]):
            is_left[rows] = False
            fits.append((fit(counts * np.isin(np.arange(len(counts)), train)), rows))
    return fits


def scores_of_all_rows(fit: CrossFit) -> Table:
    """Return a cross-fit's scores of its own rows: held out wherever they can be."""
    task, rows = fit.fitter.task, fit.fitter.held_out_rows
    scores = np.zeros((len(task.weight), fit.objective.n_outputs))
    if len(np.unique(rows)) < len(scores):
        scores = blend_scores(fit.fold_mean(), task.X, "classes", task.device or CPU)
    scores[rows] = to_numpy(fit.scores())
    return scores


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
    if_right, if_wrong = error_cost.diagonal(), cost_if_wrong(log, error_cost)
    expected = chance * if_wrong[truth] + (1 - chance) * if_right[truth]
    return np.where(seen, errors, chance), np.where(seen, costs, expected)


def cost_if_wrong(log: Log, error_cost: Table) -> Table:
    """Return, for each true class, the mean cost of the experts' mistakes on it."""
    rows, experts = np.nonzero(log.expert_answers != MISSING)
    confusion = np.zeros_like(error_cost)
    cells = log.truth[rows], log.expert_answers[rows, experts]
    np.add.at(confusion, cells, log.weight[rows])
    confusion += 1e-6 * confusion.mean() or 1  # Where none was seen, all are alike.
    np.fill_diagonal(confusion, 0)
    return np.asarray((confusion * error_cost).sum(axis=1) / confusion.sum(axis=1))


def _chance_of_error(log: Log, errors: Table, seen: NDArray[Any], seed: int) -> Table:
    """Return the probability that each expert errs on each row."""
    if np.ptp(errors[seen]) == 0:
        # Laplace's rule of succession: a few right answers do not make one infallible.
        counts = (seen & (log.weight > 0)[:, None]).sum(axis=0)
        counts = np.where(counts, counts, counts[counts > 0].mean())
        return np.full(errors.shape, (counts * errors[seen][0] + 1) / (counts + 2))
    log_odds, fit = fit_specialities(log, seed)
    if fit is not None:
        log_odds += blend_scores(export(fit), log.features, "classes", CPU)
    return np.asarray(expit(-log_odds))


def fit_specialities(log: Log, seed: int) -> tuple[Table, CrossFit | None]:
    """Return each expert's log-odds of being right, and what the features add to them.

    The log-odds come from one model of all answers, so that the busy experts inform on
    the others. It sees the classifier's confidence, because that is what usually decided
    who was asked. The term in the features is linear, and None unless it is borne out.
    """
    cases, answers, truth = log.cases(), log.expert_answers, log.truth[:, None]
    skills = fit_skills(cases, log.truth, answers, log.counts)
    log_odds = skills.log_odds(cases, truth)[..., 0]
    if log.features is None:
        return log_odds, None
    targets = np.hstack([answers == truth, answers != MISSING, log_odds])
    task = Task(log.features, log.weight)
    fitter = CrossFitter(LinearModel(), task, log.folds, seed, refit=True)
    objective = RowObjective(_loss_where_seen, targets, answers.shape[1])
    fit, rows = tune_briefly(fitter, objective), fitter.held_out_rows
    before = objective.row_losses(to_tensor(np.zeros_like(log_odds[rows])), rows)
    limit = (1 - WORTHWHILE) * np.average(before.numpy(), weights=log.weight[rows])
    return log_odds, None if fit.loss() > limit else fit


def _loss_where_seen(scores: Tensor, targets: Tensor) -> Tensor:
    right, seen, logits = targets.chunk(3, dim=1)
    losses = binary_cross_entropy_with_logits(scores + logits, right, reduction="none")
    # The last term does for the intercepts what the pooling does: no penalty reaches
    # them, and an expert who was right twice would count as infallible.
    return (seen * losses + _POOLING * scores.square()).sum(1)
