"""The exact distance from rows to a linear model's mistakes."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.linalg import vector_norm

from .._inputs.features import Matrix, dense
from .._tensors import row_blocks, to_numpy, to_tensor
from ..losses._adversarial import by_class
from ..losses._ball import Ball

_BLOCK_VALUES = 2**18


def certified_radii(
    coef: NDArray[np.float64],
    scores: NDArray[np.float64],
    X: Matrix,
    ball: Ball,
) -> NDArray[np.float64]:
    """Return each row's least radius at which another class ties with its best.

    ``scores`` are those of ``coef`` on X, with a column for every class. Of the ball only
    the shape counts. This runs in float64 on the CPU, whatever trained the model.
    """
    weights = by_class(to_tensor(coef, torch.float64).T).T
    budgets, codes, radii = (
        ball._budgets(weights),
        scores.argmax(1),
        np.zeros(len(scores)),
    )
    width = len(weights) if ball.feature_limits is None else max(weights.shape)
    for code in np.unique(codes):
        slopes = weights[code] - weights
        norms = vector_norm(slopes * budgets, ball._dual_order, dim=1)
        members = np.flatnonzero(codes == code)
        for block in row_blocks(len(members), _BLOCK_VALUES // width):
            rows = members[block]
            own = to_tensor(scores[rows])
            leads = own[:, [code]] - own
            leads[:, code] = math.inf
            distances = torch.where(leads > 0, leads / norms, 0)
            if ball.feature_limits is not None:
                values = to_tensor(dense(X[rows]), torch.float64)
                distances = _within_limits(ball, values, slopes, leads, distances)
            radii[rows] = to_numpy(distances.amin(1))
    return radii


def _within_limits(
    ball: Ball, X: Tensor, slopes: Tensor, leads: Tensor, unlimited: Tensor
) -> Tensor:
    """Return each row's distance to its nearest rival, as a column.

    Limits only lengthen a way, so a rival that is too far without them is skipped.
    """
    bounds, order = unlimited.sort()
    nearest = torch.where(bounds[:, 0] > 0, math.inf, bounds[:, 0])
    for bound, rivals in zip(bounds.T, order.T, strict=True):
        (rows,) = torch.nonzero(bound < nearest, as_tuple=True)
        if not len(rows):
            break
        rivals = rivals[rows]
        distances = ball._distance(X[rows], slopes[rivals], leads[rows, rivals])
        nearest[rows] = nearest[rows].minimum(distances)
    return nearest[:, None]
