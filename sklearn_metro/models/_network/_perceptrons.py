"""Several perceptrons of one shape as one module, so that they share each step's calls."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

# The spread of the cosines' first frequencies, in radians for each unit of a feature.
_FREQUENCY = 1.5


class Perceptrons(nn.Module):
    """Perceptrons whose outputs start at the rows of ``biases``, one row for each.

    The ``embedded`` features also enter through ``n_frequencies`` learned cosines each.
    """

    embedded: Tensor

    def __init__(
        self,
        widths: Sequence[int],
        biases: Tensor,
        embedded: Tensor,
        n_frequencies: int,
        dropout: float,
    ) -> None:
        super().__init__()
        n_copies, self.dropout = len(biases), dropout
        shape = n_copies, 1, n_frequencies, len(embedded)
        self.register_buffer("embedded", embedded)
        self.frequencies = nn.Parameter(_FREQUENCY * _uniform(shape, math.sqrt(3)))
        self.phases = nn.Parameter(_uniform(shape, math.pi))
        widths = [widths[0] + n_frequencies * len(embedded), *widths[1:]]
        # A factor for each input lets the network drop a useless one in a few steps.
        n_scales = widths[0] if len(embedded) else 0
        self.scales = nn.Parameter(biases.new_ones(n_copies, 1, n_scales))
        self.weights = nn.ParameterList(
            _uniform((n_copies, *sizes), sizes[0] ** -0.5) for sizes in pairwise(widths)
        )
        self.biases = nn.ParameterList(
            [biases.new_zeros(n_copies, 1, width) for width in widths[1:-1]]
            + [biases[:, None].clone()]
        )

    def forward(self, rows: Tensor) -> Tensor:
        """Score the rows, of which each copy takes an equal run, the first copy first."""
        first, *later = self.weights
        values: Tensor
        if rows.layout != torch.strided:
            values = _sparse_product(rows, first) + self.biases[0]
        else:
            rows = rows.view(len(first), -1, rows.shape[1])
            if len(self.embedded):
                numbers = rows.index_select(2, self.embedded)[:, :, None]
                waves = torch.addcmul(self.phases, numbers, self.frequencies).cos()
                rows, first = (
                    torch.cat([rows, waves.flatten(2)], 2),
                    first * self.scales.mT,
                )
            values = torch.baddbmm(self.biases[0], rows, first)
        for weight, bias in zip(later, list(self.biases)[1:], strict=True):
            values = values.relu()
            if (
                self.training and self.dropout
            ):  # The copies share one draw, which is dear.
                kept = torch.rand_like(values[:1]).ge_(self.dropout)
                values = values * kept.div_(1 - self.dropout)
            values = torch.baddbmm(bias, values, weight)
        return values


def _uniform(shape: tuple[int, ...], limit: float) -> Tensor:
    return torch.empty(shape, dtype=torch.float32).uniform_(-limit, limit)


def _sparse_product(rows: Tensor, weights: Tensor) -> Tensor:
    """Multiply each copy's rows, which are stored in order, by its weights."""
    (row, column), (n_copies, n_features, width) = rows._indices(), weights.shape
    starts = torch.searchsorted(row, torch.arange(len(rows), device=row.device))
    with torch.autocast(row.device.type, enabled=False):
        sums = embedding_bag(
            column + n_features * (row // (len(rows) // n_copies)),
            weights.flatten(0, 1),
            starts,
            mode="sum",
            per_sample_weights=rows._values(),
        )
    return torch.reshape(sums, (n_copies, -1, width))
