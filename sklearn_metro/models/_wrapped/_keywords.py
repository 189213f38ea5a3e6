"""Which keywords of a classifier's ``fit`` carry the weights, and the user's metadata."""

from inspect import Parameter, signature
from typing import Any

import numpy as np
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.feature_selection import RFE
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from ..._compat import BaseSearchCV, safe_indexing
from ..._inputs.folds import Rows

#: The keywords by which boosters take rows to stop on.
VALIDATION = ("eval_set", "eval_X")


def fit_keywords(estimator: Any) -> dict[str, Parameter]:
    """Return the parameters of ``fit``, and those that its ``**kwargs`` hand to a parent.

    ``**kwargs`` alone promises nothing: skorch, for one, drops weights unnoticed.
    """
    found: dict[str, Parameter] = {}
    owners: tuple[Any, ...] = type(estimator).__mro__
    for owner in owners:
        if "fit" in vars(owner):
            own = signature(owner.fit).parameters
            found = {**own, **found}
            if not any(each.kind == each.VAR_KEYWORD for each in own.values()):
                break
    return found


def resamples(estimator: Any) -> bool:
    """Say whether a Pipeline has a step that adds or drops rows."""
    if isinstance(estimator, BaseSearchCV):
        return resamples(estimator.estimator)
    if isinstance(estimator, Pipeline):
        return any(resamples(step) for _, step in estimator.steps)
    return hasattr(estimator, "fit_resample")


def weight_routes(estimator: Any) -> tuple[str | None, list[str]]:
    """Return the keywords of ``fit`` that weigh the classifier, and the steps before."""
    if resamples(estimator):
        return None, []
    if isinstance(estimator, BaseSearchCV | RFE):
        return weight_routes(estimator.estimator)
    if isinstance(estimator, VotingClassifier | StackingClassifier):
        parts = [part for _, part in estimator.estimators if part != "drop"]
        if getattr(estimator, "final_estimator", None) is not None:
            parts.append(estimator.final_estimator)
        direct = all(weight_routes(part)[0] == "sample_weight" for part in parts)
        return "sample_weight" if direct else None, []
    if isinstance(estimator, Pipeline):
        *transformers, (name, final) = estimator.steps
        last, earlier = weight_routes(final)
        earlier = [f"{name}__{key}" for key in earlier]
        for step_name, step in transformers:
            keys = weight_routes(step)
            earlier += [f"{step_name}__{key}" for key in (keys[0], *keys[1]) if key]
        return last and f"{name}__{last}", earlier
    return "sample_weight" if "sample_weight" in fit_keywords(estimator) else None, []


def requested_metadata(estimator: Any) -> list[tuple[str, str]]:
    """Return each name that the classifier requests, with the keyword that takes it."""
    if isinstance(estimator, BaseSearchCV | RFE):
        return requested_metadata(estimator.estimator)
    if isinstance(estimator, Pipeline):
        return [
            (name, f"{step_name}__{keyword}")
            for step_name, step in estimator.steps
            for name, keyword in requested_metadata(step)
        ]
    routing = get_routing_for_object(estimator)
    requests = routing.fit.requests if isinstance(routing, MetadataRequest) else {}
    return [
        (keyword if alias is True else alias, keyword)
        for keyword, alias in requests.items()
        if keyword != "sample_weight"
        and (alias is True or (isinstance(alias, str) and alias.isidentifier()))
    ]


def as_keywords(
    estimator: Any, params: dict[str, Any], *, routed: bool
) -> dict[str, Any]:
    """Return the further arguments of our ``fit`` as those of the classifier's."""
    if routed:
        requested = requested_metadata(estimator)
        if unknown := sorted(params.keys() - dict(requested)):
            raise TypeError(
                f"fit got the unexpected arguments {unknown}. Under metadata routing, the "
                "classifier must request each, as with set_fit_request(name=True)."
            )
        params = {key: params[name] for name, key in requested if name in params}
    for key in params:
        name = key.rpartition("__")[2]
        if name in VALIDATION:
            raise ValueError(
                f"{key} cannot be passed on, since the classifier may be fitted on other "
                "labels than yours. Set its early_stopping_rounds, and it gets a part of "
                "each fold's training rows to stop on."
            )
        if name == "sample_weight":
            raise ValueError(f"Pass sample_weight itself, not {key}.")
    return params


def goes_with_rows(value: Any, n_rows: int) -> bool:
    """Say whether an argument has one entry for each row, as scikit-learn decides it."""
    is_sequence = isinstance(value, list | tuple)
    shape = (len(value),) if is_sequence else getattr(value, "shape", ())
    return bool(shape[:1] == (n_rows,))


def of_rows(params: dict[str, Any], n_rows: int, rows: Rows) -> dict[str, Any]:
    """Return the arguments, with those that go with the rows cut to some of them."""
    return {
        key: safe_indexing(value, np.asarray(rows))
        if goes_with_rows(value, n_rows)
        else value
        for key, value in params.items()
    }
