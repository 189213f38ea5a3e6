"""The limits that a refusal looks at."""

import ctypes
import mmap
import os
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse
from skorch import NeuralNet
from torch import nn

from sklearn_metro import (
    ExampleFClassifier,
    METROClassifier,
    MMOClassifier,
    SurrogateClassifier,
)
from sklearn_metro._inputs import memory
from sklearn_metro.models import LinearModel, MLPModel, TorchModel
from sklearn_metro.models._solver._design import DenseBlock
from tests.cases import brief
from tests.data import imbalanced

MIB = 2**20
V1, NO_LIMIT = "memory.limit_in_bytes", 2**63 - 4096
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@on_linux
@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": 64 * MIB}),
        ("0::/job/step", {"job/step/memory.max": 64 * MIB, "job/memory.max": "max"}),
        ("0::/job/step", {"job/step/memory.max": 99 * MIB, "job/memory.max": 64 * MIB}),
        (
            "4:memory:/job\n0::/",
            {f"memory/job/{V1}": 64 * MIB, f"memory/{V1}": NO_LIMIT},
        ),
        # A container sees its own group as the root.
        ("5:pids:/x\n4:cpu,memory:/docker/a:b", {f"memory/{V1}": 64 * MIB}),
    ],
)
def test_a_control_group_limits_what_is_left(groups, files, tmp_path, monkeypatch):
    pages = MIB // os.sysconf("SC_PAGE_SIZE")
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in files.items()}
    # Of the 30 MiB that are resident, 20 belong to files.
    files["proc/self/statm"] = f"{50 * pages} {30 * pages} {20 * pages} 0 0 0 0"
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_ROOT", tmp_path)
    assert memory.memory_limit() == 54 * MIB


@on_linux
def test_what_is_mapped_counts_against_the_address_space(monkeypatch):
    import resource

    mapped = re.search(r"VmSize:\s*(\d+) kB", Path("/proc/self/status").read_text())
    cap = 1024 * int(mapped[1]) + 256 * MIB
    limits = {resource.RLIMIT_AS: cap}
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (limits.get(kind, -1), -1))
    with mmap.mmap(-1, 100 * MIB):
        assert memory.memory_limit() == pytest.approx(156 * MIB, abs=8 * MIB)


def test_windows_is_asked_for_its_memory(monkeypatch):
    class Status(ctypes.Structure):
        _fields_ = (
            ("dwLength", ctypes.c_uint32),
            ("dwMemoryLoad", ctypes.c_uint32),
            ("ullTotalPhys", ctypes.c_uint64),
            ("others", ctypes.c_uint64 * 6),
        )

    def fill(buffer):
        status = Status.from_buffer(buffer)
        assert status.dwLength == ctypes.sizeof(Status)
        status.dwMemoryLoad, status.ullTotalPhys = 50, 2**33

    windll = SimpleNamespace(kernel32=SimpleNamespace(GlobalMemoryStatusEx=fill))
    monkeypatch.setattr(ctypes, "windll", windll, raising=False)
    monkeypatch.setattr(memory, "sys", SimpleNamespace(platform="win32"))
    assert memory.memory_limit() == 2**33


def wide(n_features=5, n_outputs=1):
    layers = nn.Linear(n_features, 10_000), nn.ReLU(), nn.Linear(10_000, n_outputs)
    return nn.Sequential(*layers)


@brief
@pytest.mark.parametrize(
    "model",
    [
        MLPModel(10_000, max_epochs=1),
        TorchModel(wide, max_epochs=1),
        NeuralNet(wide, nn.Identity, max_epochs=1, lr=1e-4, verbose=0),
    ],
)
def test_activations_that_cannot_fit_are_refused(model, monkeypatch):
    # 150 rows of 10,000 units take 6 MB, and their gradients as much.
    monkeypatch.setattr(memory, "memory_limit", lambda: 10**7)
    estimator = METROClassifier(model, cv=0.3, search="threshold")
    with pytest.raises(ValueError, match=r"batches of 150 rows.*Lower batch_size"):
        estimator.set_params(estimator__batch_size=150).fit(*imbalanced())
    estimator.set_params(estimator__batch_size=100).fit(*imbalanced())


@brief
def test_blocks_shrink_with_the_number_of_outputs(monkeypatch):
    X, y = np.random.default_rng(0).normal(size=(2000, 3)), np.arange(2000) % 50
    estimator = SurrogateClassifier(LinearModel(alpha=0.1, max_iter=2), cv=2)
    expected = estimator.fit(X, y).decision_function(X)
    scores, sizes = DenseBlock.scores, []

    def noting(block, params):
        sizes.append((result := scores(block, params)).numel())
        return result

    monkeypatch.setattr(DenseBlock, "scores", noting)
    monkeypatch.setattr("sklearn_metro.models._solver._design._BLOCK_SCORES", 20_000)
    assert estimator.fit(X, y).decision_function(X) == pytest.approx(expected)
    assert max(sizes) <= 20_000


@pytest.mark.parametrize("Estimator", [MMOClassifier, ExampleFClassifier])
def test_a_refusal_blames_the_features_if_they_are_the_cause(Estimator):
    X = sparse.eye_array(400, 2**26, format="csr")
    with pytest.raises(ValueError, match=r"on 67,108,864 features.*Use fewer features"):
        Estimator().fit(X, np.eye(400, dtype=int) + np.eye(400, dtype=int)[::-1])
