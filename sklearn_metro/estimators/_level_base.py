"""What METRO and MMO share: their settings, running the search, and its record."""

import math
import warnings
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from .._search._cross_fit import CrossFitter
from .._search._judge import Judge
from .._search._levels import SEARCHES
from .._search._metro import MetroSearch, Outcome, Plan
from ..losses import MarginLoss
from ..losses._names import get_loss, loss_name
from ..metrics._names import MetricLike, get_metric
from ..models._base import Model
from ..models._resolve import require
from ._base import SHARED_CONSTRAINTS, ModelEstimator
from ._progress import Progress

LEVEL_CONSTRAINTS: dict[str, Any] = {
    **SHARED_CONSTRAINTS,
    "loss": "no_validation",
    "search": [StrOptions({"auto", "threshold", *SEARCHES})],
    "tune_threshold": [StrOptions({"auto"}), "boolean"],
    "max_iter": [Interval(Integral, 1, None, closed="left")],
    "tol": [Interval(Real, 0, None, closed="left")],
    "verbose": ["verbose"],
}


class LevelEstimator(ModelEstimator):
    """An estimator that searches for the level of a linear-fractional metric."""

    metric: MetricLike
    loss: str | MarginLoss
    search: str
    tune_threshold: bool | str
    cv: Any
    max_iter: int
    tol: float
    zero_division: float

    def _plan(self, model: Model, form: str = "reduced") -> Plan:
        """Check that the settings agree with each other and with the model."""
        loss = None if self.loss == "auto" else get_loss(self.loss)
        search = self.search
        use_ours = "Use a LinearModel, MLPModel, TorchModel or skorch net, or leave"
        if loss is not None:
            asker = f"loss={self.loss!r} must be trained here"
            require(model, "loss", asker, f"{use_ours} loss='auto'.")
        if form == "literal":
            asker = "form='literal' must be trained here"
            require(model, "loss", asker, f"{use_ours} form='reduced'.")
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
        any_loss, may_sample = "loss" not in model._lacks, isinstance(self.cv, Real)
        return Plan(loss, any_loss, form, search, self.max_iter, self.tol, may_sample)

    def _judge(self, *, macro: bool) -> Judge:
        tunes = (
            self.loss == "auto"
            if self.tune_threshold == "auto"
            else self.tune_threshold
        )
        return Judge(get_metric(self.metric), macro, bool(tunes), self.zero_division)

    def _run_search(
        self,
        plan: Plan,
        fitter: CrossFitter,
        judge: Judge,
        data: tuple[Any, Any],
        scoring_attributes: Callable[[MetroSearch, Outcome], dict[str, Any]],
    ) -> None:
        """Search, and store the result; ``data`` is the user's X and y, for callbacks."""
        task = fitter.task
        search = MetroSearch(plan, fitter, judge)

        def attributes(outcome: Outcome) -> dict[str, Any]:
            return _record(search, outcome) | scoring_attributes(search, outcome)

        metadata = {"sample_weight": task.weight} if task.weighted else None
        progress = Progress(
            self,
            {"X": data[0], "y": data[1], "metadata": metadata},
            lambda: attributes(search.outcome()) if search.candidates else None,
            search.summary,
        )
        search.run(progress.step)
        outcome = search.outcome()
        fitter.trainer.warn_if_unconverged(outcome.blend.members)
        self.__dict__.update(attributes(outcome))
        progress.finish()


def _record(search: MetroSearch, outcome: Outcome) -> dict[str, Any]:
    """Return the attributes that describe the search."""
    candidates, any_loss = search.candidates, search.plan.any_loss
    none = np.full_like(candidates[0].verdict.levels, math.nan)
    levels = np.array([none if c.level is None else c.level for c in candidates])
    thresholds = np.array([c.verdict.thresholds for c in candidates])
    if not search.judge.macro:
        levels, thresholds = levels[:, 0], thresholds[:, 0]
    history = {
        "loss": np.array(
            [loss_name(c.loss) if any_loss else "own" for c in candidates]
        ),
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
        "level_": levels[outcome.best] if search.judge.macro else best["level"],
        "alpha_": best["alpha"],
        "best_score_": best["score"],
    }
