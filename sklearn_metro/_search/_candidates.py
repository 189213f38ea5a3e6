"""Candidates that have been judged, and the classifier that they make."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .._top_k import first_best
from ..decoding._threshold import plausibility
from ..models._base import Blend
from ._cross_fit import CrossFit
from ._judge import Verdict
from ._levels import Level

# A candidate this much less plausible than the best is not worth storing.
_NEGLIGIBLE = 0.05


class Candidate(NamedTuple):
    """A cross-fit, its fixed level if it has one, and how it did on held-out rows."""

    fit: CrossFit
    loss: Any
    level: Level | None
    verdict: Verdict
    spread: float
    n_samples: int


def blend_shares(candidates: Sequence[Candidate]) -> NDArray[np.float64]:
    """Share the vote among the candidates that could plausibly be the best.

    Their held-out values often differ by less than the noise, and their mean is then
    steadier than the winner. A clear winner gets everything.
    """
    values = torch.tensor([c.verdict.value for c in candidates], dtype=torch.float64)
    shares = plausibility(
        values, candidates[best_index(candidates)].verdict.error
    ).numpy()
    shares[shares < _NEGLIGIBLE] = 0
    return np.asarray(shares / shares.sum())


def best_index(candidates: Sequence[Candidate]) -> int:
    """Return the position of the best candidate; the first, if they tie to rounding."""
    return first_best([candidate.verdict.value for candidate in candidates])


def blend_scales(
    candidates: Sequence[Candidate], shares: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the factors of the candidates' scores, which sum to 1."""
    # Losses give scores of different sizes, so each votes in units of its own spread.
    scales = shares / [candidate.spread or 1.0 for candidate in candidates]
    return np.asarray(scales / scales.sum())


def blend(candidates: Sequence[Candidate], scales: NDArray[np.float64]) -> Blend:
    """Average the fold models of the candidates, each measured from its threshold."""
    states: list[Any] = []
    weights: list[float] = []
    for candidate, scale in zip(candidates, scales.tolist(), strict=True):
        if scale > 0:
            folds = candidate.fit.states
            states += folds
            weights += [scale / len(folds)] * len(folds)
    thresholds = np.array([candidate.verdict.thresholds for candidate in candidates])
    return Blend(states, np.array(weights), -(scales[:, None] * thresholds).sum(axis=0))
