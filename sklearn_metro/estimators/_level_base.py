"""What METRO and MMO share: their settings, running the search, and its record."""

import math
import warnings
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from .._search._judge import Judge
from .._search._levels import SEARCHES
from .._search._search_base import Outcome, Plan, Search
from ..losses import MarginLoss
from ..losses._names import get_loss
from ..metrics._base import Metric
from ..metrics._names import MetricLike
from ..metrics._operating import OperatingPoint
from ..models._base import Model
from ..models._resolve import require, require_our_loss
from ._base import METRIC_CONSTRAINTS, ModelEstimator
from ._progress import Progress

AnySearch = TypeVar("AnySearch", bound=Search[Any])

LEVEL_CONSTRAINTS: dict[str, Any] = {
    **METRIC_CONSTRAINTS,
    "loss": "no_validation",
    "search": [StrOptions({"auto", "threshold", *SEARCHES})],
    "tune_threshold": [StrOptions({"auto"}), "boolean"],
    "max_iter": [Interval(Integral, 1, None, closed="left")],
    "tol": [Interval(Real, 0, None, closed="left")],
}


class LevelEstimator(ModelEstimator):
    """An estimator that searches for the costs that serve its metric best."""

    metric: MetricLike
    loss: str | MarginLoss
    search: str
    tune_threshold: bool | str
    max_iter: int
    tol: float
    zero_division: float

    def _plan(
        self,
        model: Model,
        form: str = "reduced",
        find_loss: Callable[[Any], Any] = get_loss,
    ) -> Plan:
        """Check that the settings agree with each other and with the model."""
        loss = None if self.loss == "auto" else find_loss(self.loss)
        search = self.search
        if loss is not None:
            asker = f"loss={self.loss!r} must be trained here"
            require_our_loss(model, asker, "leave loss='auto'")
        if form == "literal":
            asker = "form='literal' must be trained here"
            require_our_loss(model, asker, "leave form='reduced'")
        if search in SEARCHES:
            asker = f"search={search!r} trains with costs"
            require(model, "costs", asker, "Use search='threshold'.")
        elif search == "auto" and "costs" in model._lacks:
            search = "threshold"
            if "training" not in model._lacks:
                warnings.warn(
                    f"{model._lacks['costs']}, so it is fitted without costs and only its "
                    "threshold is tuned. Pass search='threshold' to confirm this.",
                    stacklevel=2,
                )
        if search == "threshold" and (
            loss is not None or form != "reduced" or not self.tune_threshold
        ):
            raise ValueError(
                "A threshold search trains without costs and tunes the threshold. Leave "
                "the settings of the loss, and tune_threshold, at their defaults."
            )
        any_loss, may_sample = "loss" not in model._lacks, isinstance(self._cv, Real)
        return Plan(loss, any_loss, form, search, self.max_iter, self.tol, may_sample)

    @property
    def _tunes_threshold(self) -> bool:
        auto = self.tune_threshold == "auto"
        return self.loss == "auto" if auto else bool(self.tune_threshold)

    def _judge(self, metric: Metric, *, macro: bool = False) -> Judge:
        tunes = self._tunes_threshold or isinstance(metric, OperatingPoint)
        return Judge(metric, macro, tunes, self.zero_division)

    def _run_search(
        self,
        search: AnySearch,
        data: dict[str, Any],
        scoring_attributes: Callable[[AnySearch, Outcome], dict[str, Any]],
    ) -> None:
        """Search, and store the result; ``data`` is what ``fit`` got, for callbacks."""

        def attributes(outcome: Outcome) -> dict[str, Any]:
            return _record(search, outcome) | scoring_attributes(search, outcome)

        metadata = {
            k: v for k, v in data.items() if k not in ("X", "y") and v is not None
        }
        progress = Progress(
            self,
            {"X": data["X"], "y": data["y"], "metadata": metadata or None},
            lambda: attributes(search.outcome()) if search.candidates else None,
            search.summary,
        )
        search.run(progress.step)
        outcome = search.outcome()
        search.fitter.trainer.warn_if_unconverged(outcome.blend.members)
        self.__dict__.update(attributes(outcome))
        progress.finish()


def _record(search: Search[Any], outcome: Outcome) -> dict[str, Any]:
    """Return the attributes that describe the search."""
    candidates, judge = search.candidates, search.judge
    macro = isinstance(judge, Judge) and judge.macro
    none = np.full_like(candidates[0].verdict.levels, math.nan)
    levels = np.array([none if c.level is None else c.level for c in candidates])
    thresholds = np.array([c.verdict.thresholds for c in candidates])
    if not isinstance(judge, Judge):  # Many classes have no one threshold.
        thresholds = levels
    elif not macro:
        thresholds = thresholds[:, 0]
    history = {
        "loss": np.array([search.loss_name(c) for c in candidates]),
        "level": levels.reshape(len(candidates), -1).mean(axis=1),
        "alpha": np.array([c.fit.objective.alpha for c in candidates], dtype=float),
        "threshold": thresholds.reshape(len(candidates), -1).mean(axis=1),
        "score": np.array([c.verdict.value for c in candidates]),
        "n_samples": np.array([c.n_samples for c in candidates]),
        "weight": outcome.shares,
    }
    best = {key: values[outcome.best].item() for key, values in history.items()}
    return {
        "history_": history,
        "n_iter_": len(candidates),
        "loss_": best["loss"],
        "level_": levels[outcome.best] if macro else best["level"],
        "alpha_": best["alpha"],
    }
