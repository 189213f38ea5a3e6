"""Fit a policy to a log, and make ready to try it on rows that it has not seen."""

import numpy as np

from ...._fitting.out_of_fold import export
from ...._inputs.actions import Prices
from ...._inputs.experts import MISSING
from ..log import Log, fit_by_fold, fit_specialities, scores_of_all_rows
from ..pooling import Table
from .answers import Answers, bin_edges, confidence_ranges
from .held_out import HeldOut
from .model import fit_answer_model
from .policy import Policy
from .system import PolicyInputs

# With so many answers for each expert and class, a fit hardly flatters its own rows.
_AMPLE_ANSWERS = 200


def fit_policy(
    log: Log, confidences: Table, prices: Prices, max_consultations: int, seed: int
) -> tuple[PolicyInputs, Policy, HeldOut]:
    """Return how to read a case, the policy, and the held-out rows to try it on."""
    cases, members = log.cases(), []
    if log.features is not None and log.expert_answers.size:
        _, fit = fit_specialities(log, seed)
        if fit is not None:
            cases = cases._replace(specialities=scores_of_all_rows(fit))
            members = export(fit).members
    edges = bin_edges(log.expert_answers, confidences, log.weight)
    answers = Answers.binned(log.expert_answers, confidences, edges)

    def fit_on(counts: Table) -> Policy:
        model = fit_answer_model(cases, log.truth, answers, counts, edges.shape[1] + 1)
        return Policy(model, prices, max_consultations)

    policy = fit_on(log.counts)
    n_answers = np.sum(log.counts @ (log.expert_answers != MISSING))
    if n_answers >= _AMPLE_ANSWERS * len(prices.fees) * len(prices.error_cost):
        by_fold = [(policy, log.held_out)]
    else:
        by_fold = fit_by_fold(fit_on, log)
    held_out = HeldOut.of(log, cases, answers, policy, by_fold, seed)
    ranges = confidence_ranges(log.expert_answers, confidences)
    return PolicyInputs(log.calibration, members, edges, ranges), policy, held_out
