"""Which families a stack holds, with which settings, and the view of X that each reads."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline

from ..._inputs.features import from_torch
from ..._inputs.frames import NUMBERS, read_columns
from ..._inputs.nested import is_frozen
from .._base import Model
from .._linear import LinearModel
from .._mlp import MLPModel
from .._objectives import Task
from .._resolve import resolve_model, unwrap_labels
from .._tree._model import LabelTreeModel
from .._wrapped._model import frozen_classes
from ._kernel import NystroemRidge
from ._model import AutoModel
from ._neighbors import Neighbors
from ._table import TableEncoder, check_table
from ._trees import Boosting, ExtraTrees

_NAMES = ("linear", "boosting", "extra_trees", "network", "kernel_ridge", "neighbors")
# Boosting grows a tree for each class, and each node of a forest holds every output.
_MOST_BOOSTED, _MOST_IN_FOREST = 30, 200
# With more rows a forest takes longer than all the others, and adds little to them.
_MOST_FOREST_ROWS = 100_000
_MOST_EMBEDDED = 200
# On text a network doubles the time, and repays that where many labels share its layer.
_LEAST_TO_SHARE = 100
# A stack holds several scores of every label on every held-out row.
_MOST_STACKED = 2000


class Member(NamedTuple):
    """A model to stack, and the attribute of ``Views`` that it reads."""

    model: Model
    view: str = "numbers"


def stack_or_tree(model: Model, X: Any, n_labels: int) -> Model:
    """Return the model; for the usual stack a label tree, if the labels are many.

    A table with categories or gaps stays with the stack, which alone can read it.
    """
    is_usual = isinstance(model, AutoModel) and model.families == "auto"
    if not is_usual or n_labels <= _MOST_STACKED:
        return model
    X = check_table(from_torch(X, "X"))
    if sparse.issparse(X):
        is_plain = not np.isnan(X.tocsr().data).any()
    else:
        is_plain = all(
            column.kind == NUMBERS and not np.isnan(column.values).any()
            for column in read_columns(X)
        )
    return LabelTreeModel() if is_plain else model


def choose_families(
    families: Any, encoder: TableEncoder, task: Task, n_outputs: int
) -> dict[str, Member]:
    """Return the members that the parameter ``families`` stands for, by name."""
    members: dict[str, Member] = {}
    for entry in [families] if isinstance(families, str) else families:
        if isinstance(entry, str):
            names = _usual(encoder, task, n_outputs) if entry == "auto" else [entry]
            members |= {name: _built_in(name, encoder, task) for name in names}
            continue
        entry = unwrap_labels(entry) if task.outputs == "labels" else entry
        model = resolve_model(entry)
        model._check_task(weighted=task.weighted, device=None)
        _check_classes(entry, task)
        name = type(entry).__name__
        name += f"-{len(members) + 1}" if name in members else ""
        is_raw = isinstance(entry, Pipeline) or is_frozen(entry)
        members[name] = Member(model, "raw" if is_raw else "numbers")
    if not members:
        raise ValueError("families is empty. List at least one, or leave it at 'auto'.")
    return members


def _check_classes(classifier: Any, task: Task) -> None:
    if task.classes is None or task.outputs == "labels":
        return
    if len(known := frozen_classes(classifier, task.classes)) > len(task.classes):
        raise ValueError(
            f"A frozen family knows {len(known)} classes, but y has {len(task.classes)}, "
            "and the other families could learn only those. Add rows of every class."
        )


def _usual(encoder: TableEncoder, task: Task, n_outputs: int) -> list[str]:
    if encoder.is_text:
        is_shared = task.outputs == "labels" and n_outputs >= _LEAST_TO_SHARE
        return ["linear", "kernel_ridge", "neighbors", *["network"] * is_shared]
    has_forest = n_outputs <= _MOST_IN_FOREST and len(task.weight) <= _MOST_FOREST_ROWS
    forest = ["extra_trees"] * has_forest
    if task.outputs == "labels":
        return ["linear", *forest, "kernel_ridge", "neighbors"]
    return ["linear", *["boosting"] * (n_outputs <= _MOST_BOOSTED), *forest, "network"]


def _built_in(name: str, encoder: TableEncoder, task: Task) -> Member:
    if name not in _NAMES:
        raise ValueError(
            f"families holds {name!r}, but the names are {['auto', *_NAMES]}."
        )
    if name == "boosting" and (encoder.is_text or task.outputs == "labels"):
        raise ValueError(
            "The family 'boosting' needs a table with one class a row. For text or for a "
            "matrix of labels, list a booster of your own, such as LGBMClassifier()."
        )
    if name in ("boosting", "extra_trees"):
        kind = Boosting if name == "boosting" else ExtraTrees
        return Member(kind(len(encoder.levels)), "cells")
    if name == "linear":
        # A table has been scaled, and its rare levels must stay small.
        return Member(LinearModel(standardize="auto" if encoder.is_text else False))
    if name == "network":
        return Member(_network(encoder, len(task.weight)))
    return Member(NystroemRidge() if name == "kernel_ridge" else Neighbors())


def _network(encoder: TableEncoder, n_rows: int) -> MLPModel:
    n_epochs = min(max(2_000_000 // n_rows, 4), 20)
    if encoder.is_text:
        return MLPModel(128, cycle_epochs=n_epochs, dropout=0.5)
    return MLPModel(
        (96, 96),
        alpha=5e-5,
        standardize=False,
        learning_rate=0.02,
        batch_size=min(max(n_rows // 20, 32), 1024),
        cycle_epochs=n_epochs,
        dropout=0.15,
        n_frequencies=4 if encoder.n_numbers <= _MOST_EMBEDDED else 0,
    )
