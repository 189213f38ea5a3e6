"""Keep an operating point: set its threshold, and say when its limit may not hold."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._caller import warn
from ..._fitting.bins import Bins
from ..._fitting.cross_fit import CrossFitter
from ..._inputs.folds import Rows, slights_rows
from ..._inputs.weights import as_row_counts, look_like_sampling
from ..._tensors import CPU, spread_sample, to_tensor
from ...decoding._operating_cut import Certificate, Evidence, certify, counts_above
from ...decoding._threshold import all_cuts
from ...metrics._operating import OperatingPoint, PrecisionAtBudget
from ...models._base import Blend, Model
from ...models._blends import blend_scores
from ...models._objectives import Task
from .plan import Plan

# The share of the rows on which a model that is not linear is certified.
_CERTIFYING_SHARE = 1 / 3
# The deviations by which training may part the classes further than on held-out rows.
_FLATTERY = 0.1


def has_confidence(metric: Any) -> bool:
    """Say whether a metric asks for a limit to be certified."""
    return isinstance(metric, OperatingPoint) and metric.confidence is not None


def constrain(
    plan: Plan, settings: Any, cv: Any, model: Model, metric: OperatingPoint
) -> tuple[Plan, Any]:
    """Return the plan and the ``cv`` for an operating point; ``settings`` as for a plan."""
    if not settings.tune_threshold:
        raise ValueError(
            f"{metric!r} is kept by its threshold. Leave tune_threshold='auto'."
        )
    # The threshold is set on the fold models' scores, so not even a named loss is a reason
    # to put another model in their place.
    plan = replace(plan, refit=settings.refit)
    if metric.confidence is None or not model._can.training:
        return replace(
            plan, may_sample=plan.may_sample and metric.confidence is None
        ), cv
    if plan.refit != "auto" and plan.refit:
        raise ValueError(
            f"refit=True would ship another model than the one that is certified for "
            f"{metric!r}. Leave refit='auto', or fit a model on some rows and certify it "
            "on others, as a FrozenEstimator."
        )
    # The mean of flexible fold models spreads its scores less than each of them, so a
    # threshold from their held-out scores would not hold for it.
    if isinstance(cv, Integral) and not model._can.linear:
        cv = _CERTIFYING_SHARE
    # Nor can the weighted rows of a sample vouch for a limit.
    return replace(plan, refit=False, may_sample=False), cv


def warn_of_doubts(
    fitter: CrossFitter, weight_type: str, *, wanted_refit: bool
) -> None:
    """Warn of what weakens a certificate, and of a refit that it stands in the way of."""
    for doubt in certificate_doubts(fitter, fitter.task, weight_type):
        warn(doubt)
    if (
        wanted_refit
        and fitter.can.training
        and slights_rows(fitter.folds, fitter.task.weight)
    ):
        warn(
            "The folds of cv train on some rows less than on others, or not at all, as on "
            "the newest rows in time order. The model is not refitted on all rows, since "
            "its certificate would then not hold. Pass refit=False to confirm this."
        )


def certificate_doubts(fitter: CrossFitter, task: Task, weight_type: str) -> list[str]:
    """Return the reasons why a limit may be missed more often than a confidence says."""
    doubts, folds = [], fitter.folds
    if task.weighted and weight_type != "sampling":
        counts, taken = (
            as_row_counts(task.weight),
            "confidence takes a weight as that many",
        )
        if not np.allclose(counts, counts.round(), 1e-9):
            doubts.append(
                f"{taken} independent rows, but sample_weight is not whole numbers, so the "
                "limit may be missed more often than stated. If each row is one case, pass "
                "weight_type='sampling'."
            )
        elif weight_type == "auto" and look_like_sampling(counts, task.labels):
            doubts.append(
                f"{taken} independent rows, but sample_weight looks as if it undoes a "
                "sampling, so the limit may be missed far more often than stated. Pass "
                "weight_type='sampling' if so, and 'frequency' if it counts repeated rows."
            )
    if fitter.refits:
        doubts.append(
            "The model was refitted on all rows, so it is not the one whose held-out "
            "scores are known. Fit with refit=False."
        )
    elif fitter.can.training and not fitter.can.linear and len(folds) > 1:
        doubts.append(
            f"The limit is certified for the models of {len(folds)} folds, but their "
            "mean predicts, and may miss it more often than confidence says. Pass a cv "
            "of one split, such as GroupShuffleSplit(n_splits=1), with refit=False."
        )
    if fitter.can.training and any(
        np.isin(f.test, f.train, kind="table").any() for f in folds
    ):
        doubts.append(
            "A fold holds out rows that it also trains on, so the limit may be missed "
            "far more often than confidence says. Certify on other rows."
        )
    return doubts


def final_scores(fitter: CrossFitter, models: Blend) -> NDArray[np.float64]:
    """Return the scores that the models that will predict give to the held-out rows."""
    scores = blend_scores(models, fitter.task.X, "binary", fitter.task.device or CPU)
    return np.asarray(scores[fitter.held_out_rows, 0])


def unflattered(
    final: NDArray[np.float64], held_out: Bins, rows: Rows
) -> NDArray[np.float64]:
    """Return a linear model's scores of its own rows, as new rows like them would get.

    Where training has flattered the rows, as on wide data, only those that tie with others
    keep their ``final`` scores, and the rest get their held-out ones.
    """
    some, unseen = spread_sample(len(final), 2**17), held_out.scores[:, 0]
    positive, counts = held_out.codes[some], held_out.counts[some]
    sums = np.bincount(positive, (final[some] - unseen[some]) * counts, 2)
    gains = sums / np.bincount(positive, counts, 2).clip(min=1e-300)
    if np.ptp(gains) ** 2 <= _FLATTERY**2 * np.cov(
        unseen[some], aweights=counts, ddof=0
    ):
        return final
    _, group = np.unique(final, return_inverse=True)
    _, first = np.unique(rows, return_index=True)  # Several folds may hold a row out.
    return np.where(
        np.bincount(group[first], minlength=len(final))[group] > 1, final, unseen
    )


def certify_blend(
    fitter: CrossFitter,
    metric: OperatingPoint,
    held_out: Bins,
    models: Blend,
    sampled: bool,
) -> Certificate:
    """Return where held-out scores, and the models that will predict, keep the limit.

    If the rows were ``sampled``, each is one piece of evidence, whatever its weight.
    """
    positive, weight = to_tensor(held_out.codes), to_tensor(held_out.counts)
    views = [to_tensor(held_out.scores[:, 0])]
    thresholds, counts = all_cuts(views[0], positive, weight)
    # A flexible model flags more of its own training rows than of new ones. That eases the
    # other limits, but would leave much of a budget unused.
    if not isinstance(metric, PrecisionAtBudget):
        views.append(to_tensor(final_scores(fitter, models)))
    elif fitter.can.linear:
        final = final_scores(fitter, models)
        views.append(to_tensor(unflattered(final, held_out, fitter.held_out_rows)))
    evidence = [Evidence(counts)]
    evidence += [
        Evidence(counts_above(thresholds, s, positive, weight)) for s in views[1:]
    ]
    if sampled:
        whole = as_row_counts(fitter.task.weight)
        squares = weight * to_tensor(whole[fitter.held_out_rows])
        heaviest = whole[~fitter.task.labels].max(), whole[fitter.task.labels].max()
        evidence = [
            Evidence(
                each.counts,
                counts_above(thresholds, scores, positive, squares),
                heaviest,
            )
            for each, scores in zip(evidence, views, strict=True)
        ]
    certificate = certify(thresholds, metric, *evidence)
    warn_if_missed(metric, certificate)
    return certificate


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
    warn(
        f"{metric!r} cannot be {problem}. The best {metric._limited} within reach is "
        f"{reached}. The classifier takes the most cautious threshold, and "
        f"constraint_met_ is False. {cure}"
    )
