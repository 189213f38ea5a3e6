"""What training hands on: a blend of cross-fits, whose scores of unseen rows are known."""

from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._tensors import CPU, to_tensor
from ..models._base import Blend
from ..models._blends import blend_scores
from .cross_fit import CrossFit

_ROWS_TO_COMPARE = 1000


class OutOfFold(NamedTuple):
    """The scoring function ``sum(weights[i] * fits[i]) + offset``, before it is exported.

    The fits share their folds, but may have been trained on other targets, or by other
    models.
    """

    fits: list[CrossFit]
    weights: NDArray[np.float64]
    offset: NDArray[np.float64]

    @classmethod
    def of(cls, fit: CrossFit) -> "OutOfFold":
        """Return the scoring function of a single fit."""
        return cls([fit], np.ones(1), np.zeros(fit.objective.n_outputs))

    def scores(self, dtype: torch.dtype | None = torch.float64) -> Tensor:
        """Return the held-out scores; a ``dtype`` of None keeps the models' precision."""
        first = self.fits[0].states
        offset = to_tensor(self.offset, dtype or first[0].held_out.dtype)
        sizes = [len(state.held_out) for state in first]
        total = offset.repeat(sum(sizes), 1)
        for fit, weight in zip(self.fits, self.weights.tolist(), strict=True):
            for part, state in zip(total.split(sizes), fit.states, strict=True):
                part.add_(state.held_out.cpu(), alpha=weight)
        return total

    def export(self) -> Blend:
        """Return the fitted, public models; warn if one of them has not converged."""
        parts: list[Blend] = []
        pairs = zip(self.fits, self.weights.tolist(), strict=True)
        for _, same_model in groupby(pairs, lambda pair: pair[0].fitter.model):
            states, weights = [], []
            for fit, weight in same_model:
                states += fit.final_states
                weights += [weight / len(fit.final_states)] * len(fit.final_states)
            offset = np.zeros_like(self.offset) if parts else self.offset
            fit.fitter.trainer.warn_if_unconverged(states)
            parts.append(
                fit.fitter.trainer.export(Blend(states, np.array(weights), offset))
            )
        members = [member for part in parts for member in part.members]
        weights_of_all = np.concatenate([part.weights for part in parts])
        return Blend(members, weights_of_all, parts[0].offset)

    def is_rescaled_in(self, models: Blend) -> bool:
        """Say whether a linear refit has scores of another scale than the fold models.

        That happens where a loss with a kink is least at coefficients of nearly zero.
        """
        fitter = self.fits[0].fitter
        if not (fitter.can.linear and fitter.refits):
            return False
        X = fitter.task.X[:: len(fitter.task.weight) // _ROWS_TO_COMPARE + 1]
        pairs = zip(self.fits, self.weights, strict=True)
        before: Any = sum(
            w * blend_scores(fit.fold_mean(), X, "labels", CPU) for fit, w in pairs
        )
        spreads = np.std([before, blend_scores(models, X, "labels", CPU)], axis=1)
        return bool((spreads.max(axis=0) > 2 * spreads.min(axis=0) + 1e-9).any())


def export(fit: CrossFit) -> Blend:
    """Return the fitted, public models of a single fit, whose plain mean predicts."""
    return OutOfFold.of(fit).export()
