"""The objectives of a robust classifier, and the search among linear fits."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .._fitting import progress
from .._fitting.cross_fit import CrossFit, CrossFitter
from .._fitting.path import continue_from, tune_penalty
from .._fitting.selection import Gain
from .._inputs.classes import ClassTarget
from .._inputs.folds import Fold
from .._inputs.weights import as_row_counts
from .._tensors import CPU, to_numpy, to_tensor
from ..losses import Logistic, MarginLoss
from ..losses._adversarial import Inputs, SmoothAdversarialLoss, by_class, check_movable
from ..losses._ball import Ball
from ..models._certificate import certified_radii
from ..models._objectives import RowObjective, WorstCaseObjective

_PENALTY_FACTORS = (1.0, 0.1, 0.01)


def n_outputs(target: ClassTarget) -> int:
    """Return the number of scores; two classes share one."""
    return len(target.classes) if len(target.classes) > 2 else 1


def fit_networks(
    fitter: CrossFitter, loss: SmoothAdversarialLoss, ball: Ball, target: ClassTarget
) -> CrossFit:
    """Train a network for each fold; on all rows, unless some must say when to stop."""
    if not fitter.trainer.needs_held_out:
        fitter = fitter.with_folds([Fold.whole(fitter.task.weight)] * len(fitter.folds))
    targets = target.one_hot()[:, -n_outputs(target) :]
    of_rows = _NetworkLosses(loss, ball)
    objective = RowObjective(of_rows, targets, n_outputs(target), sees_inputs=True)
    with progress.step("adversarial training"):
        return tune_penalty(fitter, objective)


class _NetworkLosses:
    """The smooth adversarial loss of one-hot targets; its ball moves to a device once."""

    def __init__(self, loss: SmoothAdversarialLoss, ball: Ball) -> None:
        self._loss, self._ball, self._placed = loss, ball, False

    def __call__(self, scores: Tensor, targets: Tensor, inputs: Inputs) -> Tensor:
        if not self._placed:
            check_movable(inputs.X)
            self._ball, self._placed = self._ball._on(inputs.X), True
        y = by_class(targets).argmax(1)
        return self._loss._of_scores(scores, y, inputs, self._ball)


def fit_worst_case(
    fitter: CrossFitter,
    loss: MarginLoss,
    ball: Ball,
    target: ClassTarget,
    *,
    chooses: bool,
) -> CrossFit:
    """Fit a linear model's worst case, in the end on all rows.

    A loss that is not convex starts from the logistic one. If the search ``chooses``, it
    keeps that unless the other is clearly better.
    """
    has_choice = not loss.convex or fitter.searches_penalty
    convex = loss if loss.convex else Logistic()
    objective = WorstCaseObjective(convex, ball, target.codes, n_outputs(target))
    with progress.step("convex fit"):
        fit = tune_penalty(fitter if has_choice else fitter.on_all_rows(), objective)
    if not has_choice:
        return fit
    finalists = [fit]
    if not loss.convex:
        with progress.step("continued fit"):
            continued = _continued_fit(fit, loss)
        counts = as_row_counts(fitter.task.weight)[fitter.held_out_rows]
        if not chooses:
            finalists = [continued]
        elif Gain.paired(_certified(continued), _certified(fit), counts).exceeds(2):
            finalists.append(continued)
    with progress.step("refit"):
        # On the brink of collapse, a fit on all rows can differ much from the folds'.
        return _best_in_training([_refit_from_best_fold(each) for each in finalists])


def _continued_fit(convex: CrossFit, loss: MarginLoss) -> CrossFit:
    """Fit a loss that has flat regions; return the fit that certifies most rows.

    It starts from the convex fit, and from one that is not robust at all, since the
    convex one may have given up on features that serve most rows.
    """
    fitter = convex.fitter
    ordinary = tune_penalty(fitter, convex.objective._replace(ball=Ball(0)))
    objective = convex.objective._replace(loss=loss, alpha=None)
    fits = continue_from(fitter, [objective] * 2, [convex, ordinary], _PENALTY_FACTORS)
    return max(fits, key=_held_out_accuracy)


def _refit_from_best_fold(fit: CrossFit) -> CrossFit:
    """Fit on all rows. Without convexity, a fold may have ended in a poor minimum."""
    start = max(map(fit.fold, range(len(fit.states))), key=_held_out_accuracy)
    whole, objective = fit.fitter.on_all_rows(), fit.objective
    refits = whole.fit([objective], [start])
    seen = objective.codes[start.fitter.folds[0].train]
    if not (objective.loss.convex or np.isin(objective.codes, seen).all()):
        # A class that the fold never saw lies where the loss is flat, and would stay lost.
        logistic = whole.fit([objective._replace(loss=Logistic())], [start])
        refits += whole.fit([objective], logistic)
    return _best_in_training(refits)


def _best_in_training(refits: list[CrossFit]) -> CrossFit:
    return max(refits, key=_training_accuracy) if len(refits) > 1 else refits[0]


def _training_accuracy(refit: CrossFit) -> float:
    """Return the weighted share of all rows that a fit on all of them certifies."""
    task, (_, ball, codes, *_) = refit.fitter.task, refit.objective
    (model,) = refit.fold_mean().members
    scores = to_numpy(by_class(to_tensor(model._scores(task.X, CPU))))
    far = certified_radii(model.coef_, scores, task.X, ball) > ball.epsilon
    return _share(far & (scores.argmax(1) == codes), task.weight)


def _held_out_accuracy(fit: CrossFit) -> float:
    return _share(_certified(fit), fit.fitter.task.weight[fit.fitter.held_out_rows])


def _certified(fit: CrossFit) -> NDArray[np.bool_]:
    scores = by_class(fit.scores())
    y = to_tensor(fit.objective.codes[fit.fitter.held_out_rows])[:, None]
    return to_numpy((scores >= scores.gather(1, y)).sum(1) == 1)


def _share(hits: NDArray[np.bool_], weight: NDArray[np.float64]) -> float:
    # Rounded, so that the order of a sum does not break a tie.
    return round(float(np.average(hits, weights=weight)), 12)
