"""What a fitted deferral system offers: routes, assignments, answers and a score."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from .._inputs.actions import (
    check_available,
    check_capacity,
)
from .._inputs.experts import Codes, answer_codes
from .._inputs.labels import check_known_labels
from .._inputs.weights import check_length, count_rows
from ..decoding._routing import (
    Actions,
    Gains,
    best_actions,
)
from ..metrics._deferral import Outcome, measure_outcome
from ..models._base import Model
from ..models._resolve import resolve_model
from ._base import ModelEstimator
from ._deferral_system import System


class DeferringClassifier(ClassifierMixin, ModelEstimator):
    """A classifier whose ``fit`` stores a :class:`System` and the labels to answer with."""

    __metadata_request__predict: ClassVar = {"expert_predictions": True}
    __metadata_request__score: ClassVar = {
        "sample_weight": True,
        "expert_predictions": True,
    }

    classes_: NDArray[Any]
    _labels_: NDArray[Any]
    _system_: dict[str, Any]

    def _fitted(self) -> tuple[System, Model]:
        """Return the system, and a model that checks X as the fitted first stage does."""
        check_is_fitted(self, "estimators_")
        return System.from_state(self._system_), resolve_model(self.estimators_[0])

    def route(self, X: Any, *, available: ArrayLike | None = None) -> Actions:
        """Say whom to ask about each row. No expert is asked and no answer is read.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows. The experts' columns may hold anything, or all be left out.
        available : array-like of bool, default=None
            Which experts can be asked: of shape (n_experts,) or (n_samples, n_experts).
            A series or a frame is matched to the experts by name. None means all.

        Returns
        -------
        ndarray of shape (n_samples,)
            Positions in ``actions_``: 0 for the model, ``j`` for expert ``j``, and
            ``n_experts + 1`` to abstain.
        """
        return best_actions(self._open_gains(X, available) - self._fitted()[0].price)

    def assign(
        self, X: Any, capacity: ArrayLike, *, available: ArrayLike | None = None
    ) -> Actions:
        """Share a batch out among experts who can each take only so many rows.

        The assignment has the highest expected gain, exactly. A row is passed on only if
        that pays, and where it goes depends on the rest of the batch. With a ``budget``,
        the rows passed on number at most that share of the batch, or as many as
        :meth:`route` passes on if that is more. Rows that tie are split to fill it.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, as in :meth:`route`.
        capacity : int or array-like of shape (n_experts,)
            The most rows for each expert; ``numpy.inf`` for no limit. A series is
            matched to the experts by name.
        available : array-like of bool, default=None
            As in :meth:`route`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Positions in ``actions_``.
        """
        gains = self._open_gains(X, available)
        system, _ = self._fitted()
        return system.assign(gains, check_capacity(capacity, system.panel.names))

    def _open_gains(self, X: Any, available: ArrayLike | None) -> Gains:
        system, model = self._fitted()
        checked, _ = system.panel.features(self, model, X, reset=False, lenient=True)
        _, gains = system.gains(checked, self._prediction_device())
        is_open = check_available(available, len(gains), system.panel.names)
        return np.where(system.prices.with_abstention(is_open, True), gains, -np.inf)

    def predict(
        self, X: Any, *, expert_predictions: ArrayLike | None = None
    ) -> NDArray[Any]:
        """Return the answer of whoever each row is routed to.

        Where that expert has no answer, the next-best action that has one is taken.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, with any columns that ``experts`` names.
        expert_predictions : array-like of shape (n_samples, n_experts), default=None
            The experts' answers; required if :meth:`fit` had them.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``, or the mark of an abstention.
        """
        _, answers = self._answer(X, expert_predictions)
        # A missing answer is -1, and the mark of an abstention comes last.
        return self._labels_[answers]

    def _answer(
        self, X: Any, expert_predictions: Any, price: float | None = None
    ) -> tuple[Actions, Codes]:
        """Return the actions and answers, at the fitted price of deferring or another."""
        system, model = self._fitted()
        system = system if price is None else system._replace(price=price)
        checked, raw = system.panel.features(self, model, X, reset=False)
        recorded = system.panel.recorded(
            X, expert_predictions, count_rows(checked), self.classes_
        )
        return system.answer(checked, raw, recorded, self._prediction_device())

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        expert_predictions: ArrayLike | None = None,
    ) -> float:
        """Return one minus the deferral loss: the mean cost of errors and fees.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, with any columns that ``experts`` names.
        y : array-like of shape (n_samples,)
            Their true classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights of the rows.
        expert_predictions : array-like of shape (n_samples, n_experts), default=None
            The experts' answers; required if :meth:`fit` had them.

        Returns
        -------
        float
            Higher is better. Without fees and other costs, it is the accuracy.
        """
        outcome = self._outcome(X, y, expert_predictions)
        return measure_outcome(outcome, "score", sample_weight)

    def _outcome(
        self, X: Any, y: ArrayLike, expert_predictions: Any, price: float | None = None
    ) -> Outcome:
        actions, answers = self._answer(X, expert_predictions, price)
        truth = answer_codes(check_known_labels(y, self.classes_), self.classes_, "y")
        check_length("y", len(truth), len(actions))
        return self._fitted()[0].outcome(actions, answers, truth)
