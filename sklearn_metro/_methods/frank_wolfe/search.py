"""Frank-Wolfe over mixtures of top-k rules."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from ..._top_k import first_best
from ...metrics._at_k import AtKMetric
from .rows import Rule, Sums, TuningRows
from .smoothed_metric import SmoothedMetric, peer_ratios

STEPS = ("fixed", "line_search")
_SHRINKAGES = 0.25, 0.5, 0.75
_first_best = partial(first_best, rtol=1e-12)

# The slopes of the simple rules, as functions of the labels' priors.
BASELINES: dict[str, Callable[[Tensor], Tensor]] = {
    "top_k": torch.ones_like,
    "-log(prior)": lambda prior: -prior.log(),
    "prior**-0.25": lambda prior: prior**-0.25,
    "prior**-0.5": lambda prior: prior**-0.5,
    "prior**-1": lambda prior: 1 / prior,
}


class Settings(NamedTuple):
    """The estimator's parameters of the same names."""

    counts: str
    smoothing: float
    step: str
    tol: float
    zero_division: float


class Tried(NamedTuple):
    """A rule, with its objective and its score on the tuning rows."""

    name: str
    rule: Rule
    objective: float
    score: float


class Iteration(NamedTuple):
    """One step, and the state of the mixture after it."""

    step: float
    gap: float
    objective: float
    score: float


class FrankWolfe:
    """A mixture of rules, which starts as the best baseline and grows by ``iterate``.

    ``positives`` are the labels' counts among all ``total`` training rows, of which
    ``rows`` may be a part. The rows' ``sizes`` stand in for a count of 0.
    """

    def __init__(
        self,
        rows: TuningRows,
        metric: AtKMetric,
        settings: Settings,
        positives: Tensor,
        total: float,
    ) -> None:
        positives = positives.where(positives > 0, rows.sizes)
        self._rows, self._settings, self._unseen = rows, settings, positives == 0
        priors = (positives + 0.5) / (total + 1)
        rules = {
            name: self._tidy(Rule(slopes(priors), torch.zeros_like(priors)))
            for name, slopes in BASELINES.items()
        }
        if metric.linear:
            # The gradient is the same everywhere. Its priors are smoothed by half a row.
            zeros = Sums(*(torch.zeros_like(priors) for _ in Sums._fields))
            self._objective = SmoothedMetric(
                metric, rows, "empirical", 1.0, zero_division=settings.zero_division
            )
            rules = {"linear": self._tidy(self._objective.gradient(zeros))}
        sums = [rows.apply(rule) for rule in rules.values()]
        if not metric.linear:
            mean = Sums(
                *(torch.stack(parts).mean(0) for parts in zip(*sums, strict=True))
            )
            ratios = peer_ratios(mean, rows.positives)
            self._objective = SmoothedMetric(
                metric,
                rows,
                settings.counts,
                settings.smoothing,
                ratios,
                zero_division=settings.zero_division,
            )
        self.baselines = [
            self._tried(name, rule, its_sums)
            for (name, rule), its_sums in zip(rules.items(), sums, strict=True)
        ]
        start = _first_best([tried.score for tried in self.baselines])
        self.components, self.sums = [self.baselines[start]], sums[start]
        self.weights = np.ones(1)
        self.history = [Iteration(1.0, math.nan, *self.components[0][2:])]
        self.finished = metric.linear

    def _tried(self, name: str, rule: Rule, sums: Sums) -> Tried:
        return Tried(name, rule, self._objective(sums), self._objective.score(sums))

    def _tidy(self, rule: Rule) -> Rule:
        """Scale the gains into [-2, 2], and put labels of size 0 below that.

        A miss on such a label costs nothing, so it would otherwise fill every row.
        """
        slopes, offsets = (part.masked_fill(self._unseen, 0) for part in rule)
        scale = float(slopes.abs().max().maximum(offsets.abs().max())) or 1.0
        return Rule(slopes / scale, (offsets / scale).masked_fill_(self._unseen, -3))

    def iterate(self) -> None:
        """Add the rule that is best for the metric's gradient at the mixture."""
        t, before = len(self.history), self.history[-1].objective
        gradient = self._objective.gradient(self.sums)
        rule = self._tidy(gradient)
        sums = self._rows.apply(rule, similar=t > 1)
        gap = float(
            gradient.slopes @ (sums.expected_hits - self.sums.expected_hits)
            + gradient.offsets @ (sums.predicted - self.sums.predicted)
        )
        step = 2 / (t + 1)
        if self._settings.step == "line_search":
            step = line_search(lambda s: self._objective(self.sums.towards(sums, s)))
        self.sums = self.sums.towards(sums, step)
        self.components.append(self._tried("frank_wolfe", rule, sums))
        self.weights = np.append((1 - step) * self.weights, step)
        objective = self._objective(self.sums)
        self.history.append(
            Iteration(step, gap, objective, self._objective.score(self.sums))
        )
        self.finished = step == 0 or gap < self._settings.tol * abs(before)

    def best_rule(self) -> tuple[Tried, float]:
        """Return the single rule of highest score, and the share of the start in it.

        The options are the baselines, and the component of highest objective shrunk
        more or less towards the start. Only the true labels can tell how far the
        marginals were to be trusted, and these few options barely overfit them.
        """
        start, *found = self.components
        options = [(tried, 1.0) for tried in self.baselines]
        if found:
            best = found[_first_best([tried.objective for tried in found])]
            shrunk = [(self._shrink(best, start, s), s) for s in _SHRINKAGES]
            options = [(best, 0.0), *shrunk, *options]
        return options[_first_best([tried.score for tried, _ in options])]

    def _shrink(self, tried: Tried, start: Tried, share: float) -> Tried:
        """Average two rules, each scaled by the mean slope of the mixture's hits."""
        own, other = (
            float(rule.slopes.abs() @ self.sums.expected_hits) or 1.0
            for rule in (tried.rule, start.rule)
        )
        pairs = zip(tried.rule, start.rule, strict=True)
        rule = self._tidy(Rule(*((a / own).lerp(b / other, share) for a, b in pairs)))
        return self._tried(tried.name, rule, self._rows.apply(rule, similar=True))


def line_search(value: Callable[[float], float]) -> float:
    """Return the best step in [0, 1]: a coarse grid, then the bracket around its best."""
    grid = [0.0, *np.logspace(-4, 0, 9).tolist()]
    values = [value(step) for step in grid]
    best = _first_best(values)
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    found = minimize_scalar(
        lambda step: -value(float(step)),
        bounds=bounds,
        method="bounded",
        options={"xatol": 1e-4 * bounds[1]},
    )
    return [grid[best], float(found.x)][_first_best([values[best], -found.fun])]
