"""Experts as columns of X, as fitted models, or as answers that go with the rows.

Below this module an answer is the index of a class, or ``MISSING``.
"""

import sys
from inspect import signature
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from .._caller import warn
from .._compat import safe_indexing
from .features import as_floats, dense, from_torch, has_mask
from .weights import count_rows

MISSING = -1
_FEW_ANSWERS = 10
Codes = NDArray[np.intp]
# The position of a column of X, a frozen model, or None for a column of
# ``expert_predictions``.
Source: TypeAlias = int | FrozenEstimator | None


def locate_experts(experts: Any, X: Any) -> tuple[list[Source], list[str]]:
    """Return where each entry of ``experts`` gets its answers, and its name."""
    sources: list[Source] = []
    names, columns = [], column_names(X)
    for number, expert in enumerate(experts, start=1):
        name = f"expert {number}"
        if isinstance(expert, FrozenEstimator):
            check_is_fitted(expert)
            sources.append(expert)
        else:
            sources.append(position := _position(expert, X))
            name = columns[position] if columns else name
        names.append(name)
    positions = column_positions(sources)
    if len(set(positions)) < len(positions):
        raise ValueError(f"experts={experts!r} names a column twice.")
    return sources, names


def _position(expert: Any, X: Any) -> int:
    if hasattr(expert, "predict"):
        raise TypeError(
            f"The expert {type(expert).__name__} would lose its fit when this estimator "
            "is cloned, as it is in any search. Pass FrozenEstimator(fitted_model)."
        )
    if isinstance(expert, str):
        names = column_names(X)
        if names is None and expert in list(getattr(X, "columns", ())):
            raise ValueError(
                f"The expert {expert!r} is a column name, but not all column names of X "
                "are strings. Set X.columns = X.columns.astype(str)."
            )
        if names is None:
            raise ValueError(
                f"The expert {expert!r} is a column name, but X has no column names. "
                "Pass a data frame, or the column's index. In a Pipeline, move the "
                "earlier steps into estimator, where they do not touch the answers."
            )
        if expert not in names:
            raise ValueError(
                f"The expert {expert!r} is not a column of X: {names[:20]}."
            )
        return names.index(expert)
    if isinstance(expert, bool) or not isinstance(expert, Integral):
        raise TypeError(
            "Each entry of experts must be a column name, a column index or a "
            f"FrozenEstimator; got {type(expert).__name__}. Pass the answers themselves "
            "to fit, as expert_predictions."
        )
    width = int(as_table(X).shape[1])
    if not -width <= int(expert) < width:
        raise ValueError(f"The expert {expert} is not one of the {width} columns of X.")
    return int(expert) % width


def column_names(table: Any) -> list[str] | None:
    """Return the names of a data frame's columns, if they are all strings."""
    names = list(getattr(table, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def column_positions(sources: list[Source]) -> list[int]:
    """Return the columns of X that hold answers."""
    return [source for source in sources if isinstance(source, int)]


def as_table(X: Any) -> Any:
    """Return X in a form whose columns can be selected."""
    X = from_torch(_masked_as_missing(X), "X")
    if sparse.issparse(X):
        return X.tocsr()
    # NumPy would turn the numbers and the NaN in a list with strings into strings.
    X = X if hasattr(X, "shape") else np.asarray(X, dtype=object)
    if len(X.shape) != 2:
        raise ValueError(
            f"X has shape {X.shape}, so it has no columns for experts. Pass their "
            "answers as expert_predictions."
        )
    return X


def _masked_as_missing(data: Any) -> Any:
    """Return masked entries as NaN, which among answers means that there is none."""
    if not has_mask(data):
        return data
    if isinstance(data, list | tuple):
        return [_masked_as_missing(row) for row in data]
    values = data.data.astype(data.dtype if data.dtype.kind == "f" else object)
    values[data.mask] = np.nan
    return values[()]


def without_columns(X: Any, positions: list[int]) -> Any:
    """Return the features: X less the columns that hold answers."""
    table = as_table(X)
    kept = [i for i in range(table.shape[1]) if i not in positions]
    if not kept:
        raise ValueError("Every column of X is an expert, which leaves no features.")
    return safe_indexing(table, kept, axis=1)


def column_answers(
    table: Any, position: int, classes: NDArray[Any], name: str
) -> Codes:
    """Return the answers in one column."""
    table = as_table(table)
    if isinstance(table, np.ndarray):  # scikit-learn's indexing is slow beside one row.
        return answer_codes(np.asarray(table)[:, position], classes, name)
    column = safe_indexing(table, [position], axis=1)
    return answer_codes(dense(column)[:, 0], classes, name)


def model_answers(expert: Any, X: Any, classes: NDArray[Any], name: str) -> Codes:
    """Return the answers of a fitted model."""
    answers = np.asarray(from_torch(_masked_as_missing(expert.predict(X))))
    if answers.shape not in ((count_rows(X),), (count_rows(X), 1)):
        raise ValueError(
            f"The model {name!r} gave an array of shape {answers.shape} for "
            f"{count_rows(X)} rows. An expert's predict must give one class for each."
        )
    return answer_codes(answers.ravel(), classes, name)


def model_opinions(
    expert: Any, X: Any, classes: NDArray[Any], name: str
) -> tuple[Codes, NDArray[np.float64]]:
    """Return a fitted model's answers and their probabilities, if any, from one call."""
    if not (hasattr(expert, "predict_proba") and hasattr(expert, "classes_")):
        return model_answers(expert, X, classes, name), np.full(count_rows(X), np.nan)
    probabilities = np.asarray(from_torch(expert.predict_proba(X)), dtype=np.float64)
    known = answer_codes(np.asarray(expert.classes_), classes, name)
    if probabilities.shape != (count_rows(X), len(known)):
        raise ValueError(
            f"The model {name!r} gave probabilities of shape {probabilities.shape} for "
            f"{count_rows(X)} rows and its {len(known)} classes."
        )
    top = probabilities.max(axis=1)
    return np.where(np.isnan(top), MISSING, known[probabilities.argmax(axis=1)]), top


def check_expert_confidences(
    confidences: Any, n_rows: int, experts: list[str]
) -> NDArray[np.float64]:
    """Return a new table of how sure each expert was, with NaN where that is not known."""
    if confidences is None:
        return np.full((n_rows, len(experts)), np.nan)
    values = from_torch(_masked_as_missing(confidences), "expert_confidences")
    if sparse.issparse(values):
        raise TypeError(
            "expert_confidences is sparse. Pass an array, with NaN for none."
        )
    values = np.asarray(values)
    if values.dtype == object:
        values = np.where(np.vectorize(is_missing, [bool])(values), np.nan, values)
    table = as_floats("expert_confidences", values)
    table = table[:, None] if table.ndim == 1 else table
    if table.shape != (n_rows, len(experts)):
        raise ValueError(
            f"expert_confidences has shape {values.shape}, but there are {n_rows} rows "
            f"and {len(experts)} experts. Pass one number for each answer, or NaN."
        )
    labelled = confidences if values.ndim == 2 else None
    order = expert_order("expert_confidences", labelled, experts)
    return table.copy() if order is None else table[:, order]


def check_expert_predictions(answers: Any) -> tuple[Any, list[str]]:
    """Return ``expert_predictions`` as a table, and the names of its columns."""
    answers = from_torch(_masked_as_missing(answers))
    if sparse.issparse(answers):
        raise TypeError(
            "expert_predictions is sparse, so a missing answer looks like the class 0. "
            "Pass a dense array with NaN or None for those."
        )
    if not hasattr(answers, "columns"):
        answers = np.asarray(answers, None if hasattr(answers, "shape") else object)
        answers = answers[:, None] if answers.ndim == 1 else answers
    if len(answers.shape) != 2 or not answers.shape[1]:
        raise ValueError(
            f"expert_predictions has shape {answers.shape}. It must have a row for each "
            "case and a column for each expert, and hold classes, not probabilities."
        )
    labels, n_experts = expert_labels(answers), answers.shape[1]
    if labels is None or labels == default_labels(n_experts):
        return answers, numbered(n_experts)
    return answers, labels


def expert_labels(values: Any) -> list[str] | None:
    """Return the labels of a frame's columns or of a series' entries, as strings."""
    labels = getattr(values, "columns", getattr(values, "index", None))
    return None if labels is None or callable(labels) else [str(x) for x in labels]


def default_labels(n_experts: int) -> list[str]:
    """Return the labels that pandas gives where there are none."""
    return [str(position) for position in range(n_experts)]


def expert_order(name: str, values: Any, experts: list[str]) -> list[int] | None:
    """Return where each expert is among labelled values, or None to go by position."""
    labels, default = expert_labels(values), default_labels(len(experts))
    if labels is None or labels == experts:
        return None
    unnamed = experts == numbered(len(experts))
    for known in (experts, default) if unnamed else (experts,):
        if sorted(labels) == sorted(set(known)):
            return [labels.index(expert) for expert in known]
    if labels == default:
        return None
    if unnamed and not set(labels) & set(experts):
        warn(
            f"{name} has the labels {labels[:20]}, but the experts have no names, so it is "
            "read by position. Give fit a frame of answers, or pass an array here."
        )
        return None
    raise ValueError(
        f"{name} has the labels {labels[:20]}, but the experts are {experts}. Use their "
        "names, or pass an array in their order."
    )


def numbered(n_experts: int) -> list[str]:
    """Return the names of experts who have none."""
    return [f"expert {number + 1}" for number in range(n_experts)]


def answer_codes(answers: NDArray[Any], classes: NDArray[Any], name: str) -> Codes:
    """Return each answer's index among the classes; NaN, None and NA are missing."""
    if answers.dtype == object or len(answers) < 100:
        values, inverse = answers.tolist(), np.arange(len(answers))
    else:
        distinct, inverse = np.unique(answers, return_inverse=True)
        values = distinct.tolist()
    code_of = {label: code for code, label in enumerate(classes.tolist())}
    unknown = [
        v for v in dict.fromkeys(values) if v not in code_of and not is_missing(v)
    ]
    if unknown:
        raise ValueError(
            f"{name!r} answers {unknown[:5]}, but the classes are "
            f"{classes.tolist()[:20]}. Give the answers in the labels of y, unscaled, "
            "and mark a missing one with NaN or None."
        )
    codes = np.array([code_of.get(value, MISSING) for value in values], dtype=np.intp)
    return codes[inverse]


def is_missing(value: Any) -> bool:
    """Say whether a value is NaN, None or the NA of pandas."""
    # Whoever holds a pandas NA has imported pandas.
    na = getattr(sys.modules.get("pandas"), "NA", None)
    return value is None or value is na or bool(value != value)


def taken_by(method: Any, **metadata: Any) -> dict[str, Any]:
    """Return the metadata that was given, and refuse any that the method lacks."""
    given = {name: value for name, value in metadata.items() if value is not None}
    if unknown := sorted(given.keys() - signature(method).parameters.keys()):
        raise TypeError(f"{method.__qualname__} takes no {unknown[0]}. Leave it out.")
    return given


def check_some_answer(answers: Codes, names: list[str]) -> None:
    """Refuse a log without any answer, and warn of experts of whom little is known."""
    counts = (answers != MISSING).sum(axis=0)
    silent = counts == 0
    if names and silent.all():
        raise ValueError(
            f"No training row has an answer from {names[:20]}. Log some answers, or use "
            "folds that hold some of them out."
        )
    if silent.any():
        warn(
            f"No training row has an answer from {np.array(names)[silent].tolist()[:20]}, "
            "so they are taken to be as good as the others are on average. Fit again once "
            "they have answered some cases."
        )
    few = ~silent & (counts < min(_FEW_ANSWERS, len(answers) / 2))
    if few.any():
        warn(
            f"The experts {np.array(names)[few].tolist()[:20]} have fewer than "
            f"{_FEW_ANSWERS} answers among {len(answers)} training rows, so their "
            "accuracy is mostly a guess. Log more answers, or leave those experts out."
        )
