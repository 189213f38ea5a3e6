"""A skorch net trained by two CPU processes together."""

import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.production import two_processes

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    pytest.importorskip("accelerate", reason="needs the accelerate extra")
    folder = tmp_path_factory.mktemp("ranks")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    shared |= {"LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    if sys.platform == "linux":
        shared["GLOO_SOCKET_IFNAME"] = "lo"
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", two_processes.__name__, str(folder)],
            cwd=Path(__file__).parents[2],
            env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank},
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [pickle.loads((folder / rank).read_bytes()) for rank in "01"]


def test_the_shards_are_disjoint_and_cover_the_training_rows(ranks):
    assert len(ranks[0]["epochs"]) > 4
    for first, second in zip(ranks[0]["epochs"], ranks[1]["epochs"], strict=True):
        assert len(first) == len(second)
        # The one fold has 256 rows, and the refit all 320.
        assert sorted(first + second) in (list(range(256)), list(range(320)))


def test_both_get_the_model_of_one_process_with_twice_the_batch(ranks):
    X, y = two_processes.X, two_processes.y
    alone = two_processes.classifier(batch_size=32).fit(X, y)
    assert_array_equal(ranks[0]["scores"], ranks[1]["scores"])
    assert_allclose(ranks[0]["scores"], alone.decision_function(X), atol=1e-3)
    assert_array_equal(ranks[0]["saved"], ranks[0]["scores"])


IN_BFLOAT16 = """
import pickle, sys
from pathlib import Path
import torch
from accelerate import Accelerator
from tests.production.two_processes import AcceleratedNet, X, classifier, y

accelerator = Accelerator(cpu=True, mixed_precision="bf16")
own, seen = accelerator.prepare(torch.nn.Linear(1, 1)), set()
torch.nn.modules.module.register_module_forward_hook(
    lambda layer, _, output: seen.add((layer.training, str(output.dtype)))
)
estimator = classifier(AcceleratedNet, accelerator=accelerator, unwrap_after_train=False)
estimator = pickle.loads(pickle.dumps(estimator.fit(X, y)))
estimator.predict(X)
held = accelerator._models == [own], len(accelerator._optimizers)
Path(sys.argv[1]).write_bytes(pickle.dumps((seen, held)))
"""


def test_bfloat16_is_for_training_steps_and_no_module_is_held(tmp_path):
    pytest.importorskip("accelerate", reason="needs the accelerate extra")
    # An accelerator's precision is global to its process.
    command = [sys.executable, "-c", IN_BFLOAT16, tmp_path / "seen"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    seen, held = pickle.loads((tmp_path / "seen").read_bytes())
    assert seen == {(True, "torch.bfloat16"), (False, "torch.float32")}
    assert held == (True, 0)


def test_what_would_split_the_processes_is_refused_by_both(ranks):
    for seen in ranks:
        assert "different folds or seeds" in seen["seeds"]
        assert "Leave n_jobs at None" in seen["n_jobs"]
