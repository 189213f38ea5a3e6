"""Batches and a criterion for skorch, for one job."""

import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Subset

from ..._inputs.batches import Collate
from ..._inputs.features import dense
from ..._inputs.folds import Rows
from ..._inputs.module_inputs import ModuleInputs
from ..._inputs.pairs import Pairs
from ..._tensors import row_blocks, to_tensor
from ...losses import MultilabelMetricLoss
from .._base import Job
from .._objectives import Task
from ._device_cache import DeviceCache
from ._forward import Reader, first_output, output_scores
from ._movable import MovableRows
from ._process_group import ProcessGroup


class BatchLoader:
    """Cuts batches from X, and remembers the rows of the batch last handed out.

    skorch has no channel for weights or costs. Looking them up by row, and not packing
    them into X or y, lets a user's callbacks see ordinary batches.
    """

    reader: Reader
    device: torch.device
    activation: str | None
    rows: Rows
    criterion_used = False

    def __init__(self, task: Task, job: Job, processes: ProcessGroup) -> None:
        objective = job.objective.by_row(task, job.fold.train)
        self.objective = objective._replace(loss=deepcopy(objective.loss))
        self._weight = task.weight / task.weight[job.fold.train].mean()
        self.processes, self.n_outputs, self._X = processes, objective.n_outputs, task.X
        self._outputs, self._random = task.outputs, np.random.default_rng(job.seed)
        self._paired = isinstance(task.X, Pairs)
        self.shown_labels = objective.targets[:, : self.n_outputs]
        if task.outputs == "binary":
            self.shown_labels = task.labels.astype(np.int64)
        elif task.outputs == "classes":
            self.shown_labels = self.shown_labels.argmax(axis=1)

    def place(self, module: nn.Module, reader: Reader, device: torch.device) -> None:
        """Get ready to serve this module on its device."""
        self.module, self.reader, self.device = module, reader, device
        if isinstance(self.objective.loss, nn.Module):
            for part in self.objective.loss.to(device).modules():
                if isinstance(part, MultilabelMetricLoss):
                    part.sync_counts = self.processes.size > 1
        self._dtype = dtype = next(module.parameters()).dtype
        n_rows = len(self._weight)

        def cached(matrix: Any, dtype: torch.dtype | None) -> DeviceCache:
            return DeviceCache(
                lambda r: to_tensor(dense(matrix[r]), dtype, device), n_rows
            )

        if not isinstance(self._X, ModuleInputs):
            self._features = DeviceCache(
                partial(reader, self._X, device=device), n_rows
            )
        self._targets = cached(self.objective.targets, dtype)
        self._weights = cached(self._weight, dtype)
        # Apple GPUs have no float64.
        is_float = self.shown_labels.dtype.kind == "f"
        self._labels = cached(self.shown_labels, dtype if is_float else None)
        if self.objective.sees_inputs:
            self._movable = MovableRows(reader, self._X.shape[1:], device)

    def mean_loss(self, scores: Tensor) -> Tensor:
        """Return the weighted mean loss of the last batch."""
        batch, loss = (self.rows, self._index), self.objective.loss
        if isinstance(loss, nn.Module):
            loss.train(self.module.training)
        targets = self._targets(*batch).to(scores.dtype)
        inputs = []
        if self.objective.sees_inputs:
            inputs = [self._movable(self._features(*batch), self.module, self.scores)]
        losses = loss(scores, targets, *inputs)
        return self.processes.mean((losses * self._weights(*batch)).mean())

    def scores(self, outputs: Any) -> Tensor:
        """Return the raw scores in what the module returned; of pairs, the leads."""
        # Under mixed precision the module's output is coarser than its weights.
        values = first_output(outputs)
        values = values.to(torch.promote_types(values.dtype, self._dtype))
        scores = output_scores(values, self.activation, self.n_outputs)
        return scores[0::2] - scores[1::2] if self._paired else scores

    def probabilities(self, outputs: Any) -> Tensor:
        """Return what a classifier's scoring callbacks expect of ``predict_proba``."""
        scores = self.scores(outputs)
        if self._outputs == "binary":
            return torch.cat([-scores, scores], dim=1).sigmoid()
        return scores.sigmoid() if self._outputs == "labels" else scores.softmax(1)

    def batches(
        self,
        dataset: Any,
        batch_size: int,
        *,
        training: bool,
        collate_fn: Collate | None = None,
        **ignored: Any,
    ) -> "_Batches":
        """Stand in for skorch's DataLoader, which reads one row at a time."""
        cut = partial(self._cut, dataset, batch_size, training, collate_fn)
        n_shards = self.processes.size if training else 1
        return _Batches(cut, math.ceil(len(dataset) // n_shards / batch_size))

    def _cut(
        self, dataset: Any, size: int, training: bool, collate: Collate | None
    ) -> Iterator[tuple[Any, Any]]:
        """Yield batches of nearly equal size, so that none is a lone last row."""
        if not isinstance(dataset, Subset):  # A callback predicts on rows of its own.
            rows, X = np.arange(len(dataset)), getattr(dataset, "X", dataset)
            X = ModuleInputs.of(X, collate) or X
            for block in row_blocks(len(rows), size):
                yield self.reader(X, rows[block], self.device), None
            return
        rows = np.asarray(dataset.indices)
        if training:
            rows = self.processes.shard(self._random.permutation(rows))
        index = to_tensor(rows, device=self.device)
        for block in row_blocks(len(rows), size):
            batch = self.rows, self._index = rows[block], index[block]
            yield self._read(collate), self._labels(*batch)

    def _read(self, collate: Collate | None) -> Any:
        if isinstance(self._X, ModuleInputs):  # Items may be padded or augmented anew.
            return self.reader(self._X.collated_by(collate), self.rows, self.device)
        return self._features(self.rows, self._index)


class _Batches:
    def __init__(
        self, cut: Callable[[], Iterator[tuple[Any, Any]]], length: int
    ) -> None:
        self._cut, self._length = cut, length

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return self._cut()

    def __len__(self) -> int:
        return self._length


class Criterion:
    """The job's objective on the loader's current batch.

    It is no torch module, since Accelerate cannot wrap one without parameters.
    """

    def __init__(self, loader: BatchLoader) -> None:
        self._loader = loader

    def state_dict(self) -> dict[str, Tensor]:
        """Give a ``Checkpoint`` callback nothing to save."""
        return {}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Take back what :meth:`state_dict` gave."""

    def __call__(self, outputs: Any, y: Tensor) -> Tensor:
        """Return the weighted mean loss."""
        loader = self._loader
        loader.criterion_used = True
        scores = loader.scores(outputs)
        if len(scores) != len(y):
            raise ValueError(
                f"The module gave {len(scores)} scores for a batch of {len(y)} rows."
            )
        return loader.mean_loss(scores)
