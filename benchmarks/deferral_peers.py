"""The usual ways to defer, each tuned on the held-out folds of the training rows.

A decision is a pair: the model's answers, and a preference for each action (the model
first). The most preferred action that has an answer is taken.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_metro._fitting.cross_fit import CrossFitter
from sklearn_metro._fitting.out_of_fold import export
from sklearn_metro._fitting.path import tune_penalty
from sklearn_metro._inputs.folds import Fold
from sklearn_metro.losses import one_vs_all_deferral_loss, softmax_deferral_loss
from sklearn_metro.models import LinearModel
from sklearn_metro.models._objectives import RowObjective, Task

# An expert with fewer right or wrong answers gets a constant accuracy.
FEW_ANSWERS = 10


class Part(NamedTuple):
    """Rows, their classes, and the experts' answers with NaN for none."""

    X: Any
    y: Any
    answers: Any


def deferral_loss(own: Any, preference: Any, part: Part, fee: float) -> float:
    """Return the mean cost of a decision."""
    answers = np.column_stack([own, part.answers])
    actions = np.where(np.isnan(answers), -np.inf, preference).argmax(axis=1)
    wrong = answers[np.arange(len(answers)), actions] != part.y
    return float(wrong.mean() + fee * (actions > 0).mean())


def searched_logistic(part: Part, cv: Any) -> LogisticRegression:
    """Return logistic regression with the C of least held-out log loss."""
    search = _logistic_search(cv, np.logspace(-2, 2, 5)).fit(part.X, part.y)
    return LogisticRegression(C=search.C_, max_iter=1000)


def _logistic_search(cv: Any, Cs: Any, **params: Any) -> LogisticRegressionCV:
    return LogisticRegressionCV(
        Cs=Cs,
        cv=cv,
        l1_ratios=(0,),
        scoring="neg_log_loss",
        use_legacy_attributes=False,
        **params,
    )


def _with_best_offset(held_out: Any, new: Any, train: Part, fee: float) -> Any:
    """Shift the model's preference by the amount that is best on held-out rows."""
    own, preference = held_out
    leads = preference[:, 1:].max(axis=1) - preference[:, 0]
    offsets = [1e9, *np.quantile(leads, np.linspace(1, 0, 201)), -1e9]
    first = np.arange(preference.shape[1]) == 0
    best = min(
        offsets, key=lambda t: deferral_loss(own, preference + t * first, train, fee)
    )
    return new[0], new[1] + best * first


def _confidence(probabilities: Any) -> Any:
    second, top = np.sort(probabilities, axis=1)[:, -2:].T
    log_odds = logit(top.clip(1e-6, 1 - 1e-6))
    return np.column_stack([top, top - second, log_odds, probabilities])


class Peers:
    """Fits what the peers share across fees."""

    def __init__(self, train: Part, test: Part, cv: Any) -> None:
        self.train, self.test, self.cv = train, test, cv
        self.model = searched_logistic(train, cv)
        held_out = cross_val_predict(
            self.model, train.X, train.y, cv=cv, method="predict_proba"
        )
        self.probabilities = (
            held_out,
            self.model.fit(train.X, train.y).predict_proba(test.X),
        )
        seen, right = ~np.isnan(train.answers), train.answers == train.y[:, None]
        self.accuracy = (right.sum(0) + 5 * right[seen].mean()) / (seen.sum(0) + 5)
        self.chances = np.column_stack(
            [self._chance_right(held_out.argmax(axis=1), 0.5)]
            + [
                self._chance_right(*pair)
                for pair in zip(train.answers.T, self.accuracy, strict=True)
            ]
        )
        self.correct = np.where(seen, right, self.accuracy)

    @cached_property
    def _single_stage_fits(self) -> dict[str, Any]:
        return {
            "softmax": self._single_stage(softmax_deferral_loss, _softmax_chances),
            "one-vs-all": self._single_stage(
                one_vs_all_deferral_loss, lambda s, _: expit(s)
            ),
        }

    def _chance_right(self, answers: Any, otherwise: float) -> Any:
        """Model whether one answerer is right, from the held-out probabilities."""
        held_out, new = map(_confidence, self.probabilities)
        seen = ~np.isnan(answers)
        right = (answers == self.train.y)[seen]
        if np.bincount(right, minlength=2).min() < FEW_ANSWERS:
            return np.full(len(new), otherwise)
        search = _logistic_search(5, np.logspace(-3, 2, 6), solver="newton-cholesky")
        model = make_pipeline(StandardScaler(), search).fit(held_out[seen], right)
        return model.predict_proba(new)[:, 1]

    def _single_stage(self, loss: Callable[..., Any], link: Any) -> list[Any]:
        """Fit a linear model of classes and experts; decide on held-out and test rows."""
        (X, y, _), test, cv, correct = self.train, self.test, self.cv, self.correct
        n_classes, folds = int(y.max()) + 1, [Fold(*fold) for fold in cv.split(X, y)]
        fitter = CrossFitter(
            LinearModel(), Task(X, np.ones(len(y))), folds, 0, refit=True
        )
        objective = RowObjective(
            lambda scores, targets: loss(
                scores, targets[:, 0], targets[:, 1:], reduction="none"
            ),
            np.column_stack([y, correct]),
            n_classes + correct.shape[1],
        )
        fit = tune_penalty(fitter, objective)
        (model,) = export(fit).members
        held_out = fit.scores()[torch.as_tensor(fitter.held_out_rows).argsort()].numpy()
        decisions = []
        for scores in (held_out, model.decision_function(test.X)):
            classes, experts = np.hsplit(link(scores, n_classes), [n_classes])
            preference = np.column_stack([classes.max(axis=1), experts])
            decisions.append((classes.argmax(axis=1), preference))
        return decisions

    def losses(self, fee: float, single_stage: bool = False) -> dict[str, float]:
        """Return the loss on the test rows of each peer that asks once."""
        held_out, new = (
            (
                p.argmax(axis=1),
                np.column_stack([p.max(axis=1), np.tile(self.accuracy, (len(p), 1))]),
            )
            for p in self.probabilities
        )
        own, first = new[0], np.arange(1 + len(self.accuracy)) == 0
        tuned = partial(_with_best_offset, train=self.train, fee=fee)
        # One threshold, whichever expert is on duty.
        flat = [(a, np.where(first, p, p / 1e6)) for a, p in (held_out, new)]
        fits = self._single_stage_fits if single_stage else {}
        decisions = {
            "never": (own, new[1] + 2 * first),
            "always": (own, new[1] - 2 * first),
            "threshold": tuned(*flat),
            "compare": (own, self.chances + fee * first),
            **{name: tuned(*pair) for name, pair in fits.items()},
        }
        return {
            name: deferral_loss(*decision, self.test, fee)
            for name, decision in decisions.items()
        }

    def majority_loss(self, fee: float) -> float:
        """Return the test loss of asking three experts below a tuned confidence."""
        (doubt, kept, passed), (new_doubt, new_kept, new_passed) = (
            (1 - p.max(axis=1), p.argmax(axis=1) != part.y, self._voted(p, part, fee))
            for p, part in zip(self.probabilities, (self.train, self.test), strict=True)
        )
        cuts = [1, *np.quantile(doubt, np.linspace(1, 0, 201)), -1]
        cut = min(cuts, key=lambda t: np.where(doubt > t, passed, kept).mean())
        return float(np.where(new_doubt > cut, new_passed, new_kept).mean())

    def _voted(self, probabilities: Any, part: Part, fee: float) -> Any:
        """Return each row's cost; the third is not asked if two agree."""
        votes = best_answers(part.answers, self.accuracy, 3).astype(float)
        votes[votes[:, 0] == votes[:, 1], 2] = np.nan
        tally = (votes[..., None] == np.arange(probabilities.shape[1])).sum(axis=1)
        wrong = (tally + probabilities / 2).argmax(axis=1) != part.y
        return wrong + fee * (~np.isnan(votes)).sum(axis=1)


def best_answers(answers: Any, accuracy: Any, n: int) -> Any:
    """Return each row's answers from the most accurate experts who gave one."""
    rank = np.argsort(
        np.where(np.isnan(answers), np.inf, -accuracy), axis=1, kind="stable"
    )
    return np.take_along_axis(answers, rank[:, :n], axis=1)


def _softmax_chances(scores: Any, n_classes: int) -> Any:
    """Return the softmax as a share of the classes' part, which estimates accuracies."""
    shares = softmax(scores, axis=1)
    return shares / shares[:, :n_classes].sum(axis=1, keepdims=True)
