"""Fit the methods for a per-example metric, and choose among them on held-out rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from .._inputs.memory import check_memory, memory_limit
from .._inputs.weights import as_row_counts
from .._tensors import CPU, to_numpy
from ..metrics import FBeta, Jaccard
from ..metrics._averages import row_scores
from ..metrics._base import Metric
from ..models._base import Model
from ._calibration import IDENTITY, RowScores
from ._cross_fit import CrossFitter
from ._label_sets import ENCODINGS, Encoding, Independent, Powerset
from ._marginals import LabelModel, fit_label_model

# "auto" tries a joint method only if it is cheap, and its outputs have enough positives
# on average to be estimated.
_MOST_OUTPUTS_TRIED = 200
_LEAST_POSITIVES = 10


class SetModel(NamedTuple):
    """An encoding, and the fitted models of its outputs."""

    encoding: Encoding
    model: LabelModel

    def probabilities(self, scores: Tensor) -> Tensor:
        """Return the outputs' probabilities, from the models' mean scores."""
        if self.encoding.is_logistic:
            return self.model.probabilities(RowScores.of(scores))
        return self.encoding.probabilities(scores)


class Attempt(NamedTuple):
    """A fitted method, with its metric on each held-out row."""

    name: str
    fitted: SetModel
    values: NDArray[np.float64]


def obstacle(
    name: str, metric: Metric, model: Model | None, n_labels: int
) -> str | None:
    """Return why a method cannot serve, or None; a model of None means precomputed."""
    lacks = {"training": "X holds marginals"} if model is None else model._lacks
    if name != "independent" and "training" in lacks:
        return f"it must train its own outputs, but {lacks['training']}"
    if name == "multinomial" and "loss" in lacks:
        return f"it must train its own loss, but {lacks['loss']}"
    if name == "powerset" and "probabilities" in lacks:
        return lacks["probabilities"]
    if name == "powerset" and n_labels > Powerset.most_labels:
        return (
            f"it tries all sets, so takes {Powerset.most_labels} labels, not {n_labels}"
        )
    if name != "powerset" and not isinstance(metric, FBeta | Jaccard):
        return f"it decodes F-beta and Jaccard only, not {metric!r}"
    return None


def choose_methods(
    method: str, metric: Metric, model: Model | None, n_labels: int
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
    reasons = {name: obstacle(name, metric, model, n_labels) for name in names}
    if usable := [name for name, reason in reasons.items() if reason is None]:
        return usable[:2]
    if method == "auto":
        reasons["powerset"] = obstacle("powerset", metric, model, n_labels)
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
    for name in names if fitter.trainer.batched else names[:1]:
        encoding, targets = ENCODINGS[name].of(labels, task.weight > 0)
        n_outputs = targets.shape[1]
        needed = fitter.bytes_for(n_outputs, together=not encoding.is_logistic)
        if attempts:
            positives = (as_row_counts(task.weight) @ targets).mean()
            is_cheap = n_outputs <= _MOST_OUTPUTS_TRIED and needed <= memory_limit()
            if not (is_cheap and positives >= _LEAST_POSITIVES):
                continue
        cure = (
            "Use fewer labels, or MacroAtKClassifier."
            if name == "independent"
            else "Use method='independent'."
        )
        check_memory(needed, f"method={name!r}, with its {n_outputs:,} outputs,", cure)
        fitted, scores = _fit(encoding, targets, fitter)
        p = fitted.probabilities(scores).to(task.device or CPU)
        sets = sparse.csr_array(to_numpy(encoding.decode(p, metric, empty_value)))
        values = row_scores(labels[rows], sets, metric, zero_division)
        attempts.append(Attempt(name, fitted, to_numpy(values)))
    return attempts


def _fit(
    encoding: Encoding, targets: Any, fitter: CrossFitter
) -> tuple[SetModel, Tensor]:
    """Return the fitted method, and its held-out scores."""
    if not isinstance(encoding, Independent):
        fitter = fitter.with_labels(
            targets.tocsc() if encoding.kind == "labels" else None
        )
    objective = encoding.objective(targets)
    if objective is None:
        model, scores = fit_label_model(fitter, None)
        return SetModel(encoding, model), scores.scores
    fit, weight = fitter.tune_penalty(objective), fitter.task.weight
    fitter.trainer.warn_if_unconverged(fit.states)
    members = fitter.trainer.export(fit.mean()).members
    model = LabelModel(members, weight @ targets / weight.sum(), IDENTITY.copy())
    return SetModel(encoding, model), fit.held_out()


def best_attempt(attempts: Sequence[Attempt], weight: NDArray[np.float64]) -> Attempt:
    """Return the first attempt, unless another beats it by over one standard error."""
    best, counts = attempts[0], as_row_counts(weight)
    for attempt in attempts[1:]:
        gains = attempt.values - best.values
        gain = np.average(gains, weights=counts)
        variance = np.average((gains - gain) ** 2, weights=counts) / counts.sum()
        best = attempt if gain > np.sqrt(variance) + 1e-9 else best
    return best
