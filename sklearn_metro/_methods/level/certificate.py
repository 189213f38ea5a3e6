"""Keep an operating point: set its threshold, and say when its limit may not hold."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from torch import Tensor

from ..._fitting.cross_fit import CrossFitter
from ..._inputs.weights import as_row_counts
from ..._tensors import CPU, to_tensor
from ...decoding._operating_cut import Certificate, certify, counts_above
from ...decoding._threshold import all_cuts
from ...decoding._tuners import Tuner
from ...metrics._operating import OperatingPoint, PrecisionAtBudget
from ...models._base import Blend, Model
from ...models._resolve import blend_scores

# The share of the rows on which a model that is not linear is certified.
_CERTIFYING_SHARE = 1 / 3


def has_confidence(metric: Any) -> bool:
    """Say whether a metric asks for a limit to be certified."""
    return isinstance(metric, OperatingPoint) and metric.confidence is not None


def certifying_cv(cv: Any, model: Model) -> Any:
    """Return the ``cv`` on which to certify a model.

    The mean of flexible fold models spreads its scores less than each of them, so a
    threshold from their held-out scores would not hold for it.
    """
    needs_one_model = model._can.training and not model._can.linear
    return _CERTIFYING_SHARE if needs_one_model and isinstance(cv, Integral) else cv


def certificate_doubts(fitter: CrossFitter) -> list[str]:
    """Return the reasons why a limit may be missed more often than a confidence says."""
    doubts, folds, counts = [], fitter.folds, as_row_counts(fitter.task.weight)
    if not np.allclose(counts, counts.round(), 1e-9):
        doubts.append(
            "confidence takes a weight as that many independent rows, but sample_weight is "
            "not whole numbers, so the limit may be missed more often than stated. "
            "Certify on unweighted rows, with a FrozenEstimator."
        )
    if fitter.can.training and not fitter.can.linear and len(folds) > 1:
        doubts.append(
            f"The limit is certified for the models of {len(folds)} folds, but their "
            "mean predicts, and may miss it more often than confidence says. Pass a cv "
            "of one split, such as GroupShuffleSplit(n_splits=1)."
        )
    if fitter.can.training and any(np.isin(f.test, f.train).any() for f in folds):
        doubts.append(
            "A fold holds out rows that it also trains on, so the limit may be missed "
            "far more often than confidence says. Certify on other rows."
        )
    return doubts


def certify_blend(
    fitter: CrossFitter, tuner: Tuner, scores: Tensor, models: Blend
) -> Certificate:
    """Return where held-out scores, and the models that will predict, keep the limit."""
    positive, weight = to_tensor(tuner.labels[:, 0]), to_tensor(tuner.weight)
    curve, final, task = all_cuts(scores[:, 0], positive, weight), None, fitter.task
    # A flexible model flags more of its own training rows than of new ones. That eases the
    # other limits, but would leave much of a budget unused.
    if fitter.can.linear or not isinstance(tuner.metric, PrecisionAtBudget):
        own = blend_scores(models, task.X, "binary", task.device or CPU)
        own_scores = to_tensor(own[fitter.held_out_rows, 0])
        final = counts_above(curve.thresholds, own_scores, positive, weight)
    return certify(curve, tuner.metric, final)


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
