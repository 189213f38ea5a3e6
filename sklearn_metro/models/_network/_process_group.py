"""The processes that train one net together, through Accelerate."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..._inputs.folds import Rows
from .._base import Job

# The lists in which an accelerator keeps what it has prepared.
_PREPARED = ("_models", "_optimizers", "_schedulers")


class ProcessGroup:
    """The processes of a net's ``accelerator``; without one, this process alone.

    Each trains on its own shard of the rows. Whatever decides when to stop is averaged
    over all of them, so that their histories agree and none is left waiting.
    """

    def __init__(self, net: Any) -> None:
        accelerator: Any = getattr(net, "accelerator", None)
        self._accelerator = accelerator
        self.size = 1 if accelerator is None else int(accelerator.num_processes)
        self._rank = 0 if accelerator is None else int(accelerator.process_index)
        self.mixed_precision = getattr(accelerator, "mixed_precision", "no") != "no"

    @contextmanager
    def forgetting(self) -> Iterator[None]:
        """Have the accelerator let go of what it prepares meanwhile.

        Its ``free_memory`` would also drop what the user has prepared.
        """
        lists = [getattr(self._accelerator, name, []) for name in _PREPARED]
        lengths = [len(held) for held in lists]
        try:
            yield
        finally:
            for held, length in zip(lists, lengths, strict=True):
                del held[length:]

    def device(self, net: Any) -> torch.device:
        """Return where this process trains."""
        placed = None if self._accelerator is None else self._accelerator.device
        return torch.device(net.device or placed or "cpu")

    def bare(self, module: nn.Module) -> nn.Module:
        """Return a module without the wrapper that averages its gradients.

        It also stops casting by itself. skorch casts the training steps, and held-out
        rows, which set the threshold, must be scored as ``predict`` will score them.
        """
        if self._accelerator is None:
            return module
        bare: nn.Module = self._accelerator.unwrap_model(
            module, keep_fp32_wrapper=False
        )
        return bare

    def shard(self, rows: Rows) -> Rows:
        """Return this process's rows; shards are disjoint and of one length."""
        return rows[self._rank : len(rows) - len(rows) % self.size : self.size]

    def mean(self, values: Tensor) -> Tensor:
        """Return the mean over the processes, with the gradient of this one's values."""
        if self.size == 1:
            return values
        mean: Tensor = self._accelerator.reduce(values.detach(), "mean")
        return mean + (values - values.detach())

    def check_same(self, job: Job) -> None:
        """Refuse a job that differs among the processes, or is too small to share."""
        if self.size == 1:
            return
        marks = [job.seed, *(zlib.crc32(rows.tobytes()) for rows in job.fold)]
        own = torch.tensor([marks], device=self._accelerator.device)
        if (self._accelerator.gather(own) != own).any():
            raise ValueError(
                "The processes have different folds or seeds. Give each the whole of X "
                "and y, and the same random_state; the rows are shared out here."
            )
        if len(job.fold.train) < self.size:
            raise ValueError(
                f"{len(job.fold.train)} training rows cannot be shared among "
                f"{self.size} processes."
            )
