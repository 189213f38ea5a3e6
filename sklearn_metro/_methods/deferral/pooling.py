"""Fit a row of parameters for each expert, drawn towards what all the experts share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

Table = NDArray[np.float64]


class Prior(NamedTuple):
    """A normal prior of the part that all experts share, and of each one's own part."""

    mean: float
    shared_std: float
    own_std: float


def fit_pooled(
    log_likelihood: Callable[[Table], tuple[float, Table]],
    priors: Sequence[Prior],
    curvature: Table,
) -> Table:
    """Return the most probable table of experts by parameters.

    An entry is the sum of a shared part and the expert's own, so an expert without answers
    gets the shared part. ``curvature`` is a guess at the log-likelihood's second
    derivatives, which only sets the lengths of the steps.
    """
    if not len(curvature):
        return curvature
    mean, shared, own = np.transpose(priors)
    spread = np.vstack([shared, np.broadcast_to(own, curvature.shape)])
    step = 1 / np.sqrt(spread**-2 + np.vstack([curvature.sum(axis=0), curvature]))

    def loss(position: Table) -> tuple[float, Table]:
        parts = step * position.reshape(step.shape)
        value, slopes = log_likelihood(mean + parts[0] + parts[1:])
        gradient = parts / spread**2 - np.vstack([slopes.sum(axis=0), slopes])
        return np.sum((parts / spread) ** 2) / 2 - value, (step * gradient).ravel()

    options = {"ftol": 1e-5, "maxcor": 20, "maxiter": 200}
    found = minimize(
        loss, np.zeros(step.size), jac=True, method="L-BFGS-B", options=options
    )
    parts = step * found.x.reshape(step.shape)
    return np.asarray(mean + parts[0] + parts[1:])
