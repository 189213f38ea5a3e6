"""Data that is larger than the working memory, and requests that cannot fit."""

import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from torch.autograd.profiler import profile

from sklearn_metro import (
    ExampleFClassifier,
    MacroAtKClassifier,
    METROClassifier,
    MMOClassifier,
    PreferenceRanker,
    TwoStageDeferral,
)
from sklearn_metro._inputs import folds
from sklearn_metro.datasets import make_long_tail
from sklearn_metro.models import LinearModel, MLPModel, _scaling
from tests.cases import OF_TABLES, every_estimator, fit, outputs, problem, result
from tests.data import imbalanced, multilabel

pytestmark = pytest.mark.slow


def on_disk(path, array):
    np.save(path, array)
    return np.load(path, mmap_mode="r")


def peak_bytes(call):
    """Return the most that NumPy held at once, plus the most that torch did."""
    tracemalloc.start()
    try:
        with profile(profile_memory=True) as record:
            call()
            arrays = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
    finally:
        tracemalloc.stop()
    events = [e for e in record.kineto_results.events() if e.nbytes()]
    changes = [e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]
    return arrays + np.cumsum([0, *changes]).max()


@every_estimator
def test_streaming_gives_the_result_of_holding(Estimator, monkeypatch):
    params = {"estimator": LinearModel(alpha=0.01), "cv": 3}
    expected = result(Estimator, params)
    monkeypatch.setattr("sklearn_metro.models._solver._design._BLOCK_ROWS", 100)
    with config_context(working_memory=0):
        assert_allclose(result(Estimator, params), expected, atol=1e-7)


def test_held_out_rows_may_come_in_any_order(monkeypatch):
    X, y = imbalanced()
    order = np.random.default_rng(0).permutation(len(y))
    monkeypatch.setattr("sklearn_metro.models._solver._design._BLOCK_ROWS", 50)
    shuffled, ordered = (
        METROClassifier(cv=[(order[80:], test)]).fit(X, y)
        for test in (order[:80], np.sort(order[:80]))
    )
    assert_allclose(shuffled.history_["score"], ordered.history_["score"])


def test_a_memmap_is_never_copied_whole(tmp_path):
    X, y = imbalanced(100_000, 200)
    X = on_disk(tmp_path / "X.npy", X.astype(np.float32))
    estimator = METROClassifier(LinearModel(alpha=0.01), search="threshold", cv=0.2)
    with config_context(working_memory=16):
        assert peak_bytes(lambda: estimator.fit(X, y).predict(X)) < X.nbytes / 2
    streamed = estimator.coef_
    assert peak_bytes(lambda: estimator.fit(X, y)) > X.nbytes
    assert_array_equal(estimator.coef_, streamed)


@pytest.mark.filterwarnings("ignore:Tuning on")
@pytest.mark.parametrize(
    "Estimator", [E for E in OF_TABLES if E is not PreferenceRanker]
)
def test_no_estimator_copies_its_table(Estimator, tmp_path, monkeypatch):
    monkeypatch.setattr("sklearn_metro.models._solver._design._BLOCK_VALUES", 2**19)
    X, y = problem(Estimator)
    X = np.hstack([X, np.zeros((len(X), 295))], dtype=np.float32).repeat(200, 0)
    X, y = on_disk(tmp_path / "X.npy", X), y.repeat(200, 0)
    estimator = Estimator(LinearModel(alpha=0.1, tol=0.3), cv=0.5)
    if Estimator is ExampleFClassifier:
        estimator.set_params(method="independent")
    if isinstance(estimator, TwoStageDeferral):
        estimator.set_params(router=LinearModel(alpha=0.1, tol=0.3), router_input="all")
    with config_context(working_memory=8):
        used = peak_bytes(lambda: outputs(estimator.fit(X, y), X))
    assert used < 0.75 * X.nbytes


@pytest.mark.parametrize(
    ("Estimator", "method"),
    [
        (MMOClassifier, "predict"),
        (MMOClassifier, "decision_function"),
        (ExampleFClassifier, "predict"),
        (ExampleFClassifier, "predict_marginals"),
        (MacroAtKClassifier, "predict"),
        (MacroAtKClassifier, "predict_marginals"),
    ],
)
def test_an_output_that_cannot_fit_is_refused(Estimator, method):
    estimator, X = fit(Estimator, {"estimator": LinearModel(alpha=0.1), "cv": 2})
    with pytest.raises(ValueError, match=r"32,768.0 GiB.*fewer rows"):
        getattr(estimator, method)(np.broadcast_to(X[0], (2**40, X.shape[1])))


def test_a_network_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match=r"GiB.*hidden_layer_sizes"):
        METROClassifier(MLPModel((10**6, 10**6))).fit(*imbalanced())


@pytest.mark.parametrize(
    "estimator",
    [
        MMOClassifier(search="threshold"),
        ExampleFClassifier(method="independent"),
        MacroAtKClassifier(k=2, max_iter=2),
    ],
)
def test_many_scores_are_tuned_on_a_sample_of_the_rows(estimator):
    X, Y = multilabel(6000, 8)
    estimator.set_params(estimator=LinearModel(alpha=0.01), cv=2)
    expected = estimator.fit(X, Y).score(X, Y)
    with (
        config_context(working_memory=0.5),
        pytest.warns(UserWarning, match=r"2,048 of the 6,000 .*working_memory=2\)"),
    ):
        assert estimator.fit(X, Y).score(X, Y) == pytest.approx(expected, abs=0.01)


def test_given_marginals_are_read_in_blocks(tmp_path, monkeypatch):
    _, Y, marginals = make_long_tail(4000, n_labels=1000, return_marginals=True)
    marginals = on_disk(tmp_path / "marginals.npy", marginals)
    weight = np.arange(4000) > 0
    estimator = MacroAtKClassifier("precomputed", k=2, n_candidates=10, max_iter=2)
    monkeypatch.setattr("sklearn_metro._fitting.marginals.BLOCK_SCORES", 2**16)
    used = peak_bytes(
        lambda: estimator.fit(marginals, Y, weight).predict_ranked(marginals)
    )
    assert used < marginals.nbytes / 2


def test_compact_folds_give_the_same_model(monkeypatch):
    X, y = imbalanced()
    expected = METROClassifier().fit(X, y).coef_
    monkeypatch.setattr(folds, "_MANY_ROWS", 0)
    assert_array_equal(METROClassifier().fit(X, y).coef_, expected)


def test_an_outlier_is_found_without_reading_whole_columns(monkeypatch):
    X = np.random.default_rng(0).normal(size=(5000, 2))
    X[7, 0] = -99999
    monkeypatch.setattr(_scaling, "_VALUES_TO_SCREEN", 500)
    assert_allclose(_scaling.feature_moments(X, np.ones(5000)).std, 1, atol=0.1)


UNDER_A_CAP = """
import resource
import numpy as np
from scipy import sparse
from sklearn_metro import MacroAtKClassifier, METROClassifier, MMOClassifier

resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
METROClassifier(cv=2).fit(np.arange(8.0)[:, None], np.arange(8) > 3)
X, Y = sparse.eye_array(20_000, 1_000_000).tocsr(), sparse.eye_array(20_000, 2000).tocsr()
for estimator in (MMOClassifier(), MacroAtKClassifier()):
    try:
        estimator.fit(X, Y)
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit that is enforced")
def test_what_cannot_fit_under_a_cap_is_refused():
    run = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP], capture_output=True, text=True, check=True
    )
    errors = run.stdout.splitlines()
    assert len(errors) == 2
    for error in errors:
        assert "would need about" in error
        assert re.search(r"there are 1\.\d GiB of memory left", error)
        assert "cv=" in error or "estimator=" in error
