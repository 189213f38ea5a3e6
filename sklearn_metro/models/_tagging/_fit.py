"""Hand a chain to the trainer of its model."""

from collections.abc import Sequence
from typing import Any

import torch

from ..._inputs.folds import Fold
from ..._inputs.sequences import Corpus
from ._linear import fit_linear
from ._network import fit_networks
from ._objective import ChainLoss, FittedChain


def fit_chain(
    model: Any,
    corpus: Corpus,
    loss: ChainLoss,
    folds: Sequence[Fold],
    *,
    seed: int,
    device: torch.device,
    n_jobs: int | None,
) -> FittedChain:
    """Train a model that has ``chains``: on all sequences, or a network on each fold."""
    if model._can.linear:
        return fit_linear(model, corpus, loss, seed=seed, device=device)
    return fit_networks(
        model, corpus, loss, folds, seed=seed, device=device, n_jobs=n_jobs
    )
