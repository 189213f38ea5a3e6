"""Train one skorch net on one job."""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from skorch import NeuralNet
from skorch.callbacks import Callback
from skorch.dataset import Dataset
from skorch.helper import predefined_split
from skorch.utils import noop
from torch import Tensor, nn
from torch.utils.data import DataLoader, Subset

from ..._inputs.folds import Rows
from ..._inputs.memory import check_memory
from ..._inputs.seeds import seeded_torch
from .._base import Job
from .._objectives import Task
from ._batch_loader import BatchLoader, Criterion
from ._forward import (
    Reader,
    Trained,
    activation_bytes,
    final_activation,
    reader_for,
    returning_logits,
)
from ._process_group import ProcessGroup

# These are honoured, or change only how fast or in what order a DataLoader works.
_HARMLESS = {
    "collate_fn",
    "batch_size",
    "shuffle",
    "drop_last",
    "num_workers",
    "persistent_workers",
    "prefetch_factor",
    "pin_memory",
}


def check_user_net(net: NeuralNet) -> None:
    """Refuse a net whose own way of loading data would be dropped."""
    custom = [
        key
        for key in vars(net)
        if key.startswith(("iterator_train__", "iterator_valid__", "dataset__"))
        and key.partition("__")[2] not in _HARMLESS
    ]
    defaults = {"iterator_train": DataLoader, "iterator_valid": DataLoader}
    defaults["dataset"] = Dataset
    custom += [key for key, value in defaults.items() if getattr(net, key) is not value]
    if custom:
        raise ValueError(
            f"The skorch net sets {', '.join(custom)}, but its batches are cut from X "
            "here. Move that step into the module, a collate_fn, or a Dataset given as X."
        )


class _KeepBest(Callback):
    """Keeps the epoch with the best held-out metric, and stops when none is in sight.

    The metric moves in steps and can sit still while the net learns, so a falling
    validation loss breaks ties and counts as progress. With ``n_epochs`` given, it stops
    after that many and keeps the last.
    """

    def __init__(
        self,
        loader: BatchLoader,
        monitor: Callable[[Tensor], float] | None,
        patience: float,
        n_epochs: int | None,
    ) -> None:
        self.n_epochs = n_epochs
        self.loader, self.monitor, self.patience = loader, monitor, patience
        self.best, self.lowest_loss = (-math.inf, -math.inf), math.inf
        self.weights: dict[str, Tensor] = {}
        self.waited, self.finished = 0, False
        self._scores: list[Tensor] = []

    def on_batch_end(self, net: NeuralNet, training: bool, **batch: Any) -> None:
        if not training:
            self._scores.append(self.loader.scores(batch["y_pred"]))

    def on_epoch_end(self, net: NeuralNet, **ignored: Any) -> None:
        if not self.loader.criterion_used:
            raise ValueError(
                f"{type(net).__name__} computes its loss without its criterion, so the "
                "metric's costs cannot reach it. Have get_loss call super().get_loss."
            )
        scores, self._scores = self.loader.processes.mean(torch.cat(self._scores)), []
        if not scores.isfinite().all():
            raise ValueError(
                f"The network diverged in epoch {len(net.history)}: its scores are not "
                "finite. Lower the learning rate, or scale X."
            )
        loss = net.history[-1, "valid_loss"]
        value = 0.0 if self.monitor is None else self.monitor(scores)
        net.history.record("valid_metric", value)
        # On separable rows the loss falls for ever, so a fall must be worth a
        # hundredth of the first epoch's loss.
        worthwhile = 0.01 * net.history[0, "valid_loss"]
        gain = value - self.best[0]
        progress = gain > 1e-3 * abs(value) or loss < self.lowest_loss - worthwhile
        self.waited = 0 if progress else self.waited + 1
        if progress:
            self.lowest_loss = min(loss, self.lowest_loss)
        if self.n_epochs or (value, -loss) > self.best:
            self.best, self.held_out, self.epoch = (
                (value, -loss),
                scores,
                len(net.history),
            )
            self.weights = deepcopy(self.loader.module.state_dict())
        if (
            self.epoch == self.n_epochs
            if self.n_epochs
            else self.waited >= self.patience
        ):
            self.finished = True
            raise _EarlyStop


class _EarlyStop(Exception):
    """skorch stops on KeyboardInterrupt; a real one must reach the user instead."""


def train(
    template: NeuralNet,
    task: Task,
    job: Job,
    reader: Reader | None,
    patience: float,
    n_epochs: int | None,
    on_ready: Callable[[nn.Module], None] | None = None,
) -> Trained:
    """Train a clone of the net, for ``n_epochs`` or else until it stops improving.

    ``on_ready`` is shown the module before its first step.
    """
    net = clone(template)
    processes = ProcessGroup(net)
    processes.check_same(job)
    with processes.forgetting():
        return _train(net, processes, task, job, reader, patience, n_epochs, on_ready)


def _train(
    net: NeuralNet,
    processes: ProcessGroup,
    task: Task,
    job: Job,
    reader: Reader | None,
    patience: float,
    n_epochs: int | None,
    on_ready: Callable[[nn.Module], None] | None,
) -> Trained:
    loader = BatchLoader(task, job, processes)
    y = loader.shown_labels
    data = Dataset(task.X, y)
    _configure(net, loader, task)
    net.train_split = predefined_split(_subset(data, job.fold.test))
    net.initialize()
    # First among the callbacks that follow the losses, so that the user's can read it.
    monitor = task.monitor and partial(_monitor, task.monitor, job.fold.test)
    keep_best = _KeepBest(loader, monitor, patience, n_epochs)
    names = [name for name, _ in net.callbacks_]
    if "valid_loss" not in names:
        raise ValueError(
            "The skorch net has its valid_loss callback switched off, which early "
            "stopping needs. Leave the default callbacks on."
        )
    net.callbacks_.insert(names.index("valid_loss") + 1, ("keep_best", keep_best))
    if task.outputs == "labels":  # skorch's accuracy takes the labels for classes.
        net.callbacks_ = [entry for entry in net.callbacks_ if entry[0] != "valid_acc"]

    # A callback may build the module anew here, to fit the shape of X.
    net.notify("on_train_begin", X=task.X, y=y)
    module = processes.bare(net.module_)
    loader.place(module, reader or reader_for(module, task.X), processes.device(net))
    probe = loader.reader(task.X, job.fold.train[:2], loader.device)
    loader.activation = final_activation(module, probe)
    if (
        loader.activation == "softmax"
        and task.outputs == "labels"
        and loader.n_outputs > 1
    ):
        raise ValueError(
            "The module ends in a softmax, which makes the labels exclude each other. "
            "Let it return raw scores."
        )
    _check_size(net, loader, task, job.fold.train)
    if on_ready is not None:
        on_ready(module)
    if job.start is not None:
        module.load_state_dict(job.start.module.state_dict())

    with returning_logits(module, probe):
        with seeded_torch(job.seed, loader.device):
            _run(net, _subset(data, job.fold.train))
        net.notify("on_train_end", X=task.X, y=y)
    if not keep_best.weights:
        raise ValueError("The skorch net stopped before the end of its first epoch.")
    module.load_state_dict(keep_best.weights)
    module.zero_grad()
    return Trained(
        module.cpu().eval(),
        loader.activation,
        len(net.history),
        keep_best.finished,
        keep_best.held_out.cpu(),
        keep_best.epoch,
    )


def _check_size(net: NeuralNet, loader: BatchLoader, task: Task, rows: Rows) -> None:
    """Refuse batches that do not fit, from what two more rows add to a small one."""
    module, device = loader.module, loader.device
    two, four = (
        activation_bytes(module, loader.reader(task.X, rows[:2].repeat(n), device))
        for n in (1, 2)
    )
    size = len(rows) // loader.processes.size
    size = min(net.batch_size, size) if net.batch_size > 0 else size
    activations = size * (four - two) / len(rows[:2])
    if getattr(net, "mixed_precision", False) or loader.processes.mixed_precision:
        activations /= 2
    # The weights are there already. Their gradients and best copy are not.
    weights = 2 * sum(p.nbytes for p in module.parameters() if p.requires_grad)
    check_memory(
        activations + weights,
        f"The network's gradients, and its activations on batches of {size:,} rows,",
        "Lower batch_size." if activations > weights else "Use a smaller network.",
        device,
    )


def _subset(data: Dataset, rows: Any) -> Subset[Any]:
    return Subset(data, rows)


def _monitor(monitor: Callable[..., float], rows: Rows, scores: Tensor) -> float:
    return monitor(scores, rows)


def _configure(net: NeuralNet, loader: BatchLoader, task: Task) -> None:
    """Give an uninitialised net our criterion and batches; the rest stays its own."""
    for key in [key for key in vars(net) if key.startswith("criterion__")]:
        delattr(net, key)
    net.criterion = partial(Criterion, loader)
    net.prefixes_ = [*net.prefixes_, "criterion"]  # skorch lists only modules itself.
    net.iterator_train = partial(loader.batches, training=True)
    net.iterator_valid = partial(loader.batches, training=False)
    net.predict_nonlinearity = loader.probabilities
    net.check_data = noop  # The data is checked, and skorch cannot read sparse labels.
    if hasattr(net, "classes"):
        net.classes = np.arange(max(loader.n_outputs, 2))
    if task.device is not None:
        net.device = task.device


def _run(net: NeuralNet, dataset: Subset[Any]) -> None:
    """Run the epochs; unlike ``partial_fit``, let the user's interrupt through."""
    try:
        net.fit_loop(dataset, None)
    except _EarlyStop:
        pass
    except KeyboardInterrupt as interrupt:
        if not _raised_by_callback(interrupt):
            raise


def _raised_by_callback(interrupt: KeyboardInterrupt) -> bool:
    """Tell Ctrl-C from the interrupt that a skorch callback raises to stop."""
    trace: Any = interrupt.__traceback__
    while trace.tb_next is not None:
        trace = trace.tb_next
    frame = trace.tb_frame
    return (
        isinstance(frame.f_locals.get("self"), Callback)
        and "KeyboardInterrupt" in frame.f_code.co_names
    )
