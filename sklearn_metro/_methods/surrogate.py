"""Minimise one surrogate loss: from where to start, at which penalty, on which rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .._fitting import progress
from .._fitting.cross_fit import CrossFit, CrossFitter
from .._fitting.path import continue_from, tune_penalty
from .._fitting.selection import Gain
from .._inputs.classes import ClassTarget
from .._inputs.folds import Fold, Rows
from .._inputs.weights import as_row_counts
from .._tensors import to_numpy
from .._top_k import first_best
from ..losses import (
    GeneralizedCrossEntropy,
    LinearCore,
    Logistic,
    MarginLoss,
    MulticlassLoss,
)
from ..losses._surrogate import ClassLoss, multiclass_form, of_one_hot
from ..models._objectives import MarginObjective, Objective, RowObjective
from ..models._solver._stages import smoothed

#: What ``loss="auto"`` chooses among. The last one continues from the first, and has the
#: benefit of the doubt: wrong held-out labels hide much of its lead, while on clean labels
#: a lead that is too small to see is also too small to matter.
AUTO_LOSSES = (Logistic(), LinearCore(), GeneralizedCrossEntropy())

# A bounded loss pulls less than the logistic loss, so it wants a weaker penalty.
_PENALTY_FACTORS = (10**0.5, 1.0, 10**-0.5, 0.1, 0.01)
# So many held-out rows tell penalties apart as well as any more would.
_AMPLE_HELD_OUT = 10_000
# Kinks rounded off this widely favour the same penalty, and are solved much sooner.
_SEARCH_WIDTH = 0.3


class Candidate(NamedTuple):
    """A loss, its ``exact`` objective, its fit, and any convex fit that came first."""

    loss: MarginLoss | ClassLoss
    exact: Objective
    fit: CrossFit
    start: CrossFit | None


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
    return float(np.average(_hits(target, scores, rows), weights=target.weight[rows]))


def _hits(target: ClassTarget, scores: Tensor, rows: Rows) -> NDArray[np.bool_]:
    predicted = scores.argmax(1) if scores.shape[1] > 1 else scores[:, 0] > 0
    return np.asarray(to_numpy(predicted) == target.codes[rows])


def for_search(objective: Objective) -> Objective:
    """Return the objective on which penalties are compared: one without kinks."""
    return objective._replace(loss=smoothed(objective.loss, _SEARCH_WIDTH))


def _is_seen(rows: Rows, fold: Fold, target: ClassTarget) -> NDArray[np.bool_]:
    """Say for each of some rows whether the fold trains on its class."""
    return np.isin(target.codes[rows], target.codes[fold.train])


def tuning_folds(
    folds: Sequence[Fold], target: ClassTarget, *, may_skip: bool
) -> list[Fold]:
    """Return the folds on which to choose a penalty; if ``may_skip``, just enough of them.

    They hold out no row of a class that its fold does not train on. Its loss grows without
    limit as the fit improves, and would drown all the others.
    """
    kept = [f._replace(test=f.test[_is_seen(f.test, f, target)]) for f in folds]
    if not (kept := [fold for fold in kept if len(fold.test)]):
        raise ValueError(
            "No fold of cv holds out a class that it trains on, so nothing can be tuned. "
            "If the rows are sorted by class, use a stratified splitter, or an integer."
        )
    if not may_skip:
        return kept
    held_out = np.cumsum([len(fold.test) for fold in kept])
    return kept[: int(np.searchsorted(held_out, _AMPLE_HELD_OUT)) + 1]


def best_candidate(
    fitter: CrossFitter, losses: Sequence[MarginLoss | ClassLoss], target: ClassTarget
) -> Candidate:
    """Fit each loss as if it were the only one, and choose by held-out accuracy.

    The last one is kept unless the most accurate leads it by a standard error.
    """
    candidates: list[Candidate] = []
    searches, logistic = fitter.searches_penalty, None
    for loss in losses:
        exact, convex = objectives(loss, target, searches=searches)
        objective = for_search(exact) if searches else exact
        fit, start = None if convex is None else logistic, None
        if fit is None:
            with progress.step("convex fit"):
                fit = tune_penalty(fitter, convex or objective)
        if convex is not None:
            with progress.step("continued fit"):
                fits = continue_from(fitter, [objective], [fit], _PENALTY_FACTORS)
                start, fit = fit, fits[_most_accurate(fits, target)]
        elif loss == Logistic():
            logistic = fit
        candidates.append(Candidate(loss, exact, fit, start))
    best = candidates[_most_accurate([each.fit for each in candidates], target)]
    if best is (last := candidates[-1]):
        return best
    rows = fitter.held_out_rows
    hits, last_hits = (_hits(target, each.fit.scores(), rows) for each in (best, last))
    lead = Gain.paired(hits, last_hits, as_row_counts(target.weight)[rows])
    return best if lead.exceeds(1) else last


def _most_accurate(fits: Sequence[CrossFit], target: ClassTarget) -> int:
    if len(fits) == 1:  # With nothing to choose, no row may be held out.
        return 0
    rows = fits[0].fitter.held_out_rows
    return first_best([accuracy(target, fit.scores(), rows) for fit in fits])


def refit_exactly(candidate: Candidate, target: ClassTarget) -> CrossFit:
    """Fit the loss itself, kinks and all, on all rows and at the candidate's penalty.

    The first fold's fit is the start. If that never saw some class, the start is zero, or
    for a loss that needs one the convex fit made anew on all rows.
    """
    _, exact, fit, convex = candidate
    whole, start = fit.fitter.on_all_rows(), None
    if _is_seen(whole.folds[0].train, fit.fitter.folds[0], target).all():
        start = fit
    elif convex is not None:
        (start,) = whole.fit([convex.objective], [None])
    return whole.fit([exact._replace(alpha=fit.objective.alpha)], [start])[0]
