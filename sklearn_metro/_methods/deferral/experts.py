"""The experts of a deferral system: hide their answers, collect them, and ask for more."""

from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils import indexable

from ..._compat import safe_indexing
from ..._inputs.experts import (
    MISSING,
    Codes,
    Source,
    as_table,
    check_expert_predictions,
    check_some_answer,
    column_answers,
    column_names,
    column_positions,
    expert_order,
    locate_experts,
    model_answers,
    model_opinions,
    numbered,
    without_columns,
)
from ..._inputs.features import check_raw_features, from_torch
from ..._inputs.folds import Rows
from ..._inputs.weights import check_length
from ...decoding._routing import Actions, Gains, best_actions
from ...models._base import Model


class Opinions(NamedTuple):
    """For each row and expert, the answer and how sure it was; asking a model fills them.

    ``confidences`` is None if they are of no use.
    """

    answers: Codes
    confidences: Any
    #: Where a model has yet to be asked.
    pending: NDArray[np.bool_]


class Experts(NamedTuple):
    """Where each expert's answers come from, and the experts' names."""

    sources: list[Source]
    names: list[str]

    @classmethod
    def of(cls, experts: Any, X: Any, expert_predictions: Any) -> Self:
        """Return the experts that one call to ``fit`` was given."""
        if expert_predictions is None:
            return cls(*locate_experts([] if experts is None else list(experts), X))
        if experts is not None and len(experts):
            raise ValueError(
                "Both experts and expert_predictions were given. Use one: answers that "
                "go with model experts can be columns of X."
            )
        _, names = check_expert_predictions(expert_predictions)
        return cls([None] * len(names), names)

    @property
    def columns(self) -> list[int]:
        """The columns of X that hold answers."""
        return column_positions(self.sources)

    def features(
        self,
        owner: BaseEstimator,
        model: Model,
        X: Any,
        *,
        reset: bool,
        lenient: bool = False,
    ) -> tuple[Any, Any]:
        """Return X without the answers: as the model reads it, and as it was given.

        If ``lenient``, X may come without those columns in the first place.
        """
        if not self.columns:
            checked = model._check_features(owner, X, reset=reset)
            return checked, indexable(from_torch(X))[0] if self.models else None
        raw = as_table(X)
        if not (lenient and self._is_features_only(owner, raw)):
            check_raw_features(owner, raw, reset=reset)
            raw = without_columns(raw, self.columns)
        # The names and their number belong to all of X, so a stand-in takes these.
        return model._check_features(copy(model), raw, reset=True), raw

    def _is_features_only(self, owner: BaseEstimator, X: Any) -> bool:
        if hasattr(owner, "feature_names_in_"):
            names = np.delete(owner.feature_names_in_, self.columns)
            return bool(column_names(X) == names.tolist())
        return bool(X.shape[1] == owner.n_features_in_ - len(self.columns))

    def recorded(
        self, X: Any, expert_predictions: Any, n_rows: int, classes: NDArray[Any]
    ) -> Opinions:
        """Return the answers that came with the rows; a model's are left pending."""
        positions = self.sources
        if any(source is None for source in self.sources):
            X = self._check_passed(expert_predictions)
            check_length("expert_predictions", X.shape[0], n_rows)
            positions = list(range(len(self.names)))
        elif expert_predictions is not None:
            raise ValueError(
                "expert_predictions was given, but this estimator was fitted without it. "
                "Pass it to fit too, or leave it out here."
            )
        answers = np.full((n_rows, len(self.names)), MISSING, dtype=np.intp)
        for j, position in enumerate(positions):
            if isinstance(position, int):
                answers[:, j] = column_answers(X, position, classes, self.names[j])
        pending = np.zeros(answers.shape, dtype=bool)
        pending[:, self.models] = True
        return Opinions(answers, None, pending)

    def so_far(
        self,
        owner: BaseEstimator,
        X: Any,
        expert_predictions: Any,
        n_rows: int,
        *,
        may_be_none: bool,
    ) -> Opinions:
        """Do as :meth:`recorded`, but let passed answers replace columns and models."""
        panel = self
        if expert_predictions is not None and self.names:
            panel = self._replace(sources=[None] * len(self.names))
        elif (
            may_be_none
            and expert_predictions is None
            and not self._has_columns(owner, X)
        ):
            answers = np.full((n_rows, len(self.names)), MISSING)
            return Opinions(answers, None, np.zeros(answers.shape, dtype=bool))
        return panel.recorded(X, expert_predictions, n_rows, owner.classes_)

    def _has_columns(self, owner: BaseEstimator, X: Any) -> bool:
        return bool(self.columns) and not self._is_features_only(owner, as_table(X))

    def _check_passed(self, expert_predictions: Any) -> Any:
        if expert_predictions is None:
            raise ValueError(
                "This estimator was fitted with expert_predictions, but none arrived. In "
                "a search, a cross-validation or Pipeline.score, either turn routing on "
                "with sklearn.set_config(enable_metadata_routing=True) and score with "
                "deferral_scorer or scoring=None, or put the answers in columns of X and "
                "name those in experts=[...]. route(X) needs no answers."
            )
        table, names = check_expert_predictions(expert_predictions)
        unnamed = numbered(len(self.names))
        named = unnamed not in (names, self.names)
        if (
            len(names) != len(self.names)
            or (named and names != self.names)
            or expert_order("expert_predictions", table, self.names)
            not in (None, list(range(len(names))))
        ):
            raise ValueError(
                f"expert_predictions has the columns {names}, but fit saw {self.names}. "
                "Pass the same experts in the same order, with NaN for missing answers. "
                "A single row has the form [[...]]."
            )
        return table

    def complete(
        self, recorded: Opinions, features: Any, rows: Rows, classes: NDArray[Any]
    ) -> Codes:
        """Ask the models about the rows that a system learns from; return all answers."""
        for j in self.models:
            self._ask(j, recorded, features, rows, classes)
        answers = recorded.answers[rows]
        check_some_answer(answers, self.names)
        return answers

    def _ask(
        self,
        j: int,
        opinions: Opinions,
        features: Any,
        rows: Rows,
        classes: NDArray[Any],
    ) -> None:
        question = (
            self.sources[j],
            safe_indexing(features, rows),
            classes,
            self.names[j],
        )
        answers, confidences, pending = opinions
        if confidences is None:
            answers[rows, j] = model_answers(*question)
        else:
            answers[rows, j], confidences[rows, j] = model_opinions(*question)
        pending[rows, j] = False

    @property
    def models(self) -> list[int]:
        """The positions of the experts who are models."""
        return [j for j, s in enumerate(self.sources) if isinstance(s, FrozenEstimator)]

    def consult(
        self, gains: Gains, opinions: Opinions, features: Any, classes: NDArray[Any]
    ) -> Actions:
        """Return each row's best action that gives an answer.

        A model is asked only about the rows that reach it. If it declines one, that row
        goes to its next-best action.
        """
        gains, (answers, _, pending) = gains.copy(), opinions
        while True:
            gains[:, : len(self.names)][(answers == MISSING) & ~pending] = -np.inf
            actions = best_actions(gains)
            due = pending & (actions[:, None] == np.arange(1, len(self.names) + 1))
            if not due.any():
                return actions
            for j in np.flatnonzero(due.any(axis=0)).tolist():
                self._ask(j, opinions, features, np.flatnonzero(due[:, j]), classes)
