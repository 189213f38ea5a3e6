"""Fit the methods for a per-example metric, and choose among them on held-out rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from ..._fitting.cross_fit import CrossFitter
from ..._fitting.label_calibration import LabelCalibration, RowScores
from ..._fitting.labels import fit_marginals
from ..._fitting.out_of_fold import export
from ..._fitting.path import tune_penalty
from ..._fitting.selection import Gain
from ..._inputs.memory import memory_limit
from ..._inputs.weights import as_row_counts
from ..._tensors import CPU, to_numpy, to_tensor, widest_float
from ...metrics import FBeta, Jaccard
from ...metrics._averages import row_scores
from ...metrics._base import Metric
from ...models._base import Model
from .encodings import ENCODINGS, Encoding, Independent, Powerset

# "auto" tries a joint method only if it is cheap, and its outputs have enough positives
# on average to be estimated.
_MOST_OUTPUTS_TRIED = 200
_LEAST_POSITIVES = 10


class SetModel(NamedTuple):
    """An encoding, the fitted models of its outputs, and their calibration."""

    encoding: Encoding
    members: list[Any]
    calibration: LabelCalibration

    def probabilities(self, scores: NDArray[Any]) -> Tensor:
        """Return the outputs' probabilities, from the models' mean scores."""
        if self.encoding.is_logistic:
            return to_tensor(self.calibration.probabilities(RowScores.of(scores)))
        return self.encoding.probabilities(to_tensor(scores))


class Attempt(NamedTuple):
    """A fitted method, with its metric on each held-out row."""

    name: str
    fitted: SetModel
    values: NDArray[np.float64]


def _obstacle(name: str, metric: Metric, model: Model, n_labels: int) -> str | None:
    """Return why a method cannot serve, or None."""
    if name != "independent" and not model._can.training:
        why = model._why_not("training")
        return f"it must train its own outputs, but {why}"
    if name != "independent" and model._can.top_labels:
        return (
            f"it needs all its outputs, but {model._name} gives each row's best labels"
        )
    if name == "multinomial" and not model._can.custom_loss:
        return f"it must train its own loss, but {model._why_not('custom_loss')}"
    if name == "powerset" and not model._can.probabilities:
        return model._why_not("probabilities")
    if name == "powerset" and n_labels > Powerset.most_labels:
        return (
            f"it tries all sets, so takes {Powerset.most_labels} labels, not {n_labels}"
        )
    return decoding_obstacle(name, metric)


def decoding_obstacle(name: str, metric: Metric) -> str | None:
    """Return why a method cannot decode for a metric, or None."""
    if name != "powerset" and not isinstance(metric, FBeta | Jaccard):
        return f"it decodes F-beta and Jaccard only, not {metric!r}"
    return None


def choose_methods(
    method: str, metric: Metric, model: Model, n_labels: int
) -> list[str]:
    """Return the methods to try, the first of which is kept unless another is better."""
    names = [method]
    if method == "auto":
        # One joint method is enough; the powerset is the one that is exact for any metric.
        joint = (
            ["powerset", "surrogate"]
            if n_labels <= Powerset.most_labels
            else ["surrogate"]
        )
        names = ["independent", *joint]
    reasons = {name: _obstacle(name, metric, model, n_labels) for name in names}
    if usable := [name for name, reason in reasons.items() if reason is None]:
        return usable[:2]
    if method == "auto":
        reasons["powerset"] = _obstacle("powerset", metric, model, n_labels)
    raise ValueError(
        "; ".join(
            f"method={name!r} cannot be used: {why}" for name, why in reasons.items()
        )
        + "."
    )


def has_empty_rows(labels: Any, weight: NDArray[np.float64]) -> bool:
    """Say whether any row lacks labels.

    If none does, predicting nothing is worth nothing, although independent labels would
    all be off on some share of the rows.
    """
    return bool(weight[np.diff(labels.indptr) == 0].any())


def try_methods(
    names: Sequence[str], fitter: CrossFitter, metric: Metric, zero_division: float
) -> list[Attempt]:
    """Cross-fit the first method, and any other that is worth its cost."""
    task, rows = fitter.task, fitter.held_out_rows
    labels = task.labels.tocsr()
    empty_value = zero_division * has_empty_rows(labels, task.weight)
    attempts: list[Attempt] = []
    # Any other model is dear to fit twice, and may have a fixed number of outputs.
    for name in names if fitter.can.cheap_candidates else names[:1]:
        encoding, targets = ENCODINGS[name].of(labels, task.weight > 0)
        n_outputs, together = targets.shape[1], not encoding.is_logistic
        if attempts:
            needed = sum(fitter.bytes_for(n_outputs, together=together))
            positives = (as_row_counts(task.weight) @ targets).mean()
            is_cheap = n_outputs <= _MOST_OUTPUTS_TRIED and needed <= memory_limit()
            if not (is_cheap and positives >= _LEAST_POSITIVES):
                continue
        cure = (
            "Hold out fewer rows, as with cv=0.1."
            if name == "independent"
            else "Use method='independent'."
        )
        doing = f"method={name!r}, with its {n_outputs:,} outputs,"
        fitter.check_memory(n_outputs, doing, cure, together=together)
        fitted, scores = _fit(encoding, targets, fitter)
        device = task.device or CPU
        p = fitted.probabilities(scores)
        p = p.to(device, p.dtype if p.dtype == torch.float32 else widest_float(device))
        sets = sparse.csr_array(to_numpy(encoding.decode(p, metric, empty_value)))
        values = row_scores(labels[rows], sets, metric, zero_division)
        attempts.append(Attempt(name, fitted, to_numpy(values)))
    return attempts


def _fit(
    encoding: Encoding, targets: Any, fitter: CrossFitter
) -> tuple[SetModel, NDArray[Any]]:
    """Return the fitted method, and its held-out scores."""
    if not isinstance(encoding, Independent):
        labels = targets.tocsc() if encoding.kind == "labels" else None
        fitter = fitter.with_task(labels=labels)
    objective = encoding.objective(targets)
    if objective is None:
        models, calibration, scores = fit_marginals(fitter)
        return SetModel(encoding, models.members, calibration), scores.scores
    fit, weight = tune_penalty(fitter, objective), fitter.task.weight
    unchanged = LabelCalibration(weight @ targets / weight.sum(), trained=True)
    return SetModel(encoding, export(fit).members, unchanged), to_numpy(fit.scores())


def best_attempt(attempts: Sequence[Attempt], weight: NDArray[np.float64]) -> Attempt:
    """Return the first attempt, unless another beats it by over one standard error."""
    best, counts = attempts[0], as_row_counts(weight)
    for attempt in attempts[1:]:
        if Gain.paired(attempt.values, best.values, counts).exceeds(1):
            best = attempt
    return best
