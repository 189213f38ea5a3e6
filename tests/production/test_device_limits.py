"""What a device lacks, holds and waits for, on the stand-in."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from sklearn_metro import (
    MacroAtKClassifier,
    METROClassifier,
    MMOClassifier,
    RobustClassifier,
    SequenceTagger,
    SurrogateClassifier,
)
from sklearn_metro._tensors import coo_tensor, csr_tensor
from sklearn_metro.decoding import weighted_top_k
from sklearn_metro.decoding._example_f import independent_maximizer
from sklearn_metro.metrics import FBeta
from sklearn_metro.models import LinearModel, MLPModel
from sklearn_metro.models._solver._margin_risk import MarginRisk
from sklearn_metro.models._solver._robust_risk import RobustRisk
from sklearn_metro.models._solver._row_risk import RowRisk
from sklearn_metro.models._solver._sparse import sparse_matrix
from tests.cases import brief, result
from tests.data import imbalanced, multilabel
from tests.production.fake_device import DEVICE, PROFILES, fake_device
from tests.tagging_data import tagging

pytestmark = pytest.mark.slow
every_profile = pytest.mark.parametrize("profile", PROFILES)
MIB = 2**20


def csr_product(ones, places):
    return csr_tensor(places, places[:2], ones[0], (2, 2)) @ ones


def bfloat16_product(ones, places):
    matrix = coo_tensor(places[:2].repeat(2, 1), ones[0], (2, 2))
    with torch.autocast(ones.device.type, torch.bfloat16):
        return torch.nn.functional.linear(matrix, ones, ones[0])


@pytest.mark.parametrize(
    ("call", "refuser", "cause"),
    [
        (lambda ones, places: ones.double(), "MPS", "float64"),
        (
            lambda ones, places: ones.histogram(2)[0],
            "CUDA",
            "histogram.* no CUDA kernel",
        ),
        (csr_product, "MPS", "no SparseCsrMPS kernel"),
        (bfloat16_product, "CUDA", "addmm_sparse_cuda"),
    ],
)
@every_profile
def test_the_stand_in_refuses_what_its_device_does(call, refuser, cause, profile):
    with fake_device(profile):
        parts = torch.ones(2, 2, device=DEVICE), torch.arange(3, device=DEVICE)
        if profile == refuser:
            with pytest.raises((TypeError, NotImplementedError), match=cause):
                call(*parts)
        else:
            assert call(*parts).device == DEVICE


def test_the_stand_in_runs_out_of_memory():
    with fake_device(memory=1000):
        for _ in range(3):
            torch.ones(200, device=DEVICE)
        with pytest.raises(torch.OutOfMemoryError):
            torch.ones(200, device=DEVICE) + 1


@brief
@every_profile
@pytest.mark.parametrize("Estimator", [MMOClassifier, SequenceTagger])
def test_mixed_precision_takes_sparse_rows(Estimator, profile):
    X, y = tagging() if Estimator is SequenceTagger else multilabel()
    X = X if Estimator is SequenceTagger else sparse.csr_array(X)
    with fake_device(profile):
        full, mixed = (
            Estimator(
                MLPModel(4, max_epochs=1, mixed_precision=on), cv=0.3, device=DEVICE
            ).fit(X, y)
            for on in (False, True)
        )
    full, mixed = (e.estimators_[0].coefs_[1] for e in (full, mixed))
    assert 0 < np.abs(full - mixed).mean() < 0.05 * np.abs(full).mean()


@every_profile
@pytest.mark.parametrize("lengths", [[0, 3, 0], [5000, 0, 1024, 1025, 1, 0]])
def test_a_sparse_product_gives_no_thread_a_long_row(lengths, profile):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(len(lengths), 5000))
    matrix = sparse.csr_array(values * (np.arange(5000) < np.c_[lengths]))
    dense = rng.normal(size=(5000, 3)).astype("f")
    with fake_device(profile) as traffic:
        there = sparse_matrix(matrix, torch.float32, DEVICE)
        product = there.times(torch.from_numpy(dense).to(DEVICE)).cpu()
    assert_allclose(product, matrix @ dense, atol=1e-3)
    assert 0 < traffic["longest bag"] <= 1024


@brief
@pytest.mark.parametrize("n_features", [20, 250])
@pytest.mark.parametrize(
    ("Estimator", "Risk"),
    [
        (METROClassifier, MarginRisk),
        (SurrogateClassifier, RowRisk),
        (RobustClassifier, RobustRisk),
    ],
)
def test_the_solver_waits_once_in_a_pass(Estimator, Risk, n_features, monkeypatch):
    X, y = imbalanced(300, n_features)
    if Estimator is not METROClassifier:
        y = y + (X[:, 2] > 0)
    evaluate, waits = Risk.evaluate, {}

    def noting(risk, params):
        waits.setdefault(risk, []).append(traffic["waits"])
        return evaluate(risk, params)

    monkeypatch.setattr(Risk, "evaluate", noting)
    model = LinearModel(alpha=1e-4, tol=1e-7, max_iter=12)
    with fake_device() as traffic:
        Estimator(model, cv=3, device=DEVICE).fit(X, y)
    between = np.concatenate([np.diff(seen) for seen in waits.values()])
    assert np.median(between) == 1
    assert between.mean() < 1.4


@every_profile
def test_many_labels_are_decoded_in_few_blocks(profile):
    p = torch.rand(130, 1000, generator=torch.Generator().manual_seed(0)) ** 20
    kernels = []
    for rows in p[:1], p:
        with fake_device(profile) as traffic:
            sets = independent_maximizer(rows.to(DEVICE), FBeta(), 0).cpu()
        kernels.append(traffic["kernels"])
    assert kernels[0] == kernels[1]
    assert_array_equal(sets, independent_maximizer(p, FBeta(), 0))


@brief
@every_profile
def test_blocks_of_many_classes_fit_a_small_device(profile):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(4000, 3)), np.arange(4000) % 200
    model = LinearModel(alpha=0.1, max_iter=1)
    estimator = SurrogateClassifier(model, loss="logistic", cv=0.05)
    expected = estimator.fit(X, y).decision_function(X)
    with fake_device(profile, memory=12 * MIB):  # All the scores would take half.
        found = estimator.set_params(device=DEVICE).fit(X, y).decision_function(X)
    assert_allclose(found, expected, atol=1e-3)


@every_profile
def test_top_k_fits_a_small_device(profile):
    p = np.random.default_rng(0).random((1000, 300)).astype("f")
    with fake_device(profile, memory=MIB):
        ranked = weighted_top_k(p, 2, ranked=True, device=DEVICE)
    assert_array_equal(ranked, np.argsort(-p, kind="stable")[:, :2])


def wide_rows():
    # Every column is used: the solver would drop the others.
    return sparse.hstack([sparse.eye_array(100)] * 500).tocsr(), np.arange(100) % 2


def many_words():
    return [[{"word": str(i)}] for i in range(2000)], [[i % 100] for i in range(2000)]


def many_marginals():
    marginals = np.random.default_rng(0).random((1000, 200))
    return marginals, marginals > 0.9


@every_profile
@pytest.mark.parametrize(
    ("estimator", "data", "cause"),
    [
        (METROClassifier(), wide_rows, "50,000 features"),
        (METROClassifier(MLPModel()), wide_rows, "layers of"),
        (METROClassifier(MLPModel(2000, batch_size=200)), imbalanced, "batch_size"),
        (SequenceTagger(), many_words, "2,000 features"),
        (
            MacroAtKClassifier("precomputed", n_candidates=None),
            many_marginals,
            "n_cand",
        ),
    ],
)
def test_what_cannot_fit_the_device_is_refused(estimator, data, cause, profile):
    with (
        fake_device(profile, memory=MIB),
        pytest.raises(ValueError, match=cause) as info,
    ):
        estimator.set_params(device=DEVICE).fit(*data())
    assert "left on device='meta'" in str(info.value)


@pytest.mark.parametrize(
    "Estimator", [METROClassifier, MMOClassifier, MacroAtKClassifier]
)
def test_an_automatic_device_takes_a_wrapped_classifier(Estimator):
    params = {"estimator": LogisticRegression(), "cv": 2}
    with fake_device():
        found = result(Estimator, params, device="auto")
    np.testing.assert_allclose(found, result(Estimator, params), atol=1e-4)
