"""The skorch net that trains the library's own network models."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from skorch import NeuralNet
from torch import nn

from ._average import RunningAverage
from ._forward import first_output


class _Net(NeuralNet):
    """A net that reads its loss back once an epoch, and may train in bfloat16.

    If ``averaged``, each epoch ends with a running average of the weights in the module,
    to be scored and kept. Training goes on from the weights themselves.
    """

    average_: RunningAverage | None = None

    def __init__(
        self,
        *args: Any,
        mixed_precision: bool = False,
        averaged: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.mixed_precision, self.averaged = mixed_precision, averaged

    def infer(self, x: Any, **fit_params: Any) -> Any:
        # Held-out rows set the threshold, so they are scored as predict will score them.
        if not (self.mixed_precision and self.module_.training):
            return super().infer(x, **fit_params)
        with torch.autocast(torch.device(self.device).type, torch.bfloat16):
            outputs = first_output(super().infer(x, **fit_params))
        return outputs.to(torch.promote_types(outputs.dtype, torch.float32))

    def run_single_epoch(
        self, iterator: Any, training: bool, prefix: str, step_fn: Callable[..., Any]
    ) -> None:
        """Record the epoch as one batch: reading each batch's loss stalls a GPU."""
        self.notify("on_batch_begin", batch=None, training=training)
        losses, n_rows = [], 0
        averaging = training and self.averaged
        for batch in self._averaging(iterator) if averaging else iterator:
            step = step_fn(batch)
            losses.append(step["loss"].detach() * len(batch[1]))
            n_rows += len(batch[1])
            self.notify("on_batch_end", batch=batch, training=training, **step)
        total = float(torch.stack(losses).sum())
        self.history.record_batch(f"{prefix}_loss", total / n_rows)
        self.history.record_batch(f"{prefix}_batch_size", n_rows)

    def _averaging(self, batches: Any) -> Iterator[Any]:
        """Yield an epoch's training batches, and follow the step taken on each."""
        if self.average_ is None:
            self.average_ = RunningAverage(self.module_, len(batches))
        else:
            self.average_.swap()
        for batch in batches:
            yield batch
            self.average_.update()
        self.average_.swap()


def new_net(
    module: nn.Module,
    *,
    alpha: float,
    learning_rate: float,
    batch_size: int,
    epochs: int,
    mixed_precision: bool,
) -> NeuralNet:
    """Return a quiet net that trains with Adam, and penalises all but the biases."""
    return _Net(
        module,
        criterion=nn.Identity,
        optimizer=torch.optim.Adam,
        optimizer__fused=True,
        optimizer__weight_decay=alpha,
        optimizer__param_groups=[("*bias", {"weight_decay": 0.0})],
        lr=learning_rate,
        batch_size=batch_size,
        max_epochs=epochs,
        mixed_precision=mixed_precision,
        callbacks__print_log=None,
        verbose=0,
    )
