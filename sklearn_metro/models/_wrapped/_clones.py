"""Prepare a clone of the user's classifier for one fit: its seed, threads and classes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from inspect import signature
from typing import Any

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from ._keywords import fit_keywords

# The parameters of scikit-learn, imbalanced-learn and the boosters that are keyed by class.
_BY_CLASS = ("class_weight", "class_weights", "sampling_strategy")
_GRIDS = ("param_grid", "param_distributions")


def unfitted_copy(estimator: Any) -> Any:
    """Return a clone, or a copy of what cannot be cloned, such as CatBoost with a list."""
    try:
        return clone(estimator, safe=False)
    except RuntimeError:
        return deepcopy(estimator)


def parts_of(value: Any) -> Iterator[Any]:
    """Yield an estimator and all that is nested in it, except what is frozen."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from parts_of(item)
    elif hasattr(value, "get_params") and not isinstance(value, type | FrozenEstimator):
        yield value
        yield from parts_of(list(value.get_params(deep=False).values()))


def seeded_copy(estimator: Any, seed: int) -> Any:
    """Return a copy in which each part that has no seed of its own has this one."""
    copy = unfitted_copy(estimator)
    for part in parts_of(copy):
        params = part.get_params(deep=False)
        is_seeded = any(
            params.get(name) is not None
            for name in ("random_state", "random_seed", "seed")
        )
        if not is_seeded and _takes(part, "random_state"):
            part.set_params(random_state=seed)
    return copy


def _takes(estimator: Any, name: str) -> bool:
    # CatBoost's get_params lists only what has been set.
    listed = estimator.get_params(deep=False)
    return name in listed or name in signature(type(estimator).__init__).parameters


def _renamed(parameter: str, value: Any, new: Callable[[Any, str], Any]) -> Any:
    """Return a parameter's value with ``new(label, parameter)`` in place of each class.

    A dict loses the classes for which that is negative.
    """
    name = parameter.rpartition("__")[2]
    if name in _BY_CLASS and isinstance(value, dict):
        pairs = sorted((new(label, name), each) for label, each in value.items())
        return {code: each for code, each in pairs if code >= 0}
    if name == "class_names" and value is not None:
        return [new(label, name) for label in value]
    if name == "pos_label" and value is not None:
        return new(value, name)
    if name in _GRIDS and isinstance(value, list):
        return [_renamed(name, grid, new) for grid in value]
    if name in _GRIDS:
        return {
            key: [_renamed(key, v, new) for v in each]
            if isinstance(each, list)
            else each
            for key, each in value.items()
        }
    return value


def names_classes(estimator: Any) -> bool:
    """Say whether some parameter gives something for each class, by its label."""
    found = set()

    def note(label: Any, parameter: str) -> int:
        found.add(parameter)
        return 0

    for part in parts_of(estimator):
        for parameter, value in part.get_params(deep=False).items():
            _renamed(parameter, value, note)
    return bool(found - {"pos_label"})


def rename_classes(estimator: Any, classes: list[Any], present: set[int]) -> None:
    """Give the parameters the positions of the classes, of which some are present."""

    def new(label: Any, parameter: str) -> int:
        if label not in classes:
            raise ValueError(
                f"{parameter} names {label!r}, which is not among the classes {classes}."
            )
        code = classes.index(label)
        return code if code in present or parameter not in _BY_CLASS else -1

    for part in parts_of(estimator):
        for parameter, value in part.get_params(deep=False).items():
            if (changed := _renamed(parameter, value, new)) is not value:
                part.set_params(**{parameter: changed})


def sort_class_weights(estimator: Any) -> None:
    """Sort the keys of ``class_weights``, which give CatBoost its order of classes."""
    for part in parts_of(estimator):
        if isinstance(
            weights := part.get_params(deep=False).get("class_weights"), dict
        ):
            part.set_params(class_weights=dict(sorted(weights.items())))


@contextmanager
def thread_limit(estimator: Any, n_threads: int | None) -> Iterator[None]:
    """Hold the parts that would take every core to some threads, while they are fitted."""
    restore = []
    for part in parts_of(estimator) if n_threads else ():
        params = part.get_params(deep=False)
        for name in ("n_jobs", "thread_count"):
            value = params.get(name)
            # Where None is one thread for scikit-learn, it is all cores for a booster.
            is_greedy = "eval_set" in fit_keywords(part) if value is None else value < 0
            if is_greedy and _takes(part, name):
                part.set_params(**{name: n_threads})
                restore += [(part, value)] * (name == "n_jobs")
    yield
    for part, value in restore:
        part.set_params(n_jobs=value)
