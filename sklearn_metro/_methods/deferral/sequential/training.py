"""Fit a policy to a log, and make ready to try it on rows that it has not seen."""

from ...._fitting.out_of_fold import export
from ...._inputs.actions import Prices
from ..log import Log, fit_blind, fit_specialities, scores_of_all_rows
from ..pooling import Table
from ..skills import fit_skills
from .confidences import bin_edges, with_bins
from .lures import fit_lures
from .policy import Policy
from .rehearsal import Rehearsal
from .system import Reading


def fit_policy(
    log: Log, confidences: Table, prices: Prices, max_consultations: int, seed: int
) -> tuple[Reading, Policy, Rehearsal]:
    """Return how to read a case, the policy, and its rehearsal on held-out rows."""
    cases, members = log.cases(), []
    if log.features is not None and log.expert_answers.size:
        _, fit = fit_specialities(log, seed)
        if fit is not None:
            cases = cases._replace(specialities=scores_of_all_rows(fit))
            members = export(fit).members
    edges = bin_edges(log.expert_answers, confidences, log.weight)
    answers = with_bins(log.expert_answers, confidences, edges)

    def fit_on(counts: Table) -> Policy:
        n_bins = edges.shape[1] + 1
        skills = fit_skills(
            cases, log.truth, answers, counts, n_bins=n_bins, together=True
        )
        lures = fit_lures(cases.probabilities, log.truth, answers, counts, skills.bin_shares)
        return Policy(skills, lures, prices, max_consultations)

    policy, blind = fit_blind(fit_on, log)
    rehearsal = Rehearsal.of(log, cases, answers, policy, blind, seed)
    return Reading(log.calibration, members, edges), policy, rehearsal
