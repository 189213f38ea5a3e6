"""Move arrays to and from a torch device, and say what it can hold."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

DeviceLike = str | torch.device | None

CPU = torch.device("cpu")
#: The scores of labels that are held at a time.
BLOCK_SCORES = 2**22
# The types of device that have no float64.
_SINGLE_PRECISION = ("mps",)
# A block of this many values keeps any accelerator busy. A step may hold 16 such blocks
# of float64, and should leave half of the memory free.
_DEVICE_BLOCK, _BYTES_PER_VALUE = 2**26, 256


def resolve_device(device: DeviceLike) -> torch.device:
    """Return the torch device that a ``device`` parameter names, if it is present."""
    if device is None:
        return CPU
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if device == "auto":
        return accelerator or CPU
    try:
        resolved = torch.device(device)
    except RuntimeError as error:
        raise ValueError(
            f"device={device!r} is not a torch device. Use None, 'cpu', 'cuda', "
            "'cuda:0', 'mps' or 'auto'."
        ) from error
    if resolved.type != "cpu" and (
        accelerator is None
        or accelerator.type != resolved.type
        or (resolved.index or 0) >= torch.accelerator.device_count()
    ):
        raise ValueError(
            f"device={device!r} is not available to torch {torch.__version__} on this "
            "machine. Use device=None for the CPU, or 'auto' for the best one present."
        )
    return resolved


def widest_float(device: torch.device) -> torch.dtype:
    """Return float64, or float32 on a device that has none."""
    return torch.float32 if device.type in _SINGLE_PRECISION else torch.float64


def free_bytes(device: torch.device) -> float:
    """Return what an accelerator has free for tensors; infinity if torch cannot tell."""
    backend: Any = getattr(torch, device.type, None)
    if hasattr(backend, "mem_get_info"):
        cached = backend.memory_reserved(device) - backend.memory_allocated(device)
        return float(backend.mem_get_info(device)[0] + cached)
    if hasattr(backend, "recommended_max_memory"):  # Apple GPUs.
        free = backend.recommended_max_memory() - backend.current_allocated_memory()
        return float(max(free, 0))
    return math.inf


def block_values(on_cpu: int, device: torch.device) -> int:
    """Return how many values a block should have, given what suits the CPU's cache.

    An accelerator wants few, large blocks. A power of two seldom moves with its memory.
    """
    if device.type == "cpu":
        return on_cpu
    most = min(max(free_bytes(device) / _BYTES_PER_VALUE, 1), _DEVICE_BLOCK)
    return 1 << int(math.log2(most))


def to_tensor(
    array: NDArray[Any],
    dtype: torch.dtype | None = None,
    device: torch.device = CPU,
) -> Tensor:
    """Return an array as a tensor, which may share its memory: never write to it."""
    shareable = (
        array.flags.writeable
        and array.dtype.isnative
        and all(s >= 0 and s % array.itemsize == 0 for s in array.strides)
    )
    if not shareable:
        array = np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(array).to(device=device, dtype=dtype)


def to_numpy(tensor: Tensor) -> NDArray[Any]:
    """Return a dense tensor of any device as an array."""
    if tensor.dtype == torch.bfloat16:  # NumPy has no such type.
        tensor = tensor.float()
    return tensor.numpy(force=True)


def csr_tensor(
    indptr: Tensor, indices: Tensor, values: Tensor, shape: tuple[int, ...]
) -> Tensor:
    """Assemble a sparse tensor from the parts of a canonical CSR matrix."""
    return _unchecked(torch.sparse_csr_tensor, indptr, indices, values, shape)


def coo_tensor(indices: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Assemble a sparse tensor from sorted, distinct coordinates."""
    return _unchecked(
        torch.sparse_coo_tensor, indices, values, shape, is_coalesced=True
    )


def _unchecked(make: Callable[..., Tensor], *parts: Any, **options: Any) -> Tensor:
    # torch 2.11 warns of unchecked invariants even when it is told not to check them.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant)")
        return make(*parts, check_invariants=False, **options)


def spread_sample(n_rows: int, most: int) -> NDArray[np.intp]:
    """Return up to ``most`` of the rows, one from each equal stretch, and always the same.

    Every k-th row would not do, since paired or periodic rows then all look alike.
    """
    bounds = (
        np.linspace(0, n_rows, min(n_rows, max(most, 1)) + 1).round().astype(np.intp)
    )
    return np.random.default_rng(0).integers(bounds[:-1], bounds[1:])


def row_blocks(n_rows: int, block_size: int) -> list[slice]:
    """Cut ``range(n_rows)`` into slices of nearly equal length, at most the size."""
    n_blocks = -(-n_rows // max(block_size, 1))
    return [
        slice(i * n_rows // n_blocks, (i + 1) * n_rows // n_blocks)
        for i in range(n_blocks)
    ]


def take(values: Tensor, index: Tensor) -> Tensor:
    """Return ``values.take(index)``: faster, and with a gradient that repeats on a CPU.

    Apple GPUs have no ``Tensor.take``.
    """
    return values.flatten().index_select(0, index.flatten()).view(index.shape)
