"""Experts' answers, with confidences as bins of ranks so that any rising scale will do."""

from typing import Any, NamedTuple, Self

import numpy as np

from ...._caller import warn
from ...._inputs.experts import MISSING, Codes
from ..pooling import Table

_N_BINS = 10


class Answers(NamedTuple):
    """For each row and expert, the class given and the bin of the confidence, if known."""

    classes: Codes
    bins: Codes

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> Self:
        """Return the answers before anyone is asked."""
        return cls(np.full(shape, MISSING), np.full(shape, MISSING))

    @classmethod
    def binned(cls, classes: Codes, confidences: Table, edges: Table) -> Self:
        """Return answers with the bin of each confidence."""
        bins = (confidences[..., None] > edges).sum(axis=2)
        unknown = np.isnan(confidences) | (classes == MISSING)
        return cls(classes, np.where(unknown, MISSING, bins))

    def of_rows(self, rows: Any) -> "Answers":
        """Return the answers on some of the rows."""
        return Answers(self.classes[rows], self.bins[rows])


def bin_edges(answers: Codes, confidences: Table, weight: Table) -> Table:
    """Return each expert's edges between bins of equal weight; none if nobody gave any."""
    known = (answers != MISSING) & ~np.isnan(confidences)
    edges = np.full((answers.shape[1], (_N_BINS - 1) * known.any()), np.inf)
    for j in np.flatnonzero(known.any(axis=0)):
        values, inverse = np.unique(confidences[known[:, j], j], return_inverse=True)
        mass = np.bincount(inverse, weight[known[:, j]])
        # A value goes to the bin of its middle rank, and all its ties go with it.
        middle = (mass.cumsum() - mass / 2) / mass.sum()
        above = np.searchsorted(middle, np.arange(1, _N_BINS) / _N_BINS + 1e-9)
        edges[j] = values[(above - 1).clip(min=0)]
    return edges


def confidence_ranges(answers: Codes, confidences: Table) -> Table:
    """Return each expert's least and greatest confidence, as two rows; NaN for none."""
    known = np.where(answers == MISSING, np.nan, confidences)
    return np.array([np.fmin.reduce(known), np.fmax.reduce(known)])


def warn_of_another_scale(confidences: Table, ranges: Table, names: list[str]) -> None:
    """Warn of confidences that have a new sign, or that mostly lie outside their range."""
    low, high = ranges
    new_sign = ((high <= 0) & (confidences > 0)) | ((low >= 0) & (confidences < 0))
    outside = ((confidences < low) | (confidences > high)).sum(axis=0)
    # A few values lie outside by chance.
    strange = new_sign.any(axis=0) | (outside > 5 + (~np.isnan(confidences)).sum(0) / 2)
    for j in np.flatnonzero(strange)[:1]:
        warn(
            f"The expert_confidences of {names[j]!r} ran from {low[j]:.3g} to "
            f"{high[j]:.3g} in fit, but now run from {np.nanmin(confidences[:, j]):.3g} to "
            f"{np.nanmax(confidences[:, j]):.3g}. Give them on the scale that fit saw; a "
            "frozen model's is its largest probability."
        )
