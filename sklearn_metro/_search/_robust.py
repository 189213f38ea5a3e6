"""The objectives of a robust classifier, and the search among linear fits."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .._inputs.classes import ClassTarget
from .._inputs.weights import as_row_counts
from .._tensors import CPU, to_numpy, to_tensor
from ..losses import Logistic, MarginLoss
from ..losses._adversarial import Inputs, SmoothAdversarialLoss, by_class, check_movable
from ..losses._ball import Ball
from ..models._certificate import certified_radii
from ..models._objectives import RowObjective, WorstCaseObjective
from ._cross_fit import CrossFit, CrossFitter

# A bounded loss has smaller slopes than the logistic one, so it wants a weaker penalty.
_PENALTY_FACTORS = (1.0, 0.1, 0.01)


def n_outputs(target: ClassTarget) -> int:
    """Return the number of scores; two classes share one."""
    return len(target.classes) if len(target.classes) > 2 else 1


def network_objective(
    loss: SmoothAdversarialLoss, ball: Ball, target: ClassTarget
) -> RowObjective:
    """Return the smooth adversarial loss as an objective."""
    targets = target.one_hot()[:, -n_outputs(target) :]
    of_rows = _NetworkLosses(loss, ball)
    return RowObjective(of_rows, targets, n_outputs(target), sees_inputs=True)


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


def convex_fit(
    fitter: CrossFitter, loss: MarginLoss, ball: Ball, target: ClassTarget
) -> CrossFit:
    """Fit the worst case of a convex loss, and of the logistic one for any other."""
    loss = loss if loss.convex else Logistic()
    return fitter.tune_penalty(
        WorstCaseObjective(loss, ball, target.codes, n_outputs(target))
    )


def continued_fit(fitter: CrossFitter, loss: MarginLoss, convex: CrossFit) -> CrossFit:
    """Fit a loss that has flat regions; return the fit that certifies most rows.

    It starts from the convex fit, and from one that is not robust at all, since the
    convex one may have given up on features that serve most rows.
    """
    ordinary = fitter.tune_penalty(convex.objective._replace(ball=Ball(0)))
    factors = _PENALTY_FACTORS if len(fitter.trainer.penalties) > 1 else (1.0,)
    starts = [start for start in (convex, ordinary) for _ in factors]
    objectives = [
        convex.objective._replace(loss=loss, alpha=factor * start.objective.alpha)
        for start, factor in zip(starts, 2 * factors, strict=True)
    ]
    weight = fitter.task.weight[fitter.held_out_rows]
    fits = fitter.fit(objectives, starts)
    return max(fits, key=lambda fit: _share(_certified(fitter, fit), weight))


def refit_from_best_fold(fitter: CrossFitter, fit: CrossFit) -> CrossFit:
    """Fit on all rows. Without convexity, a fold may have ended in a poor minimum."""
    cuts = np.cumsum([len(state.held_out) for state in fit.states])[:-1]
    hits = np.split(_certified(fitter, fit), cuts)
    weights = np.split(fitter.task.weight[fitter.held_out_rows], cuts)
    best = int(np.argmax(list(map(_share, hits, weights))))
    start = fit._replace(states=[fit.states[best]])
    refit, objective = _refit(fitter, start), fit.objective
    seen = objective.codes[fitter.folds[best].train]
    if objective.loss.convex or np.isin(objective.codes, seen).all():
        return refit
    # A class that the fold never saw lies where the loss is flat, and would stay lost.
    logistic = start._replace(objective=objective._replace(loss=Logistic()))
    other = _refit(fitter, _refit(fitter, logistic)._replace(objective=objective))
    return max(refit, other, key=lambda each: training_accuracy(fitter, each))


def _refit(fitter: CrossFitter, fit: CrossFit) -> CrossFit:
    return fit._replace(states=[fitter.refit(fit)])


def clearly_better(fitter: CrossFitter, fit: CrossFit, other: CrossFit) -> bool:
    """Say whether a fit certifies more held-out rows, by two paired standard errors."""
    counts = as_row_counts(fitter.task.weight)[fitter.held_out_rows]
    gains = _certified(fitter, fit).astype(np.float64) - _certified(fitter, other)
    return bool(counts @ gains > 2 * np.sqrt(counts @ np.abs(gains)) * (1 + 1e-9))


def training_accuracy(fitter: CrossFitter, refit: CrossFit) -> float:
    """Return the weighted share of all rows that a fit on all of them certifies."""
    X, (_, ball, codes, *_) = fitter.task.X, refit.objective
    (model,) = fitter.trainer.export(refit.mean()).members
    scores = to_numpy(by_class(to_tensor(model._scores(X, CPU))))
    far = certified_radii(model.coef_, scores, X, ball) > ball.epsilon
    return _share(far & (scores.argmax(1) == codes), fitter.task.weight)


def _certified(fitter: CrossFitter, fit: CrossFit) -> NDArray[np.bool_]:
    scores = by_class(fit.held_out())
    y = to_tensor(fit.objective.codes[fitter.held_out_rows])[:, None]
    return to_numpy((scores >= scores.gather(1, y)).sum(1) == 1)


def _share(hits: NDArray[np.bool_], weight: NDArray[np.float64]) -> float:
    # Rounded, so that the order of a sum does not break a tie.
    return round(float(np.average(hits, weights=weight)), 12)
