"""From the outcome of METRO's search to its fitted attributes, for each kind of metric."""

import warnings
from typing import Any

import numpy as np

from .._inputs.weights import as_row_counts
from .._search._class_search import ClassSearch
from .._search._held_out import HeldOut, certified, class_report
from .._search._metro import MetroSearch
from .._search._row_costs import RowCostSearch
from .._search._search_base import Outcome
from ..decoding._operating_cut import Certificate
from ..metrics._operating import OperatingPoint
from ..models._base import Blend
from ._class_base import BlendClassifier


def class_attributes(search: ClassSearch, outcome: Outcome) -> dict[str, Any]:
    """Return the attributes of a classifier of many classes."""
    fitted = search.fitter.trainer.export(outcome.blend)
    attributes = BlendClassifier._blend_attributes(fitted)
    if (costs := search.decision_costs(outcome)) is not None:
        attributes["decision_costs_"] = costs
    return attributes | class_report(search, outcome).attributes()


class BinaryAttributes:
    """Makes the attributes of a binary classifier, and keeps the latest certificate.

    ``sign`` is -1 if the positive class is ``classes_[0]``, to which scores must be turned.
    """

    def __init__(self, sign: int) -> None:
        self._sign = sign
        self.certificate: Certificate | None = None

    def __call__(self, search: MetroSearch, outcome: Outcome) -> dict[str, Any]:
        """Return what prediction needs, and the report on the held-out rows."""
        attributes: dict[str, Any] = {}
        if isinstance(search.judge.metric, OperatingPoint):
            outcome, self.certificate = certified(search, outcome)
            attributes["constraint_met_"] = self.certificate.met
        export, sign = search.fitter.trainer.export, self._sign
        report: HeldOut
        if isinstance(search, RowCostSearch):
            log_odds, report = search.log_odds(outcome)
            attributes["_log_odds_"] = export(log_odds)._asdict()
        else:
            report = class_report(search, outcome)
        members, weights, offset = outcome.blend
        fitted = export(Blend(members, sign * weights, sign * offset))
        report = report._replace(confusion=report.confusion[::sign, ::sign].copy())
        return (
            attributes | BlendClassifier._blend_attributes(fitted) | report.attributes()
        )


def warn_if_missed(metric: OperatingPoint, certificate: Certificate) -> None:
    """Say what can be had, if the limit cannot."""
    if certificate.met:
        return
    _, _, rate, n_trials, bound = certificate
    reached = f"{rate:.4g} on {n_trials:.0f} rows"
    if metric.confidence is None:
        problem, cure = "met", "Ease the limit, or improve the model."
    else:
        problem, cure = "certified", "Ease the limit or the confidence, or add rows."
        if np.isnan(bound):
            reached += ", which may be luck, as it is the best of many thresholds"
        else:
            reached += f", which vouch for only {bound:.4g}"
    warnings.warn(
        f"{metric!r} cannot be {problem}. The best {metric._limited} within reach is "
        f"{reached}. The classifier takes the most cautious threshold, and "
        f"constraint_met_ is False. {cure}",
        stacklevel=2,
    )


def warn_if_not_counts(metric: OperatingPoint, weight: Any) -> None:
    """Warn of weights that cannot be numbers of rows, as a certificate takes them."""
    counts = as_row_counts(weight)
    if metric.confidence is not None and not np.allclose(counts, counts.round(), 1e-9):
        warnings.warn(
            "confidence takes a weight as that many independent rows, but sample_weight is "
            "not whole numbers, so the limit may be missed more often than stated. "
            "Certify on unweighted rows, with a FrozenEstimator.",
            stacklevel=2,
        )
