"""Experts' confidences as bins of their own ranks, so that any rising scale will do."""

import numpy as np

from ...._inputs.experts import MISSING, Codes
from ..pooling import Table
from ..skills import Answers

_N_BINS = 10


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


def with_bins(answers: Codes, confidences: Table, edges: Table) -> Answers:
    """Return the answers with the bin of each confidence."""
    bins = (confidences[..., None] > edges).sum(axis=2)
    return Answers(answers, np.where(np.isnan(confidences), MISSING, bins))
