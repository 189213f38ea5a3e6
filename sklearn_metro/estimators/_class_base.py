"""What a classifier offers once it holds a fitted blend that scores the classes."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin

from .._caller import isolated
from .._inputs.labels import check_known_labels, check_labels, distinct_labels
from .._inputs.weights import check_length, check_sample_weight
from ..models import LinearModel
from ..models._base import Blend
from ..models._blends import blend_scores, check_fitted_features
from ..models._objectives import Outputs
from ._base import ModelEstimator


class BlendClassifier(ClassifierMixin, ModelEstimator):
    """A classifier whose ``fit`` sets ``classes_`` and stores an exported blend.

    The blend has one output for each class. For two classes it may have just one,
    which is positive for ``classes_[1]``.
    """

    __metadata_request__fit: ClassVar = {"sample_weight": True, "groups": False}
    __metadata_request__score: ClassVar = {"sample_weight": True}

    classes_: NDArray[Any]
    _weights_: NDArray[np.float64]
    _offset_: Any

    def _store_blend(self, blend: Blend) -> None:
        """Keep an exported blend to predict with."""
        self._members, self._weights_, offset = blend
        self._offset_ = offset if len(offset) > 1 else float(offset[0])

    def _blend(self) -> Blend:
        self._check_fitted()
        offset = np.atleast_1d(self._offset_)
        return Blend(self._members, self._weights_, offset)

    def _scores(self, X: Any, blend: Blend | None = None) -> NDArray[np.float64]:
        """Check X, and return the scores of the stored blend or of another, in columns."""
        blend = blend or self._blend()
        X = check_fitted_features(blend, self, X)
        outputs: Outputs = "classes" if len(blend.offset) > 1 else "binary"
        return blend_scores(blend, X, outputs, self._prediction_device())

    @isolated
    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Score rows. Scores are not probabilities.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes one score, above zero for ``classes_[1]``. Otherwise one
            for each class, of which the highest is predicted.
        """
        scores = _lead_if_two(self._scores(X).T).T
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @isolated
    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the class of each row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``.
        """
        return self._decide(self.decision_function(X))

    def _decide(self, scores: NDArray[np.float64]) -> NDArray[Any]:
        codes = (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(1)
        return np.asarray(self.classes_[codes])

    @isolated
    def score(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the accuracy on the given rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their true labels. A class that training did not see counts as an error.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights of the rows.

        Returns
        -------
        float
            The weighted share of rows that :meth:`predict` gets right.
        """
        predicted = self.predict(X)
        labels, weight = self._check_truth(y, sample_weight, len(predicted))
        return float(np.average(labels == predicted, weights=weight))

    def _check_truth(
        self, y: ArrayLike, sample_weight: ArrayLike | None, n_rows: int
    ) -> tuple[NDArray[Any], NDArray[np.float64]]:
        """Return checked labels and weights to score on.

        A rare class may be absent from a training fold, so only labels that have
        nothing in common with the classes are refused.
        """
        labels = check_labels(y)
        check_length("y", len(labels), n_rows)
        if set(distinct_labels(labels)).isdisjoint(self.classes_.tolist()):
            check_known_labels(labels, self.classes_)
        return labels, check_sample_weight(sample_weight, n_rows)

    @property
    def coef_(self) -> NDArray[np.float64]:
        """The coefficients of a linear model."""
        return _lead_if_two(self._linear_model().coef_)

    @property
    def intercept_(self) -> NDArray[np.float64]:
        """The intercept of a linear model."""
        return _lead_if_two(self._linear_model().intercept_)

    def _linear_model(self) -> LinearModel:
        model = self._blend().members[0]
        if not isinstance(model, LinearModel):
            raise AttributeError("coef_ and intercept_ exist only for a LinearModel.")
        return model


def _lead_if_two(by_class: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the second of two classes' entries less the first, and others as they are."""
    return np.diff(by_class, axis=0) if len(by_class) == 2 else by_class
