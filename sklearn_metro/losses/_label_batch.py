"""Check a batch of a multi-label loss: its scores, its targets and their mask."""

import torch
from torch import Tensor

from ._comp_sum import in_full_precision
from ._cost_sensitive import single_score


def label_batch(
    scores: Tensor, y: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Return the scores, targets and mask as matrices; two classes are one label.

    The targets are booleans or probabilities. Unknown ones are 0, and so are their scores.
    """
    for name, value in {"scores": scores, "y": y, "mask": mask}.items():
        if not (isinstance(value, Tensor) or (value is None and name == "mask")):
            raise TypeError(
                f"{name} must be a torch tensor; got {type(value).__name__}."
            )
    mask = None if mask is None else _known(mask, y)
    if y.ndim == 1:
        scores, y = single_score(scores)[:, None], y[:, None]
        mask = None if mask is None else mask[:, None]
    check_shapes(scores, y)
    scores = in_full_precision(scores if mask is None else scores.where(mask, 0))
    return scores, _targets(y, mask), mask


def check_shapes(scores: Tensor, y: Tensor) -> None:
    if scores.ndim != 2 or scores.shape != y.shape:
        raise ValueError(
            "scores and y must both have the shape (n_samples, n_labels); got "
            f"{tuple(scores.shape)} and {tuple(y.shape)}."
        )


def _targets(y: Tensor, mask: Tensor | None) -> Tensor:
    """Return labels as booleans, or else as probabilities; unknown ones are 0."""
    if mask is not None:
        y = y.where(mask, y.new_zeros(()))
    if y.dtype == torch.bool or ((y == 0) | (y == 1)).all():
        return y == 1
    if ((y >= 0) & (y <= 1)).all():
        return y
    is_signed = y.abs() == 1
    if not (is_signed if mask is None else is_signed | ~mask).all():
        raise ValueError(
            f"y must be in [0, 1] or {{-1, 1}}; got {y.unique()[:10].tolist()}. To leave "
            "unknown labels out, pass a mask that is true where a label is known."
        )
    return y == 1


def _known(mask: Tensor, y: Tensor) -> Tensor:
    if mask.shape != y.shape:
        raise ValueError(
            f"mask has shape {tuple(mask.shape)}, but y has {tuple(y.shape)}."
        )
    if mask.dtype != torch.bool and not ((mask == 0) | (mask == 1)).all():
        raise ValueError("mask must hold booleans, or 0 and 1.")
    return mask != 0
