"""Choose among fits whose held-out values are noisy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .._top_k import first_best
from ..decoding._threshold import plausibility

# A candidate this much less plausible than the best is not worth storing.
_NEGLIGIBLE = 0.05


class Gain(NamedTuple):
    """How far a challenger's held-out value is above the holder's, and how surely."""

    mean: float
    error: float

    @classmethod
    def paired(cls, challenger: Any, holder: Any, counts: Any) -> "Gain":
        """Compare their values on each of the same rows, which have these counts."""
        gains = np.subtract(challenger, holder, dtype=np.float64)
        total = counts.sum()
        return cls(counts @ gains / total, np.sqrt(counts @ gains**2) / total)

    def exceeds(self, n_errors: float) -> bool:
        """Say whether the challenger is better by more than so many standard errors."""
        # Rounding must not decide a gain that is exactly at the limit.
        return bool(self.mean > (n_errors + 1e-9) * self.error)


def vote(values: Sequence[float], errors: Sequence[float]) -> NDArray[np.float64]:
    """Share the vote among the candidates that could plausibly be the best.

    Their held-out values often differ by less than the noise, and their mean is then
    steadier than the winner. A clear winner gets everything.
    """
    error = errors[first_best(values)]
    shares = plausibility(torch.tensor(values, dtype=torch.float64), error).numpy()
    shares[shares < _NEGLIGIBLE] = 0
    return np.asarray(shares / shares.sum())
