"""Confusion counts."""

from typing import NamedTuple

import torch
from torch import Tensor


class Counts(NamedTuple):
    """Weighted numbers of true and false positives and negatives, of any one shape."""

    tp: Tensor
    fp: Tensor
    fn: Tensor
    tn: Tensor


def confusion_counts(positive: Tensor, flagged: Tensor, weight: Tensor) -> Counts:
    """Count boolean decisions against boolean labels, along the last axis."""
    cells = (
        positive & flagged,
        ~positive & flagged,
        positive & ~flagged,
        ~positive & ~flagged,
    )
    return Counts(*(torch.where(cell, weight, 0).sum(-1) for cell in cells))


def confusion_matrix(
    true: Tensor, predicted: Tensor, weight: Tensor, n_classes: int
) -> Tensor:
    """Return the weight of each true class (row) and predicted class (column)."""
    cells = torch.bincount(true * n_classes + predicted, weight, n_classes**2)
    return cells.reshape(n_classes, n_classes)


def class_counts(confusion: Tensor) -> Counts:
    """Return the counts of each class against the rest, along the last axis."""
    tp = confusion.diagonal(dim1=-2, dim2=-1)
    errors = confusion - torch.diag_embed(tp)
    fp, fn = errors.sum(-2), errors.sum(-1)
    tn = (tp + fn).sum(-1, keepdim=True) - (tp + fn) - fp
    return Counts(tp, fp, fn, tn.clamp(min=0))


def confusion_matrices(counts: Counts) -> Tensor:
    """Return binary counts as confusion matrices, with the positive class last."""
    tp, fp, fn, tn = torch.broadcast_tensors(*counts)
    return torch.stack([tn, fp, fn, tp], dim=-1).reshape(*tp.shape, 2, 2)


def label_counts(
    hits: Tensor, predicted: Tensor, positives: Tensor, total: float | Tensor
) -> Counts:
    """Complete the counts; rounding or an estimate of the hits makes none negative."""
    fp, fn = (predicted - hits).clamp(min=0), (positives - hits).clamp(min=0)
    return Counts(hits, fp, fn, (total - predicted - fn).clamp(min=0))
