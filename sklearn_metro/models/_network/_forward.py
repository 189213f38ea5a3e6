"""Feed rows to a module, and read scores from what it returns."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from ..._inputs.features import Matrix, dense
from ..._inputs.folds import Rows
from ..._inputs.module_inputs import ModuleInputs
from ..._tensors import coo_tensor, row_blocks, to_tensor
from ...losses._cost_sensitive import single_score
from .._scaling import scale_sparse

_RESHAPES = (
    "ToCopy",
    "View",
    "UnsafeView",
    "Squeeze",
    "Unsqueeze",
    "Reshape",
    "Select",
    "Slice",
)


class Trained(NamedTuple):
    """A module at its best epoch, on the CPU, with its scores on the held-out rows.

    ``stages`` holds each objective that it was trained on, with the epochs that it kept.
    """

    module: nn.Module
    activation: str | None
    n_epochs: int
    converged: bool
    held_out: Tensor
    best_epoch: int
    stages: tuple[tuple[Any, int], ...] = ()


@dataclass(frozen=True)
class Reader:
    """Makes a batch from rows of X; a user's module gets sparse rows as dense ones.

    With a ``scaling``, a centre and a factor, rows are flattened and scaled, in
    float64, before they are rounded to ``dtype``. They then feed a linear layer, so
    sparse rows stay sparse.
    """

    dtype: torch.dtype
    scaling: tuple[NDArray[np.float64], NDArray[np.float64]] | None = None

    def __call__(self, X: Matrix, rows: Rows, device: torch.device) -> Any:
        """Return the rows as one tensor; named inputs as a dict, whose integers stay."""
        batch = X[rows]
        if isinstance(batch, ModuleInputs):
            return self._of_inputs(batch, device)
        if self.scaling is None:
            return to_tensor(dense(batch), self.dtype, device)
        center, factor = self.scaling
        if not sparse.issparse(batch):
            return to_tensor(
                (batch.reshape(len(batch), -1) - center) * factor, self.dtype, device
            )
        part = scale_sparse(batch, center, factor).tocoo()
        indices = to_tensor(np.stack([part.row, part.col]), torch.long, device)
        values = to_tensor(part.data, self.dtype, device)
        return coo_tensor(indices, values, part.shape)

    def _of_inputs(self, inputs: ModuleInputs, device: torch.device) -> Any:
        if not isinstance(batch := inputs.read(), dict):
            return to_tensor(batch, self.dtype, device)
        return {
            name: to_tensor(part, self._dtype_of(part), device)
            for name, part in batch.items()
        }

    def _dtype_of(self, part: Any) -> torch.dtype | None:
        if part.dtype.kind == "f":
            return self.dtype
        # Token ids are often stored in these, which no embedding takes.
        return torch.long if part.dtype.name in ("int16", "uint16", "uint32") else None


def reader_for(module: nn.Module, X: Matrix) -> Reader:
    """Return a reader in a module's float type; integers stay so for embeddings."""
    embeddings = nn.Embedding | nn.EmbeddingBag
    if X.dtype.kind in "iu" and any(
        isinstance(m, embeddings) for m in module.modules()
    ):
        return Reader(torch.long)
    return Reader(next(module.parameters()).dtype)


def call(module: nn.Module, batch: Any) -> Any:
    """Call a module on a batch; as in skorch, a dict holds its arguments by name."""
    return module(**batch) if isinstance(batch, dict) else module(batch)


def first_output(outputs: Any) -> Tensor:
    """Return a module's prediction: its logits or, as in skorch, its first output."""
    prediction = getattr(outputs, "logits", outputs)
    if isinstance(prediction, Mapping):
        prediction = prediction.get("logits", prediction)
    elif isinstance(prediction, tuple | list):
        prediction = prediction[0]
    if not isinstance(prediction, Tensor):
        raise TypeError(
            f"The module returned a {type(prediction).__name__}; it must return a "
            "tensor with the scores of each row, or an object that has one as logits."
        )
    return prediction


@contextmanager
def returning_logits(module: nn.Module, batch: Any) -> Iterator[None]:
    """Have a module that returns an object give only its logits, which skorch can read."""
    with torch.no_grad():
        outputs = call(module.eval(), batch)
    is_readable = isinstance(outputs, Tensor | tuple | list)
    with nullcontext() if is_readable else module.register_forward_hook(_only_logits):
        yield


def _only_logits(module: nn.Module, inputs: Any, outputs: Any) -> Tensor:
    return first_output(outputs)


def final_activation(module: nn.Module, batch: Any) -> str | None:
    """Return "softmax" or "sigmoid" if a module ends in one, as many for skorch do."""
    module.eval()
    with torch.enable_grad():
        node: Any = first_output(call(module, batch)).grad_fn
    while node is not None and node.name().startswith(_RESHAPES):
        node = node.next_functions[0][0]
    last = "" if node is None else node.name().lower()
    return next(
        (name for name in ("softmax", "sigmoid") if last.startswith(name)), None
    )


def activation_bytes(module: nn.Module, batch: Any) -> int:
    """Return about what a training step holds at once, of what its forward pass made."""
    saved: dict[int, Tensor] = {}

    def note(tensor: Tensor) -> Tensor:
        whole = tensor if tensor._base is None else tensor._base
        if whole.layout == torch.strided and not isinstance(whole, nn.Parameter):
            saved[id(whole)] = whole
        return tensor.detach()

    with torch.enable_grad(), saved_tensors_hooks(note, lambda tensor: tensor):
        call(module, batch)
    sizes = [tensor.nbytes for tensor in saved.values()]
    saved.clear()  # The tensors' graph refers to the hook, and so to them.
    return sum(sizes) + max(sizes, default=0)  # The largest has a gradient beside it.


def output_scores(outputs: Any, activation: str | None, n_outputs: int) -> Tensor:
    """Return raw scores, of shape (n_rows, n_outputs)."""
    values = first_output(outputs)
    values = values.reshape(1) if values.ndim == 0 else values  # One row, squeezed.
    if activation is not None:
        limits = torch.finfo(values.dtype)
        values = (
            values.clamp(min=limits.tiny).log()
            if activation == "softmax"
            else values.logit(limits.eps)
        )
    if n_outputs == 1:
        return single_score(values)[:, None]
    values = values[None] if values.ndim == 1 else values
    if values.shape[1:] != (n_outputs,):
        raise ValueError(
            f"The module gave scores of shape {tuple(values.shape)}; it must give "
            f"{n_outputs} for each row."
        )
    return values


def module_scores(
    module: nn.Module,
    reader: Reader,
    X: Matrix,
    *,
    activation: str | None,
    n_outputs: int,
    batch_size: int,
    device: torch.device,
) -> Tensor:
    """Score rows in batches, with a module that is in evaluation mode on the device."""
    rows = np.arange(X.shape[0])
    with torch.no_grad():
        batches = (
            reader(X, rows[b], device) for b in row_blocks(len(rows), batch_size)
        )
        scores = torch.cat(
            [
                output_scores(call(module, each), activation, n_outputs)
                for each in batches
            ]
        )
    if len(scores) != len(rows):
        raise ValueError(f"The module gave {len(scores)} scores for {len(rows)} rows.")
    return scores
