"""The settings of a level search, checked against each other and against the model."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from ..._caller import warn
from ..._compat import Interval, StrOptions
from ..._fitting.cross_fit import Refit
from ...losses._names import get_loss
from ...models._base import Model
from ...models._resolve import USE_OUR_MODEL, require
from .levels import SEARCHES

#: The constraints of the parameters that :func:`make_plan` reads.
PLAN_CONSTRAINTS: dict[str, Any] = {
    "loss": "no_validation",
    "search": [StrOptions({"auto", "threshold", *SEARCHES})],
    "tune_threshold": [StrOptions({"auto"}), "boolean"],
    "refit": [StrOptions({"auto"}), "boolean"],
    "max_iter": [Interval(Integral, 1, None, closed="left")],
    "tol": [Interval(Real, 0, None, closed="left")],
}


@dataclass(frozen=True)
class Plan:
    """What to search.

    ``loss`` is None to let the search choose. ``search`` is a key of ``SEARCHES``, "auto"
    or "threshold". ``may_sample`` lets the search run on a sample of a large data set.
    """

    loss: Any
    form: str
    search: str
    tunes_threshold: bool
    max_iter: int
    tol: float
    zero_division: float
    refit: Refit
    may_sample: bool
    #: Whether the model's held-out scores are calibrated log-odds.
    is_calibrated: bool


def make_plan(
    settings: Any,
    model: Model,
    form: str = "reduced",
    find_loss: Callable[[Any], Any] = get_loss,
) -> Plan:
    """Return the plan for the parameters of an estimator, given as ``settings``."""
    loss = None if settings.loss == "auto" else find_loss(settings.loss)
    search, tunes = settings.search, settings.tune_threshold
    if loss is not None:
        asker = f"loss={settings.loss!r} must be trained here"
        require(model, "custom_loss", asker, f"{USE_OUR_MODEL}, or leave loss='auto'.")
    if form == "literal":
        asker = "form='literal' must be trained here"
        require(
            model, "custom_loss", asker, f"{USE_OUR_MODEL}, or leave form='reduced'."
        )
    if search in SEARCHES:
        asker = f"search={search!r} trains with costs"
        require(model, "costs", asker, "Use search='threshold'.")
    elif search == "auto" and not model._can.costs:
        search = "threshold"
        if model._can.training and not model._can.stacks:
            warn(
                f"{model._why_not('costs')}, so it is fitted without costs and only its "
                "threshold is tuned. Pass search='threshold' to confirm this."
            )
    if search == "threshold" and (loss is not None or form != "reduced" or not tunes):
        raise ValueError(
            "A threshold search trains without costs and tunes the threshold. Leave "
            "the settings of the loss, and tune_threshold, at their defaults."
        )
    tunes = loss is None if tunes == "auto" else bool(tunes)
    limits = settings.max_iter, settings.tol
    refit = settings.refit
    if refit == "auto" and loss is not None and model._can.cheap_candidates:
        refit = True  # The result then minimises exactly that loss.
    return Plan(
        loss,
        form,
        search,
        tunes,
        *limits,
        settings.zero_division,
        refit,
        isinstance(settings._cv, Real),
        model._can.stacks,
    )
