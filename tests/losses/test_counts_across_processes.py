"""Two processes that each hold half of every batch keep the counts of one."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import distributed, nn
from torch.testing import assert_close

from sklearn_metro.losses import MultilabelMetricLoss
from sklearn_metro.metrics import FBeta


def train(rows, *, evaluates=False, **options):
    """Return the counts after three batches, and the losses of the last one."""
    generator = torch.Generator().manual_seed(0)
    criterion = MultilabelMetricLoss(
        FBeta(), average="macro", momentum=0.5, reduction="none", **options
    )
    for _ in range(3):
        scores, noise = torch.randn(2, 20, 3, generator=generator)
        if evaluates:  # The other process does not, and must not be waited for.
            with torch.no_grad():
                criterion(scores, noise > 0)
        losses = criterion(scores[rows], (scores + noise > 1)[rows])
    return criterion.counts, losses


def counts_in_mmo():
    """Return the counts that this process ends with, when an accelerator shares a fit."""
    from accelerate import Accelerator

    from sklearn_metro import MMOClassifier
    from tests.data import multilabel
    from tests.production.two_processes import AcceleratedNet

    seen = []
    nn.modules.module.register_module_forward_hook(
        lambda part, *_: seen.extend(
            each.counts for each in part.children() if hasattr(each, "counts")
        )
    )
    net = AcceleratedNet(
        nn.Linear(5, 4), nn.Identity, accelerator=Accelerator(cpu=True), max_epochs=1
    )
    MMOClassifier(net.set_params(verbose=0), cv=0.2).fit(*multilabel(200))
    return seen[-1]


def main(folder):
    rank = int(os.environ["RANK"])
    store = Path(folder, "store").as_uri()
    distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    own = slice(rank, None, 2)
    seen = train(own, evaluates=not rank, sync_counts=True), train(own), counts_in_mmo()
    Path(folder, str(rank)).write_bytes(pickle.dumps(seen))
    distributed.destroy_process_group()


@pytest.mark.slow
def test_two_processes_count_as_one(tmp_path):
    pytest.importorskip("accelerate", reason="needs the accelerate extra")
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
    shared |= {"OMP_NUM_THREADS": "1"}
    if sys.platform == "linux":
        shared["GLOO_SOCKET_IFNAME"] = "lo"
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.losses." + Path(__file__).stem, tmp_path],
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
    ranks = [pickle.loads((tmp_path / rank).read_bytes()) for rank in "01"]
    counts, losses = train(slice(None), sync_counts=True)
    for rank, (synced, apart, _) in enumerate(ranks):
        assert_close(synced, (counts, losses[rank::2]))
        assert_close(apart, train(slice(rank, None, 2)))
    assert_close(ranks[0][2], ranks[1][2])


if __name__ == "__main__":
    main(sys.argv[1])
