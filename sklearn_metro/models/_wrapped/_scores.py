"""Read scores from fitted scikit-learn classifiers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from ..._inputs.features import dense
from ..._inputs.nested import is_frozen, unwrap
from ..._inputs.weights import count_rows
from .._objectives import Outputs

_LEAST_PROBABILITY = 1e-6
# Forests and neighbours give exactly 0 where a few dozen votes agree. Taken at its word,
# that would swamp every other score when log-odds are averaged or recalibrated.
_NO_VOTES = 0.005


def classifier_scores(
    fitted: Any, X: Any, outputs: Outputs, n_outputs: int
) -> NDArray[np.float64]:
    """Return scores of shape (n_samples, n_outputs).

    For labels they are log-odds, and for classes log-probabilities, wherever the
    classifier has probabilities. ``fitted`` may also be a list with a binary classifier
    or a constant for each output, or the word that says that X holds the scores.
    """
    if isinstance(fitted, str):
        return given_scores(fitted, X, outputs, n_outputs)
    if isinstance(fitted, list):
        scores = np.column_stack([_label_score(part, X) for part in fitted])
    elif outputs == "binary":
        scores = _binary_score(fitted, X)[:, None]
    elif outputs == "labels":
        scores = _label_scores(fitted, X, n_outputs)
    else:
        scores = _class_scores(fitted, X, n_outputs)
    if scores.shape[1:] != (n_outputs,):
        raise ValueError(
            f"{type(fitted).__name__} gave scores of shape {scores.shape}, but there are "
            f"{n_outputs} {outputs} to score."
        )
    return scores.astype(np.float64)


def check_width(kind: str, X: Any, outputs: Outputs, n_outputs: int) -> None:
    """Refuse precomputed scores that have the wrong number of columns."""
    if X.shape[1] != n_outputs and not (outputs == "binary" and X.shape[1] == 2):
        needed = f"one column for each of the {n_outputs} {outputs}"
        raise ValueError(
            f"With estimator={kind!r}, X needs "
            f"{'one column or two' if outputs == 'binary' else needed}, but it has "
            f"{X.shape[1]}."
        )


def given_scores(
    kind: str, X: Any, outputs: Outputs, n_outputs: int
) -> NDArray[np.float64]:
    """Return the scores that a checked X holds, with probabilities on a log scale."""
    check_width(kind, X, outputs, n_outputs)
    scores = dense(X).astype(np.float64)
    if kind == "precomputed" and outputs == "classes":
        scores = np.log(scores.clip(_LEAST_PROBABILITY, 1))
    elif kind == "precomputed":  # So fine a limit keeps the order of the surest rows.
        scores = logit(scores.clip(1e-15, 1 - 1e-15)) / (scores.shape[1] / n_outputs)
    return scores if scores.shape[1] == n_outputs else np.diff(scores, axis=1)


def _binary_score(classifier: Any, X: Any) -> NDArray[Any]:
    if hasattr(classifier, "decision_function"):
        scores = np.asarray(classifier.decision_function(X))
    else:
        scores = np.asarray(classifier.predict_proba(X))
    if scores.ndim == 2 and scores.shape[1] == 2:
        return np.asarray(scores[:, 1] - scores[:, 0])
    return scores.reshape(len(scores))


def _log_odds(probabilities: Any, classifier: Any) -> NDArray[Any]:
    if not is_frozen(classifier):
        probabilities = probabilities + _NO_VOTES * (
            1.0 * (probabilities == 0) - (probabilities == 1)
        )
    clipped = np.clip(probabilities, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    return np.asarray(logit(clipped))


def _label_score(part: Any, X: Any) -> NDArray[Any]:
    if isinstance(part, float):
        return np.full(count_rows(X), part)
    if hasattr(part, "predict_proba"):
        return _log_odds(np.asarray(part.predict_proba(X))[:, 1], part)
    return _binary_score(part, X)


def _label_scores(classifier: Any, X: Any, n_labels: int) -> NDArray[Any]:
    """Read a multi-label classifier, or a multi-class one whose classes are the labels."""
    if not hasattr(classifier, "predict_proba"):
        scores = np.asarray(classifier.decision_function(X))
        is_whole = scores.shape[1:] == (n_labels,) or is_frozen(classifier)
        return scores if is_whole else _class_scores(classifier, X, n_labels)
    probabilities = classifier.predict_proba(X)
    if isinstance(probabilities, list):  # One array for each label, by class seen.
        pairs = zip(probabilities, classifier.classes_, strict=True)
        probabilities = np.column_stack(
            [p[:, np.asarray(seen) == 1].sum(axis=1) for p, seen in pairs]
        )
    if probabilities.shape[1] < n_labels and not is_frozen(classifier):
        probabilities = probabilities @ np.eye(n_labels)[classifier.classes_]
    return _log_odds(dense(probabilities).astype(np.float64), classifier)


def _class_scores(classifier: Any, X: Any, n_classes: int) -> NDArray[Any]:
    if hasattr(classifier, "predict_proba"):
        seen = np.log(np.clip(classifier.predict_proba(X), _LEAST_PROBABILITY, 1))
    else:
        seen = np.asarray(classifier.decision_function(X))
        layout = getattr(unwrap(classifier)[1], "decision_function_shape", None)
        if layout == "ovo" and seen.ndim == 2:
            raise ValueError(
                "decision_function_shape='ovo' scores pairs of classes, but a score for "
                "each class is needed. Leave it at 'ovr'."
            )
        seen = np.column_stack([-seen, seen]) / 2 if seen.ndim == 1 else seen
    if is_frozen(classifier):  # Its classes are the task's, which are sorted.
        return np.asarray(seen[:, np.argsort(classifier.classes_)])
    # A class that the fold lacked comes last.
    floor = np.minimum(seen.min(axis=1, keepdims=True) - 1, np.log(_LEAST_PROBABILITY))
    scores = np.repeat(floor, n_classes, axis=1)
    scores[:, classifier.classes_] = seen
    return scores
