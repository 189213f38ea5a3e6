"""Bootstrap intervals whose cost does not grow with the number of rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from .._tensors import row_blocks, to_numpy, to_tensor

# The draws; fewer where they would have more cells than that in all.
_N_DRAWS, _FEWEST_DRAWS, _MOST_CELLS = 1000, 200, 2**23
_QUANTILES = (0.025, 0.975)
_N_BATCHES = 200
_BLOCK_VALUES = 2**21


def count_interval(
    counts: Tensor, statistic: Callable[[Tensor], Tensor], seed: int, width: int = 0
) -> NDArray[np.float64]:
    """Return the 95% percentile interval of a statistic of some counts of rows.

    Drawing the rows with replacement is drawing the counts from a multinomial.
    ``statistic`` gets the draws along a new first axis; each takes it ``width`` values.
    """
    cells = to_numpy(counts).ravel()
    filled, total = np.flatnonzero(cells > 0), cells.sum()
    size, rng = int(np.clip(np.round(total), 1, 2**53)), np.random.default_rng(seed)
    values, n_draws = [], min(max(_MOST_CELLS // len(cells), _FEWEST_DRAWS), _N_DRAWS)
    for block in row_blocks(n_draws, _BLOCK_VALUES // max(len(cells), width)):
        draws = np.zeros((block.stop - block.start, len(cells)))
        draws[:, filled] = rng.multinomial(size, cells[filled] / total, len(draws))
        values.append(
            statistic(to_tensor(draws * (total / size)).view(-1, *counts.shape))
        )
    return np.asarray(np.quantile(to_numpy(torch.cat(values)), _QUANTILES))


def row_batches(rows: NDArray[np.intp], weight: NDArray[np.float64], seed: int) -> Any:
    """Return a matrix that sums rows, with their weights, into random batches.

    A row that is listed twice falls in one batch, so it is no further evidence.
    """
    distinct, index = np.unique(rows, return_inverse=True)
    batch = np.random.default_rng(seed).permutation(len(distinct))[index] % _N_BATCHES
    return sparse.csr_array((weight, (batch, np.arange(len(rows)))))


def sum_interval(
    batches: Any, statistic: Callable[[Tensor], Tensor], seed: int
) -> NDArray[np.float64]:
    """Return the interval of a statistic of sums, from a matrix of the batches' sums.

    This serves where rows differ by more than a cell, so that counts cannot be drawn.
    """
    return count_interval(
        torch.ones(batches.shape[0], dtype=torch.float64),
        lambda times: statistic(to_tensor(to_numpy(times) @ batches)),
        seed,
        batches.shape[1],
    )
