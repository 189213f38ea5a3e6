"""Fits spread by joblib: over threads, processes and a Dask cluster."""

import os
import threading
from pathlib import Path

import joblib
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from sklearn_metro import MacroAtKClassifier, METROClassifier, MMOClassifier
from sklearn_metro._parallel import run_all
from sklearn_metro.models import LinearModel
from sklearn_metro.models._solver._trainer import LinearTrainer
from tests.cases import NETWORK, brief, every_case, every_estimator, result
from tests.data import imbalanced, multilabel

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def tasks_run(client):
    return sum(
        client.run(lambda dask_worker: dask_worker.state.executed_count).values()
    )


@every_case
def test_threads_give_the_result_of_one_job(Estimator, params):
    with joblib.parallel_config(backend="threading"):
        spread = result(Estimator, params, n_jobs=2)
    assert_allclose(spread, result(Estimator, params), atol=1e-9)


@brief
@every_estimator
def test_a_cluster_trains_the_same_networks(Estimator, client):
    before = tasks_run(client)
    with joblib.parallel_config(backend="dask"):
        spread = result(Estimator, NETWORK)
    assert tasks_run(client) > before
    assert_allclose(spread, result(Estimator, NETWORK), atol=1e-6)


@pytest.mark.parametrize("backend", ["threading", "loky", "dask"])
@pytest.mark.parametrize("Estimator", [MMOClassifier, MacroAtKClassifier])
def test_blocks_of_labels_are_spread(Estimator, backend, request, monkeypatch):
    X, Y = multilabel(n_labels=70)
    estimator = Estimator(LinearModel(alpha=0.01), n_jobs=2)
    if backend == "dask":
        request.getfixturevalue("client")
    here, solve = [], LinearTrainer._solve_part

    def noting(self, jobs, *args):
        if jobs[0].objective.n_outputs == 70:
            here.append(threading.get_ident())
        return solve(self, jobs, *args)

    monkeypatch.setattr(LinearTrainer, "_solve_part", noting)
    with joblib.parallel_config(backend=backend):
        spread = estimator.fit(X, Y).estimators_[0].coef_
    assert threading.get_ident() not in here
    local = estimator.set_params(n_jobs=None).fit(X, Y).estimators_[0].coef_
    assert threading.get_ident() in here
    assert_allclose(spread, local, atol=1e-9)


def test_a_cluster_runs_a_search(client):
    X, y = imbalanced()
    grid = {"estimator": [LinearModel(alpha=0.1), LogisticRegression()]}
    search = GridSearchCV(METROClassifier(cv=2), grid, cv=2, error_score="raise")
    local = search.fit(X, y).cv_results_["mean_test_score"]
    with joblib.parallel_config(backend="dask"):
        assert_allclose(search.fit(X, y).cv_results_["mean_test_score"], local)


def thread_count():
    return torch.get_num_threads()


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_workers_share_the_cores(backend):
    cores = joblib.cpu_count()
    torch.set_num_threads(cores)
    try:
        with joblib.parallel_config(backend=backend, inner_max_num_threads=None):
            counts = run_all(thread_count, [()] * 4, 2)
        assert max(counts) <= max(cores // 2, 1)
        with joblib.parallel_config(backend="threading"):
            later = joblib.Parallel(2)([joblib.delayed(thread_count)()])
        assert [torch.get_num_threads(), *later] == [cores, cores]
    finally:
        torch.set_num_threads(1)


class Crashes(LogisticRegression):
    """Ends the first process that fits it while the file ``fuse`` exists."""

    def __init__(self, fuse=None):
        super().__init__()
        self.fuse = fuse

    def fit(self, X, y, sample_weight=None):
        try:
            Path(self.fuse).unlink()
        except FileNotFoundError:
            return super().fit(X, y, sample_weight)
        os._exit(1)


@pytest.mark.parametrize("backend", ["loky", "dask"])
def test_a_lost_worker_means_a_retry_or_an_error(backend, request, tmp_path):
    if backend == "dask":
        request.getfixturevalue("client")
    X, y = imbalanced()
    fuse = tmp_path / "fuse"
    estimator = METROClassifier(Crashes(str(fuse)), cv=2)
    expected = estimator.fit(X, y).decision_function(X)
    estimator = METROClassifier(Crashes(str(fuse)), cv=2, n_jobs=2)
    fuse.touch()
    with joblib.parallel_config(backend=backend):
        try:
            estimator.fit(X, y)
        except RuntimeError as error:
            message = str(error)
            assert "worker" in message
            assert not hasattr(estimator, "classes_")
            estimator.set_params(n_jobs=1).fit(X, y)
    assert not fuse.exists()
    assert np.allclose(estimator.decision_function(X), expected)
