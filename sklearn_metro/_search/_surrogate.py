"""Minimise one surrogate loss: from where to start, at which penalty, on which rows."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .._inputs.classes import ClassTarget
from .._inputs.folds import Fold, Rows
from .._tensors import to_numpy
from .._top_k import first_best
from ..losses import Logistic, MarginLoss, MulticlassLoss
from ..losses._surrogate import ClassLoss, multiclass_form, of_one_hot
from ..models._objectives import MarginObjective, Objective, RowObjective
from ..models._solver._stages import smoothed
from ._cross_fit import CrossFit, CrossFitter

# A bounded loss pulls less than the logistic loss, so it wants a weaker penalty.
_PENALTY_FACTORS = (10**0.5, 1.0, 10**-0.5, 0.1, 0.01)
# So many held-out rows tell penalties apart as well as any more would.
_AMPLE_HELD_OUT = 10_000
# Kinks rounded off this widely favour the same penalty, and are solved much sooner.
_SEARCH_WIDTH = 0.3


def has_one_score(loss: MarginLoss | ClassLoss, target: ClassTarget) -> bool:
    """Say whether the model gives a single score, and not one for each class."""
    return isinstance(loss, MarginLoss) and len(target.classes) == 2


def objectives(
    loss: MarginLoss | ClassLoss, target: ClassTarget, *, searches: bool
) -> tuple[Objective, Objective | None]:
    """Return the loss's objective, and the convex one to start from if it needs that.

    The walk over penalties takes a loss to be of order 1 with its floor at 0, which a
    user's function need not be. So that too leaves a search to the logistic loss.
    """
    own: Objective
    plain: Objective
    if isinstance(loss, MarginLoss) and has_one_score(loss, target):
        plain = MarginObjective.plain(np.arange(1))
        own = plain._replace(loss=loss)
    else:
        # In this order the targets lie in memory as the linear solver's scores do.
        one_hot = np.asfortranarray(target.one_hot())
        own, plain = (
            RowObjective(of_one_hot(multiclass_form(each)), one_hot, one_hot.shape[1])
            for each in (loss, Logistic())
        )
    if searches and not isinstance(loss, MarginLoss | MulticlassLoss):
        return own, plain
    return own, None if getattr(loss, "convex", False) else plain


def accuracy(target: ClassTarget, scores: Tensor, rows: Rows) -> float:
    """Return the weighted accuracy of some rows' scores."""
    predicted = scores.argmax(1) if scores.shape[1] > 1 else scores[:, 0] > 0
    hits = to_numpy(predicted) == target.codes[rows]
    return float(np.average(hits, weights=target.weight[rows]))


def for_search(objective: Objective) -> Objective:
    """Return the objective on which penalties are compared: one without kinks."""
    return objective._replace(loss=smoothed(objective.loss, _SEARCH_WIDTH))


def is_seen(rows: Rows, fold: Fold, target: ClassTarget) -> NDArray[np.bool_]:
    """Say for each of some rows whether the fold trains on its class."""
    return np.isin(target.codes[rows], target.codes[fold.train])


def without_unseen(folds: Sequence[Fold], target: ClassTarget) -> list[Fold]:
    """Hold out no row of a class that its fold does not train on.

    Its loss grows without limit as the fit improves, and would drown all the others.
    """
    kept = [f._replace(test=f.test[is_seen(f.test, f, target)]) for f in folds]
    if not (kept := [fold for fold in kept if len(fold.test)]):
        raise ValueError(
            "No fold of cv holds out a class that it trains on, so nothing can be tuned. "
            "If the rows are sorted by class, use a stratified splitter, or an integer."
        )
    return kept


def enough_folds(folds: Sequence[Fold]) -> Sequence[Fold]:
    """Return the first folds that together hold out ample rows to choose a penalty."""
    held_out = np.cumsum([len(fold.test) for fold in folds])
    return folds[: int(np.searchsorted(held_out, _AMPLE_HELD_OUT)) + 1]


def continue_from(
    fitter: CrossFitter, objective: Objective, start: CrossFit, target: ClassTarget
) -> CrossFit:
    """Fit an objective that is not convex from a convex fit, near that fit's penalty."""
    alpha = start.objective.alpha
    if len(fitter.trainer.penalties) == 1:
        return fitter.fit_penalties(objective, [alpha], start)[0]
    alphas = [alpha * factor for factor in _PENALTY_FACTORS]
    fits = fitter.fit_penalties(objective, alphas, start)
    rows = fitter.held_out_rows
    return fits[first_best([accuracy(target, fit.held_out(), rows) for fit in fits])]
