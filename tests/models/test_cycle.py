"""Networks that are trained together, in one cycle."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse

from sklearn_metro import (
    METROClassifier,
    MMOClassifier,
    PreferenceRanker,
    SurrogateClassifier,
)
from sklearn_metro._fitting.cross_fit import CrossFitter
from sklearn_metro._inputs.folds import dealt_folds
from sklearn_metro.models import MLPModel
from sklearn_metro.models._objectives import MarginObjective, Task
from tests.data import imbalanced, multilabel, rings


def cross_fit(model, X, Y):
    rows = np.arange(len(Y))
    task = Task(X, np.ones(len(Y)), labels=sparse.csc_array(Y > 0))
    fitter = CrossFitter(model, task, dealt_folds(rows, rows % 7 % 3), 0)
    return fitter.fit([MarginObjective.plain(np.arange(Y.shape[1]))], [None])[0]


@pytest.mark.parametrize(
    ("container", "n_frequencies"),
    [(np.asarray, 0), (np.asarray, 3), (sparse.csr_array, 0)],
)
def test_each_exported_network_gives_its_held_out_scores(container, n_frequencies):
    X, Y = multilabel()
    X = container(10 * X + [100, 0, 0, 0, 0])
    fit = cross_fit(MLPModel((8, 6), cycle_epochs=2, n_frequencies=n_frequencies), X, Y)
    members = fit.fold_mean().members
    for model, fold, state in zip(members, fit.fitter.folds, fit.states, strict=True):
        expected = model.decision_function(X[fold.test])
        assert_allclose(state.held_out, expected, atol=1e-4)
        rows = torch.tensor(sparse.csr_array(X)[fold.test].toarray())
        assert_allclose(model._differentiable(rows)(rows), expected, atol=1e-9)


def test_a_fold_learns_nothing_from_its_held_out_labels():
    X, Y = multilabel()
    model, other = MLPModel(8, cycle_epochs=1), Y.copy()
    fit = cross_fit(model, X, Y)
    other[fit.fitter.folds[0].test] = other[fit.fitter.folds[0].test] == 0
    changed = cross_fit(model, X, other)
    assert_allclose(changed.states[0].held_out, fit.states[0].held_out, atol=1e-5)
    assert not np.allclose(changed.states[1].held_out, fit.states[1].held_out, atol=0.1)


def test_the_outputs_start_at_the_priors():
    X, Y = multilabel()
    fit = cross_fit(MLPModel(cycle_epochs=1, learning_rate=1e-9), 0 * X, Y)
    assert_allclose(fit.scores().sigmoid().mean(0), Y.mean(0), atol=0.02)


def test_cosines_follow_a_wave():
    X = np.random.default_rng(0).uniform(-1, 1, (1200, 2))
    y = np.sin(12 * X[:, 0]) > 0.3
    plain, embedded = (
        SurrogateClassifier(
            MLPModel(32, cycle_epochs=15, n_frequencies=size, learning_rate=0.03),
            cv=0.2,
        )
        .fit(X[:800], y[:800])
        .score(X[800:], y[800:])
        for size in (0, 8)
    )
    assert embedded > max(plain + 0.15, 0.8)


@pytest.mark.parametrize("refit", [False, True])
def test_metro_continues_its_losses_in_cycles(refit):
    classifier = METROClassifier(MLPModel(16, cycle_epochs=10), cv=2, refit=refit).fit(
        *rings()
    )
    assert len(set(classifier.history_["loss"])) > 1
    assert classifier.score(*rings(seed=1)) > 0.9


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("cycle_epochs", [None, 2])
def test_dropout_acts_in_training_only(cycle_epochs):
    X, Y = multilabel()
    without, with_it = (
        MMOClassifier(
            MLPModel(8, max_epochs=2, cycle_epochs=cycle_epochs, dropout=p), cv=2
        ).fit(X, Y)
        for p in (0, 0.5)
    )
    assert not np.allclose(without.decision_function(X), with_it.decision_function(X))
    assert_allclose(with_it.decision_function(X), with_it.decision_function(X))


def pair_up(X):
    return np.stack([X, -X], axis=1)


@pytest.mark.parametrize(
    ("estimator", "container", "cause"),
    [
        (PreferenceRanker(MLPModel(cycle_epochs=5)), pair_up, "need a cycle"),
        (
            METROClassifier(MLPModel(n_frequencies=2, cycle_epochs=None)),
            np.asarray,
            "need a cycle",
        ),
        (METROClassifier(MLPModel(n_frequencies=2)), sparse.csr_array, "dense X"),
        (
            METROClassifier(MLPModel(cycle_epochs=9, learning_rate=1e9)),
            np.asarray,
            "diverged",
        ),
    ],
)
def test_refusals(estimator, container, cause):
    X, y = imbalanced()
    with pytest.raises(ValueError, match=cause):
        estimator.fit(container(X), y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("setting", [{"alpha": 0.01}, {"learning_rate": 0.003}])
def test_settings_for_a_constant_rate_keep_it(setting):
    X = np.random.default_rng(0).normal(size=(100, 4))
    found, expected = (
        MMOClassifier(MLPModel(8, max_epochs=3, **setting, **more), cv=2).fit(X, X > 0)
        for more in ({}, {"cycle_epochs": None})
    )
    assert_allclose(found.decision_function(X), expected.decision_function(X))
