"""Read a fitted classifier that departs from scikit-learn's conventions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator

from ..._inputs.features import dense
from ..._inputs.nested import is_frozen


class ProbabilityAdapter(ClassifierMixin, BaseEstimator):
    """A fitted classifier whose ``predict_proba`` gives probabilities of sorted classes.

    If the classifier's own is ``raw``, it gives logits, as a booster's does under an
    objective of the user's. Saved models name this class, so it must not move.
    """

    def __init__(self, estimator: Any, *, raw: bool, multilabel: bool) -> None:
        self.estimator, self.raw, self.multilabel = estimator, raw, multilabel

    @property
    def classes_(self) -> NDArray[Any]:
        """The sorted classes."""
        return np.sort(self.estimator.classes_)

    @property
    def feature_importances_(self) -> Any:
        """Those of the classifier."""
        return self.estimator.feature_importances_

    def fit(self, X: Any, y: Any) -> "ProbabilityAdapter":
        """Do nothing, since the classifier is fitted."""
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the probability of each class, or of each label."""
        inner = self.estimator
        is_raw = self.raw or not hasattr(inner, "predict_proba")
        has_scores = is_raw and hasattr(inner, "decision_function")
        method = inner.decision_function if has_scores else inner.predict_proba
        values = np.asarray(method(X), np.float64)
        if self.multilabel:
            return np.asarray(expit(values))
        if values.ndim == 1 or (is_raw and values.shape[1] == 2):
            second = expit(values.reshape(len(values), -1)[:, -1])
            values = np.column_stack([1 - second, second])
        elif is_raw:
            values = softmax(values, axis=1)
        return values[:, np.argsort(self.estimator.classes_)]

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the most probable class, or labels."""
        p = self.predict_proba(X)
        return np.asarray(
            p > 0.5 if self.multilabel else self.classes_[p.argmax(axis=1)]
        )


def gives_raw_scores(classifier: Any, X: Any) -> bool:
    """Say whether ``predict_proba`` gives these rows other things than probabilities."""
    if not hasattr(classifier, "predict_proba"):
        return False
    values = classifier.predict_proba(X)
    if isinstance(values, list):
        return False
    values = dense(values)
    return bool(values.ndim == 1 or values.min() < -1e-6 or values.max() > 1 + 1e-6)


def adapted(classifier: Any, *, raw: bool, multilabel: bool) -> Any:
    """Return a fitted classifier as it is, unless its scores would then be misread."""
    classes = np.asarray(() if multilabel else getattr(classifier, "classes_", ()))
    if not (raw or (classes[1:] < classes[:-1]).any()):
        return classifier
    adapter = ProbabilityAdapter(classifier, raw=raw, multilabel=multilabel)
    return FrozenEstimator(adapter) if is_frozen(classifier) else adapter
