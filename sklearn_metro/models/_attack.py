"""Search the ball around each row for a mistake of fitted networks."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._inputs.features import Matrix, dense
from .._tensors import block_values, row_blocks, to_numpy, to_tensor, widest_float
from ..losses._adversarial import by_class
from ..losses._ball import Ball
from ._base import Blend

_N_RIVALS, _N_STEPS = 9, 20
# In radii. The first steps can cross the ball, and the last ones settle.
_LENGTHS = np.geomspace(1, 0.05, _N_STEPS).tolist()
# A row counts as so many values at least, for the activations that it leaves behind.
_BLOCK_VALUES, _LEAST_WIDTH = 2**21, 2**12


@torch.inference_mode(False)
@torch.no_grad()
def survives_attack(
    blend: Blend, X: Matrix, codes: NDArray[np.intp], ball: Ball, device: torch.device
) -> NDArray[np.bool_]:
    """Say for which rows no point was found at which another class ties or leads.

    Projected gradient ascent is aimed at each of a row's strongest rivals in turn. It
    starts from the row itself, so it draws nothing, and rows do not affect each other.
    """
    dtype = widest_float(device)
    weights = to_tensor(blend.weights, dtype, device)
    offset = to_tensor(blend.offset, dtype, device)
    members = [member._differentiable(offset) for member in blend.members]

    def scores(rows: Tensor) -> Tensor:
        parts = (w * member(rows) for w, member in zip(weights, members, strict=True))
        return by_class(sum(parts, offset))

    survives = np.zeros(len(codes), dtype=bool)
    width = max(math.prod(X.shape[1:]), len(offset), _LEAST_WIDTH)
    size = block_values(_BLOCK_VALUES, device) // width
    for block in row_blocks(len(codes), size):
        rows = to_tensor(dense(X[block]), dtype, device)
        y = to_tensor(codes[block], torch.long, device)[:, None]
        leads = _leads(scores(rows), y)
        standing = leads.amin(1) > 0
        n_rivals = min(leads.shape[1] - 1, _N_RIVALS) if ball.epsilon else 0
        for rivals in leads.argsort(stable=True).T[:n_rivals]:
            (left,) = standing.nonzero(as_tuple=True)
            if len(left):
                aims = rivals[left, None]
                standing[left] = (
                    _least_lead(scores, rows[left], y[left], aims, ball) > 0
                )
        survives[block] = to_numpy(standing)
    return survives


def _leads(scores: Tensor, y: Tensor) -> Tensor:
    """Return the true class's lead over each class, and infinity over itself."""
    return (scores.gather(1, y) - scores).scatter(1, y, math.inf)


def _least_lead(
    scores: Callable[[Tensor], Tensor], X: Tensor, y: Tensor, rivals: Tensor, ball: Ball
) -> Tensor:
    """Return the least lead, over any class, that is met on the way to one rival."""
    seen = []

    def gain(change: Tensor) -> Tensor:
        leads = _leads(scores(X + change), y)
        seen.append(leads.detach().amin(1))
        return -leads.gather(1, rivals)

    gain(ball._ascend(X, gain, _LENGTHS, random_start=False))
    return torch.stack(seen).amin(0)
