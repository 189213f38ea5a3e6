"""Metrics of predictions that have exactly k labels in each row."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._base import Metric
from ._counts import Counts
from ._linear_fractional import LinearFractional, RatioMetric
from ._names import get_metric
from ._nonlinear import call_function, check_argument_order
from ._propensity import PropensityPrecision
from ._ranking import Ranking

AtKMetricLike = (
    str | Metric | PropensityPrecision | Callable[..., Any] | Mapping[Any, float]
)


class Tally(NamedTuple):
    """What the at-k metrics are functions of; labels run along the last axis.

    ``missed`` is the chance that a label has no hit, and ``recalled`` what it adds to
    instance recall. ``n_slots`` is k times the weight of all rows. ``labels`` says which
    of the ``n_labels`` are tallied. Only a report has the ``ranking`` of each row.
    """

    counts: Counts
    missed: Tensor
    recalled: Tensor
    n_slots: float
    n_labels: int
    labels: Tensor | slice = slice(None)
    zero_division: float = 0.0
    ranking: Ranking | None = None


class Term(NamedTuple):
    """A metric as one value for each label, whose mean is the score."""

    values: Callable[[Tally], Tensor]
    linear: bool
    #: Whether it depends on the order of a row's k labels.
    ordered: bool = False


_PRECISION = LinearFractional((1, 0, 0, 0), (1, 1, 0, 0))
_RECALL = LinearFractional((1, 0, 0, 0), (1, 0, 1, 0))
_SPECIFICITY = LinearFractional((0, 0, 0, 1), (0, 1, 0, 1))


def _macro(metric: Metric) -> Term:
    linear = False
    if isinstance(metric, RatioMetric):
        # A denominator that counts only the classes' sizes is the same for all predictions.
        tp, fp, fn, tn = metric._coefficients(0.5)[1]
        linear = tp == fn and fp == tn
    return Term(lambda t: metric._value(t.counts, t.zero_division), linear)


def _recalls(tally: Tally) -> tuple[Tensor, Tensor]:
    counts, fallback = tally.counts, tally.zero_division
    return _RECALL._value(counts, fallback), _SPECIFICITY._value(counts, fallback)


def _g_mean(tally: Tally) -> Tensor:
    recall, specificity = _recalls(tally)
    return (recall * specificity).sqrt()


def _h_mean(tally: Tally) -> Tensor:
    recall, specificity = _recalls(tally)
    total = recall + specificity
    return 2 * recall * specificity / torch.where(total == 0, 1, total)


def _instance_precision(tally: Tally) -> Tensor:
    return tally.counts.tp * (tally.n_labels / tally.n_slots)


def _ranking(tally: Tally, name: str, substitute: str) -> Ranking:
    if tally.ranking is None:
        raise ValueError(
            f"{name} is no function of the labels' counts, so it can be reported, with "
            f"at_k_score or at_k_scorer, but not optimised. Optimise {substitute}."
        )
    return tally.ranking


def _ndcg(tally: Tally) -> Tensor:
    ranking = _ranking(tally, "'ndcg'", "'instance_precision'")
    return torch.full_like(tally.counts.tp, ranking.ndcg(tally.zero_division))


def _propensity_term(metric: PropensityPrecision) -> Term:
    propensities = torch.tensor(metric.propensities)

    def values(tally: Tally) -> Tensor:
        if len(propensities) != tally.n_labels:
            raise ValueError(
                f"There are {len(propensities)} propensities for {tally.n_labels} "
                "labels. Pass one for each label."
            )
        precision = _instance_precision(tally)
        if metric.normalize:
            name = "A normalised PropensityPrecision"
            ranking = _ranking(
                tally, name, "the plain one, which has the same best rule"
            )
            best = ranking.best_precision(1 / metric.propensities)
            if not best:
                return torch.full_like(precision, tally.zero_division)
            precision = precision / best
        return precision / propensities.to(precision)[tally.labels]

    return Term(values, linear=True)


def _function_term(function: Callable[..., Any]) -> Term:
    check_argument_order(function)

    def values(tally: Tally) -> Tensor:
        result = call_function(function, tally.counts, may_reduce=True)
        if not (result.ndim or isinstance(tally.labels, slice)):
            raise ValueError(
                "Block coordinate ascent needs a metric with one value for each label. "
                "Return the values, not their mean."
            )
        return torch.where(result.isnan(), tally.zero_division, result).expand(
            tally.counts.tp.shape
        )

    return Term(values, linear=False)


_BY_NAME = {
    "precision": _macro(_PRECISION),
    "recall": _macro(_RECALL),
    "g_mean": Term(_g_mean, linear=False),
    "h_mean": Term(_h_mean, linear=False),
    "coverage": Term(lambda t: 1 - t.missed, linear=False),
    "instance_precision": Term(_instance_precision, linear=True),
    "instance_recall": Term(lambda t: t.recalled * t.n_labels, linear=True),
    "ndcg": Term(_ndcg, linear=False, ordered=True),
}


@dataclass(frozen=True)
class AtKMetric:
    """A weighted sum of terms; higher is better."""

    terms: tuple[tuple[float, Term], ...]

    @property
    def linear(self) -> bool:
        """Whether it is linear in the predictions, so that one top-k rule is best."""
        return all(term.linear for _, term in self.terms)

    @property
    def ordered(self) -> bool:
        """Whether it depends on the order of a row's k labels."""
        return any(term.ordered for _, term in self.terms)

    def check_trainable(self, n_labels: int) -> None:
        """Try the metric on made-up counts, so that it fails before any model is fitted."""
        with torch.enable_grad():
            ones = torch.ones(n_labels, dtype=torch.float64, requires_grad=True)
            value = self(Tally(Counts(ones, ones, ones, ones), ones, ones, 1, n_labels))
        if not value.requires_grad:
            raise ValueError(
                "The metric has no gradient. Write it with differentiable torch "
                "operations on tp, fp, fn and tn."
            )

    def by_label(self, tally: Tally) -> Tensor:
        """Return a value for each tallied label."""
        first, *others = (weight * term.values(tally) for weight, term in self.terms)
        return sum(others, first)

    def __call__(self, tally: Tally) -> Tensor:
        """Return the score; with NaN for ``zero_division``, of the defined values."""
        mean = torch.nanmean if math.isnan(tally.zero_division) else torch.mean
        first, *others = (w * mean(term.values(tally)) for w, term in self.terms)
        return sum(others, first)


def get_at_k_metric(
    metric: AtKMetricLike, propensities: Callable[[], Any] | None = None
) -> AtKMetric:
    """Resolve a metric; ``propensities`` is asked if a name calls for them."""
    pairs = list(metric.items()) if isinstance(metric, Mapping) else [(metric, 1.0)]
    weights = [weight for _, weight in pairs]
    valid = all(isinstance(w, Real) and 0 <= float(w) < math.inf for w in weights)
    if not (valid and any(weights)):
        raise ValueError(
            "A mixture maps metrics to weights that are finite, not negative and not "
            f"all 0, such as {{'f1': 0.5, 'instance_precision': 0.5}}; got {metric!r}."
        )
    terms = [(float(w), _get_term(part, propensities)) for part, w in pairs]
    return AtKMetric(tuple((weight, term) for weight, term in terms if weight))


def _get_term(metric: Any, propensities: Callable[[], Any] | None) -> Term:
    if isinstance(metric, str) and metric in _BY_NAME:
        return _BY_NAME[metric]
    if isinstance(metric, str) and metric == "propensity_precision":
        if propensities is None:
            raise ValueError(
                "'propensity_precision' needs the training labels. Pass "
                "PropensityPrecision.from_labels(Y_train) instead."
            )
        metric = PropensityPrecision(propensities())
    if isinstance(metric, PropensityPrecision):
        return _propensity_term(metric)
    if callable(metric) and not isinstance(metric, Metric | type):
        return _function_term(metric)
    try:
        return _macro(get_metric(metric))
    except (TypeError, ValueError) as error:
        names = ", ".join(map(repr, [*_BY_NAME, "propensity_precision"]))
        raise type(error)(
            f"Unknown metric {metric!r}. At k it can be 'f1', 'f2', 'f0.5' (any beta), "
            f"'jaccard', 'balanced_accuracy', 'accuracy', 'mcc', 'cohen_kappa', "
            f"{names}, an instance of a "
            "class in sklearn_metro.metrics, a function of (tp, fp, fn, tn), or a dict "
            "of these with their weights."
        ) from None
