"""Weigh and combine the losses of the rows, as every loss function does."""

import torch
from torch import Tensor

_REDUCTIONS = ("mean", "sum", "none")


def check_reduction(reduction: str) -> None:
    """Refuse an unknown way to combine the rows."""
    if reduction not in _REDUCTIONS:
        raise ValueError(f"reduction must be one of {_REDUCTIONS}; got {reduction!r}.")


def reduce_rows(values: Tensor, sample_weight: Tensor | None, reduction: str) -> Tensor:
    """Weigh and combine the rows' losses; the mean of a batch without weight is 0."""
    check_reduction(reduction)
    if sample_weight is None:
        weight = torch.ones_like(values)
    else:
        weight = one_for_each_row("sample_weight", sample_weight, len(values))
        weight = weight.to(values.dtype)
        if not ((weight >= 0) & weight.isfinite()).all():
            raise ValueError("sample_weight must be finite and not negative.")
    values = values * weight
    if reduction == "none":
        return values
    if reduction == "sum":
        return values.sum()
    return values.sum() / weight.sum().clamp(min=torch.finfo(values.dtype).tiny)


def one_for_each_row(name: str, values: Tensor, n_rows: int) -> Tensor:
    """Return a vector or a column of values as a vector, if it has one for each row."""
    if not isinstance(values, Tensor):
        raise TypeError(f"{name} must be a torch tensor; got {type(values).__name__}.")
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{name} has shape {tuple(values.shape)}, but there are {n_rows} scores. "
            "Pass one value for each."
        )
    return values.reshape(n_rows)
