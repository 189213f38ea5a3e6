"""Estimators and scorers through pickle, joblib and skops."""

import io
import pickle

import joblib
import pytest
from numpy.testing import assert_array_equal

from sklearn_metro import (
    MacroAtKClassifier,
    METROClassifier,
    SequentialDeferral,
    TwoStageDeferral,
    _saving,
    metrics,
)
from tests.cases import every_case, fitted, outputs, problem, with_experts


def through_pickle(thing):
    return pickle.loads(pickle.dumps(thing))


def through_joblib(thing):
    joblib.dump(thing, file := io.BytesIO())
    return joblib.load(io.BytesIO(file.getvalue()))


def skops_io():
    return pytest.importorskip("skops.io", reason="needs skops")


def through_skops(thing):
    saved = skops_io().dumps(thing)
    types = skops_io().get_untrusted_types(data=saved)
    assert all(name.startswith(("sklearn_metro.", "tests.")) for name in types), types
    return skops_io().loads(saved, trusted=types)


@every_case
def test_a_saved_estimator_gives_the_same_output(Estimator, params):
    estimator, X = fitted(Estimator, params)
    for copy in (through_pickle, through_joblib, through_skops):
        assert_array_equal(outputs(copy(estimator), X), outputs(estimator, X))


@pytest.mark.parametrize(
    ("Estimator", "scorer"),
    [
        (METROClassifier, metrics.fbeta_scorer(beta=2)),
        (METROClassifier, metrics.jaccard_scorer()),
        (METROClassifier, metrics.metric_scorer(metrics.BalancedAccuracy())),
        (MacroAtKClassifier, metrics.at_k_scorer("recall", k=1)),
        (with_experts(TwoStageDeferral), metrics.deferral_scorer()),
        (with_experts(SequentialDeferral), metrics.deferral_scorer()),
    ],
)
def test_a_saved_scorer_gives_the_same_score(Estimator, scorer):
    X, y = problem(Estimator)
    estimator = Estimator().fit(X, y)
    for copy in (through_pickle, through_joblib):
        assert copy(scorer)(estimator, X, y) == scorer(estimator, X, y)


def test_skops_refuses_a_newer_format_too(monkeypatch):
    estimator, _ = fitted(METROClassifier, {})
    with monkeypatch.context() as patch:
        patch.setattr(_saving, "FORMAT", _saving.FORMAT + 1)
        saved = skops_io().dumps(estimator)
    with pytest.raises(ValueError, match="Upgrade sklearn_metro"):
        skops_io().loads(saved, trusted=skops_io().get_untrusted_types(data=saved))
