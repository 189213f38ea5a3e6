"""The last step of a multi-label search: recalibrate the blend, and cut it."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .._tensors import to_tensor
from ..models._base import Blend
from ..models._objectives import MarginObjective, is_constant
from ._calibration import CERTAIN, IDENTITY, RowScores, calibrate
from ._held_out import HeldOut, label_report
from ._marginals import calibrate_held_out
from ._metro import MetroSearch
from ._search_base import Outcome


class Finished(NamedTuple):
    """A blend of states, its recalibration, and its thresholds and report after that."""

    blend: Blend
    calibration: NDArray[np.float64]
    thresholds: NDArray[np.float64]
    report: HeldOut


def finish(
    search: MetroSearch, outcome: Outcome, prior_scores: NDArray[np.float64]
) -> Finished:
    """Return the classifier. That of a named loss is left exactly as it was trained."""
    n_labels = len(prior_scores)
    if search.plan.loss is not None or not search.judge.tune_threshold:
        flagged = torch.cat([block > 0 for _, block in search.held_out_blocks(outcome)])
        report = label_report(search.fitter, search.judge, flagged)
        return Finished(outcome.blend, IDENTITY.copy(), np.zeros(n_labels), report)

    fitter = search.fitter
    states, weights, offset, held_out = [], [], np.zeros(n_labels), torch.zeros(())
    for candidate, share in zip(
        search.candidates, outcome.shares.tolist(), strict=True
    ):
        if share == 0:
            continue
        fit = candidate.fit
        states += fit.states
        weights += [share / len(fit.states)] * len(fit.states)
        held_out = held_out + share * fit.held_out()
        if isinstance(fit.objective, MarginObjective):
            # Costs add the log of their ratio to a logistic model's log-odds.
            offset -= share * np.log(
                fit.objective.weights[:, 2] / fit.objective.weights[:, 1]
            )
    scores = RowScores.of(held_out + to_tensor(offset, held_out.dtype))
    calibration = calibrate_held_out(fitter, scores, prior_scores)
    calibrated = calibrate(scores, prior_scores, calibration)
    # A label with one class is predicted as it was trained, whatever its threshold.
    task = fitter.task
    if "training" not in fitter.model._lacks:
        known = to_tensor(is_constant(task.weight @ task.labels / task.weight.sum()))
        calibrated[:, known] = (
            CERTAIN * to_tensor(prior_scores, calibrated.dtype)[known].sign()
        )
    judge = search.judge.of(fitter.task).on(fitter.held_out_rows)
    verdict = judge.verdict(calibrated, calibrated.sigmoid() if judge.macro else None)
    blend = Blend(states, np.array(weights), offset)
    flagged = calibrated > to_tensor(verdict.thresholds, calibrated.dtype)
    report = label_report(fitter, judge, flagged)
    return Finished(blend, calibration, verdict.thresholds, report)
