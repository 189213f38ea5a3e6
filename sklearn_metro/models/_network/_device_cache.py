"""Rows that move to an accelerator once, and not with every batch."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..._inputs.folds import Rows
from ..._inputs.memory import working_bytes
from ..._tensors import row_blocks

_BYTES_AT_ONCE = 2**26


class DeviceCache:
    """Gives ``read(rows)``, from a copy on the device if that is dense and fits there."""

    def __init__(self, read: Callable[[Rows], Tensor], n_rows: int) -> None:
        self._read, self._whole = read, None
        one = read(np.arange(1))
        if one.is_cpu or one.layout != torch.strided:
            return
        if n_rows * one.nbytes <= working_bytes(one.device):
            self._whole = one.new_empty(n_rows, *one.shape)
            for rows in row_blocks(n_rows, _BYTES_AT_ONCE // max(one.nbytes, 1)):
                part = self._whole[rows]
                part.copy_(read(np.arange(rows.start, rows.stop)).reshape(part.shape))

    def __call__(self, rows: Rows, index: Tensor) -> Tensor:
        """Return some rows; ``index`` holds the same numbers, on the device."""
        if self._whole is None:
            return self._read(rows)
        return self._whole[index].flatten(0, 1)
