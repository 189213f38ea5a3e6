"""Fit one clone of the user's classifier on one training set."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context

from ..._compat import safe_indexing
from ..._inputs.folds import Rows
from ..._inputs.weights import as_row_counts
from .._objectives import Task
from ._clones import rename_classes, seeded_copy, sort_class_weights, thread_limit
from ._keywords import of_rows, weight_routes
from ._stopping import Rowset, fit_until_stopped, set_aside, stops_early


class TrainingSet(NamedTuple):
    """The rows of one fit, their targets, and their costs if those are not all equal.

    If the targets stand for the user's ``classes``, they are positions among those. With
    ``keeps_labels`` the classifier gets the labels themselves, since constraints, inner
    scorers and frozen parts refer to them.
    """

    rows: Rows
    y: NDArray[Any]
    costs: NDArray[np.float64] | None
    classes: NDArray[Any] | None
    keeps_labels: bool = False


def fit_clone(
    classifier: Any, task: Task, n_threads: int | None, data: Any, seed: int
) -> Any:
    """Return a fitted clone; what is not a training set is a constant, and is returned."""
    if not isinstance(data, TrainingSet):
        return data
    errors = []
    for attempt in _attempts(classifier, data):
        clone = seeded_copy(classifier, seed)
        try:
            # The keywords name their steps, which routing would refuse.
            with (
                config_context(enable_metadata_routing=False),
                thread_limit(clone, n_threads),
            ):
                _fit(clone, task, attempt, seed)
        except Exception as error:  # Each library has its own kinds.
            errors.append(error)
        else:
            return clone
    if data.y.ndim == 2 and not np.ptp(data.y, axis=0).all():
        errors[0].add_note(
            "A rare label has one class in a training fold. Pass the binary classifier "
            "itself as estimator; it is then fitted label by label."
        )
    if str(errors[-1]) != str(errors[0]):
        errors[0].add_note(f"With the classes numbered from 0: {errors[-1]}")
    raise errors[0]


def _attempts(classifier: Any, data: TrainingSet) -> list[TrainingSet]:
    """Return the training set, and a form for classifiers that insist on 0, 1, 2 and on."""
    if data.keeps_labels and data.classes is not None:
        is_numbered = data.classes.dtype.kind == "i" and data.classes.tolist() == [0, 1]
        return [data] if is_numbered else [data, data._replace(keeps_labels=False)]
    if data.y.ndim == 2 or weight_routes(classifier)[0] is None:
        return [data]
    n_classes = data.y.max() + 1 if data.classes is None else len(data.classes)
    if not len(absent := np.setdiff1d(np.arange(n_classes), data.y)):
        return [data]
    # Each class that the fold lacks gets a row that has no weight.
    costs = np.ones(len(data.y)) if data.costs is None else data.costs
    padded = data._replace(
        rows=np.pad(data.rows, (0, len(absent)), "edge"),
        y=np.append(data.y, absent),
        costs=np.pad(costs, (0, len(absent))),
    )
    return [data, padded]


def _fit(classifier: Any, task: Task, data: TrainingSet, seed: int) -> None:
    y = data.y
    if data.classes is not None and data.keeps_labels:
        y = data.classes[y]
        sort_class_weights(classifier)
    elif data.classes is not None:
        rename_classes(classifier, data.classes.tolist(), set(np.unique(y).tolist()))
    weights = _weights(classifier, task, data)

    def part(entries: Any) -> Rowset:
        rows = data.rows[entries]
        params = of_rows(task.params, len(task.weight), rows)
        params |= {key: weight[entries] for key, weight in weights.items()}
        return Rowset(safe_indexing(task.X, rows), y[entries], params)

    if stops_early(classifier, task.params):
        aside = set_aside(data.rows, data.y, seed)
        fit_until_stopped(classifier, part(~aside), part(aside))
    else:
        X, _, params = part(slice(None))
        classifier.fit(X, y, **params)


def _weights(classifier: Any, task: Task, data: TrainingSet) -> dict[str, NDArray[Any]]:
    """Return the keywords of ``fit``: costs for the classifier, not for a scaler."""
    if data.costs is None and not task.weighted:
        return {}
    last, earlier = weight_routes(classifier)
    if last is None:
        raise ValueError(
            f"{type(classifier).__name__} takes no sample_weight, so it cannot be trained "
            "with costs. Use a classifier that does."
        )
    # Weights that sum to 1 would stay below the least weight of a booster's leaf.
    weight = as_row_counts(task.weight)[data.rows]
    costs = weight if data.costs is None else weight * data.costs
    return {**dict.fromkeys(earlier if task.weighted else (), weight), last: costs}
