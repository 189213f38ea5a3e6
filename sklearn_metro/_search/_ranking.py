"""Fit a scorer on pairs whose winner comes first, and judge its leads."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .._inputs.folds import Fold, Rows
from .._tensors import to_numpy, to_tensor
from ..losses import MarginLoss
from ..models._base import Blend, Job
from ..models._objectives import RowObjective
from ._cross_fit import CrossFitter

# A kink stalls a quasi-Newton method. The rounded hinge is within width / 8 of the hinge.
_KINK_WIDTH = 0.02


def fit_scorer(
    fitter: CrossFitter, loss: MarginLoss, margins: NDArray[np.float64]
) -> tuple[list[Any], float | None]:
    """Return the fitted models whose mean is the scorer, and their penalty."""
    trainer, weight = fitter.trainer, fitter.task.weight
    # A margin multiplies the exponential loss by exp(margin) and a polynomial hinge by
    # (1 + margin) ** degree, which would take the penalties out of their range.
    ties = to_numpy(loss(to_tensor(-np.append(margins, 0))))
    scale = float(ties[-1] / np.average(ties[:-1], weights=weight))
    row_loss = partial(_shifted_loss, loss._smoothed(_KINK_WIDTH), scale)
    objective = RowObjective(row_loss, margins[:, None], 1, trainer.penalties[0])

    if trainer.batched and len(trainer.penalties) == 1:  # Folds have nothing to choose.
        rows = np.flatnonzero(weight)
        states = trainer.fit([Job(objective, Fold(rows, rows[:0]), fitter.seed, None)])
    else:
        fit = fitter.tune_penalty(objective)
        objective = fit.objective
        states = [fitter.refit(fit)] if trainer.batched else fit.states
    trainer.warn_if_unconverged(states)
    mean = Blend(states, np.full(len(states), 1 / len(states)), np.zeros(1))
    return trainer.export(mean).members, objective.alpha


def _shifted_loss(
    loss: MarginLoss, scale: float, leads: Tensor, margins: Tensor
) -> Tensor:
    return scale * loss(leads[:, 0] - margins[:, 0])


def pair_accuracy(leads: NDArray[Any], weight: NDArray[np.float64]) -> float:
    """Return the weighted share of the winners' leads that are above 0; a tie is half."""
    return float(np.average((1 + np.sign(leads)) / 2, weights=weight))


def held_out_accuracy(weight: NDArray[np.float64], leads: Tensor, rows: Rows) -> float:
    """Return the accuracy on some pairs, for a network to stop on."""
    return pair_accuracy(to_numpy(leads)[:, 0], weight[rows])
