"""Probabilities of one class a row, from any scores that rise with them.

Each class's score goes through one rising, piecewise linear function, and gets a bias of
its class; the softmax of that is fitted by log loss. With a single piece this is Platt's
scaling for two classes, and temperature scaling with biases for more. Further pieces serve
the scores of bounded losses and the votes of trees, which are no multiple of the log-odds.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from .._inputs.strays import without_strays
from ..models._class_calibration import ClassCalibration, class_scores

_N_PIECES = 10
# The loss, in rows, of a change of slope by one logit over the scores' spread.
_STIFFNESS = 1.0
# Keeps the function rising, so that probabilities rank the rows as the scores do.
_LEAST_RISE = 1e-3


def calibrate_classes(
    scores: NDArray[Any], codes: NDArray[Any], counts: NDArray[np.float64]
) -> ClassCalibration:
    """Fit the calibration to held-out scores, of one column or of one for each class."""
    by_class, rows = class_scores(scores), np.arange(len(scores))
    # Half of the knots' mass lies on scores that should be high, and half on their rivals.
    if scores.shape[1] == 1:
        points, mass = scores[:, 0], counts / np.bincount(codes, counts)[codes]
    else:
        rivals = np.where(np.eye(scores.shape[1], dtype=bool)[codes], -np.inf, by_class)
        points = np.concatenate([by_class[rows, codes], rivals.max(axis=1)])
        mass = np.tile(counts, 2)
    points = without_strays(points, mass)
    order = np.argsort(points)
    shares = mass[order].cumsum() / mass.sum()
    inner = points[
        order[np.searchsorted(shares, np.arange(1, _N_PIECES) / _N_PIECES - 1e-9)]
    ]
    knots = np.unique([points.min(), *inner, points.max()])
    return _fit(by_class, codes, counts, knots, (inner[-1] - inner[0]) / 2)


def temperature(
    scores: NDArray[Any], codes: NDArray[Any], counts: NDArray[np.float64]
) -> tuple[float, NDArray[np.float64]]:
    """Return the slope and the biases that make many classes' scores log-probabilities."""
    centred = scores - scores.max(axis=1, keepdims=True)
    lowest = without_strays(centred.min(axis=1), counts).min()
    found = _fit(centred, codes, counts, np.unique([lowest, 0]), 0.0)
    return float(found.values[-1] / np.ptp(found.knots)), found.biases


def _fit(
    scores: NDArray[Any],
    codes: NDArray[Any],
    counts: NDArray[np.float64],
    knots: NDArray[np.float64],
    spread: float,
) -> ClassCalibration:
    if len(knots) == 1:  # All scores are equal, and only the biases matter.
        knots = knots[0] + np.array([-1, 0]) * (1 + abs(knots[0]))
    n_classes, n_pieces, widths = scores.shape[1], len(knots) - 1, np.diff(knots)
    piece = np.searchsorted(knots[1:-1], scores)
    along = ((scores - knots[piece]) / widths[piece]).clip(0, 1)
    # As Platt does, count one row of each class as wrong, to keep separable rows finite.
    sizes = np.bincount(codes, counts, n_classes)
    doubt = 1 / (sizes[codes, None] + 2)
    targets = np.where(np.eye(n_classes)[codes], 1 - doubt, doubt / (n_classes - 1))
    targets *= counts[:, None]
    # A parameter is the slope of a narrow piece, and the rise of a wide one.
    widths = widths / (spread or widths.sum())
    to_rise = widths.clip(max=1)

    def loss(parameters: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        rises, biases = parameters[:n_pieces] * to_rise, parameters[n_pieces:]
        logits = rises.cumsum()[piece] - (1 - along) * rises[piece] + biases
        log_p, bends = log_softmax(logits, axis=1), np.diff(rises / widths)
        errors = np.exp(log_p) * counts[:, None] - targets
        within, whole = (
            np.bincount(piece.ravel(), each.ravel(), n_pieces)
            for each in (errors * along, errors)
        )
        stiffness = -_STIFFNESS * np.diff(bends, prepend=0, append=0) / widths
        slopes = (within + whole.sum() - whole.cumsum() + stiffness) * to_rise
        value = _STIFFNESS * bends @ bends / 2 - np.vdot(targets, log_p)
        return value, np.append(slopes, errors.sum(axis=0))

    found = minimize(
        loss,
        np.append(np.ones(n_pieces), np.zeros(n_classes)),
        jac=True,
        method="L-BFGS-B",
        bounds=[(_LEAST_RISE, None)] * n_pieces + [(None, None)] * n_classes,
        options={"ftol": 1e-11, "maxcor": 30, "maxiter": 500},
    ).x
    values = np.append(0, (found[:n_pieces] * to_rise).cumsum())
    # The rows may lack a class that a frozen model knows, which then keeps its standing.
    biases = found[n_pieces:] - np.average(found[n_pieces:], weights=sizes > 0)
    return ClassCalibration(knots, values, biases * (sizes > 0))
