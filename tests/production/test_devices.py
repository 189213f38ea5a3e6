"""Work on an accelerator: placement on a stand-in, and results on a real GPU."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from skorch import NeuralNetClassifier
from torch import nn

from sklearn_metro import (
    ExampleFClassifier,
    MacroAtKClassifier,
    METROClassifier,
    MMOClassifier,
    RobustClassifier,
    SequenceTagger,
)
from sklearn_metro._tensors import widest_float
from sklearn_metro.datasets import make_long_tail
from sklearn_metro.decoding import general_f_maximizer, viterbi, weighted_top_k
from sklearn_metro.metrics import CostMatrix, RecallAtPrecision
from sklearn_metro.models import LinearModel, MLPModel, TorchModel
from tests.cases import (
    NETWORK,
    OF_TABLES,
    brief,
    every_case,
    fit,
    outputs,
    result,
)
from tests.data import imbalanced, rings
from tests.production.fake_device import DEVICE, PROFILES, fake_device
from tests.tagging_data import tagging

pytestmark = pytest.mark.slow


@pytest.fixture(params=[*PROFILES, pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda":
        yield torch.device("cuda")
    else:
        with fake_device(request.param):
            yield DEVICE


def tolerance(device):
    return 1e-3 if widest_float(device) == torch.float64 else 2e-2


def agree(device, Estimator, params, convert=None):
    estimator, X = fit(Estimator, params, convert, device=device)
    expected = result(Estimator, params, convert)
    assert_allclose(outputs(estimator, X), expected, atol=tolerance(device))


@pytest.mark.parametrize(
    "fault",
    [
        lambda t: t + torch.ones(3),
        lambda t: torch.where(torch.ones(3) > 0, t, t),
        lambda t: torch.cat([t, torch.ones(3)]),
        lambda t: torch.ones(3)[t.long()],
        lambda t: t.gather(0, torch.zeros(1, dtype=torch.long)),
        lambda t: t.numpy(),
    ],
)
def test_the_stand_in_catches_a_tensor_in_the_wrong_place(fault):
    fault(torch.ones(3))
    with fake_device(), pytest.raises((RuntimeError, TypeError), match="device"):
        fault(torch.ones(3, device=DEVICE))


@every_case
def test_a_device_gives_the_result_of_the_cpu(Estimator, params, device):
    agree(device, Estimator, {"estimator": LinearModel(alpha=0.01), "cv": 2} | params)


@brief
@pytest.mark.parametrize("params", [{}, NETWORK], ids=["linear", "network"])
def test_sparse_rows_reach_a_device(params, device):
    agree(device, MMOClassifier, params, sparse.csr_array)


@brief
@pytest.mark.parametrize("params", [{}, NETWORK], ids=["linear", "network"])
def test_limited_features_reach_a_device(params, device):
    params = {"estimator": LinearModel(alpha=0.01), "cv": 0.3} | params
    params |= {"epsilon": 0.1, "feature_limits": (-5, 5)}
    agree(device, RobustClassifier, params, sparse.csr_array)


@brief
@pytest.mark.parametrize("loss", ["crf", "hinge", "linear_core"])
def test_each_loss_of_named_features_trains_on_a_device(loss, device):
    X, y = tagging()
    on_device, on_cpu = (
        SequenceTagger(LinearModel(max_iter=2), loss=loss, n_negatives=2, device=d).fit(
            X, y
        )
        for d in (device, None)
    )
    assert_allclose(on_device.transitions_, on_cpu.transitions_, atol=1e-3)


@pytest.mark.parametrize("Estimator", [ExampleFClassifier, MacroAtKClassifier])
def test_given_marginals_are_decoded_on_a_device(Estimator, device):
    _, Y, marginals = make_long_tail(
        100, n_labels=6, cardinality=2, return_marginals=True, random_state=0
    )
    on_device, on_cpu = (
        Estimator("precomputed", device=d).fit(marginals, Y).score(marginals, Y)
        for d in (device, None)
    )
    assert on_device == pytest.approx(on_cpu)


@pytest.mark.parametrize("method", ["surrogate", "multinomial", "powerset"])
def test_each_set_decoder_runs_on_a_device(method, device):
    estimator, X = fit(ExampleFClassifier, {"method": method, "cv": 2}, device=device)
    decided = estimator.predict(X)
    assert_array_equal(decided, estimator.set_params(device=None).predict(X))


@pytest.mark.parametrize(
    ("metric", "n_classes"),
    [
        (RecallAtPrecision(0.35, confidence=0.9), 2),
        ("savings", 2),
        ("f1", 3),
        (CostMatrix([[0, 1, 2], [1, 0, 1], [4, 1, 0]]), 3),
    ],
)
def test_each_kind_of_metric_trains_on_a_device(metric, n_classes, device):
    X, y = imbalanced()
    y = y + (n_classes > 2) * (X[:, 2] > 0)
    costs = {"costs": np.abs(X[:, :4]) * [0, 1, 5, 0]} if metric == "savings" else {}
    on_device, on_cpu = (
        METROClassifier(
            LinearModel(alpha=0.01, tol=0.01), metric=metric, cv=2, device=d
        )
        .fit(X, y, **costs)
        .decision_function(X)
        for d in (device, None)
    )
    assert_allclose(on_device, on_cpu, atol=tolerance(device))


def test_the_public_decoders_run_on_a_device(device):
    p = np.random.default_rng(0).dirichlet(np.ones(4), (30, 5))[..., :3]
    sets = general_f_maximizer(torch.from_numpy(p).to(device, widest_float(device)))
    assert_array_equal(sets, general_f_maximizer(p))
    marginals = sparse.csr_array(p[..., 0] * (p[..., 0] > 0.2))
    assert_array_equal(
        weighted_top_k(marginals, 2, ranked=True, device=device),
        weighted_top_k(marginals, 2, ranked=True),
    )
    assert_array_equal(viterbi(p, p[0, :3], device=device), viterbi(p, p[0, :3]))


def two_layers(n_features=5, n_outputs=1):
    return nn.Sequential(nn.Linear(n_features, 4), nn.Tanh(), nn.Linear(4, n_outputs))


@brief
@pytest.mark.parametrize(
    "model",
    [
        TorchModel(two_layers, max_epochs=2),
        NeuralNetClassifier(two_layers, module__n_outputs=2, max_epochs=2, verbose=0),
    ],
)
def test_a_users_module_runs_on_a_device_and_is_kept_on_the_cpu(model, device):
    params = {"estimator": model, "cv": 0.3, "search": "threshold"}
    agree(device, METROClassifier, params)
    estimator, _ = fit(METROClassifier, params, device=device)
    assert all(p.is_cpu for p in estimator.estimator_.module_.parameters())


def traffic_of(estimator, X, y, **device):
    with fake_device(**device) as traffic:
        estimator.set_params(device=DEVICE).fit(X, y)
    return traffic


@pytest.mark.parametrize(("profile", "itemsize"), [("CUDA", 8), ("MPS", 4)])
def test_the_solver_sends_X_once_unless_it_does_not_fit(profile, itemsize):
    X, y = imbalanced(2000, 100)
    size = X.size * itemsize
    estimator = METROClassifier(LinearModel(alpha=0.1), cv=0.3, search="threshold")
    with config_context(working_memory=0):  # That is the host's.
        assert (
            size
            < traffic_of(estimator, X, y, profile=profile)["bytes sent"]
            < 1.5 * size
        )
    held = estimator.coef_
    small = traffic_of(estimator, X, y, profile=profile, memory=size)
    assert small["bytes sent"] > 3 * size
    assert_allclose(estimator.coef_, held, atol=1e-3)


@brief
@pytest.mark.parametrize("Estimator", OF_TABLES)  # The tagger sends tokens by batch.
def test_a_network_neither_sends_nor_waits_for_each_batch(Estimator):
    counts = []
    for batch_size in (200, 10):
        model = MLPModel(4, max_epochs=1, batch_size=batch_size)
        models = dict.fromkeys(Estimator()._model_parameters, model)
        with fake_device() as traffic:
            fit(Estimator, models, cv=0.3, device=DEVICE)
        counts.append(traffic)
    assert counts[1]["waits"] == counts[0]["waits"]
    assert counts[1]["sends"] == counts[0]["sends"]


def recording(n_features, n_outputs):
    module = two_layers(n_features, n_outputs)
    module[0].register_forward_hook(
        lambda layer, _, output: SEEN.add((layer.training, output.dtype))
    )
    return module


SEEN = set()


@brief
@pytest.mark.parametrize("device", [None, pytest.param("cuda", marks=pytest.mark.gpu)])
def test_mixed_precision_trains_in_bfloat16_and_scores_in_full(device):
    X, y = rings()
    SEEN.clear()
    model = TorchModel(
        recording, learning_rate=0.05, max_epochs=30, mixed_precision=True
    )
    estimator = METROClassifier(model, cv=0.3, search="threshold", device=device)
    assert estimator.fit(X, y).score(X, y) > 0.95
    assert {(True, torch.bfloat16), (False, torch.float32)} == SEEN


@brief
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_mixed_precision_gives_nearly_the_same_network(convert):
    full, mixed = (
        result(
            MMOClassifier,
            {"estimator": MLPModel(4, max_epochs=2, mixed_precision=on), "cv": 0.3},
            convert,
        )
        for on in (False, True)
    )
    assert 0 < np.abs(full - mixed).mean() < 0.05 * np.abs(full).mean()
