"""Hand a chain to the trainer of its model."""

from collections.abc import Sequence

import torch

from ..._inputs.folds import Fold
from ..._inputs.sequences import Corpus
from .._base import Model
from .._linear import LinearModel
from .._network._trainer import AdamModel
from ._linear import fit_linear
from ._network import fit_networks
from ._objective import ChainLoss, FittedChain


def check_chain_model(model: Model, estimator: object) -> LinearModel | AdamModel:
    """Return the model, if it can be trained together with transitions."""
    if not isinstance(model, LinearModel | AdamModel):
        raise TypeError(
            f"A tagger trains its token scores together with the transitions, which "
            f"{type(estimator).__name__} cannot do. estimator must be None, a LinearModel, "
            "an MLPModel, or a TorchModel for a module of your own."
        )
    return model


def fit_chain(
    model: LinearModel | AdamModel,
    corpus: Corpus,
    loss: ChainLoss,
    folds: Sequence[Fold],
    *,
    seed: int,
    device: torch.device,
    n_jobs: int | None,
) -> FittedChain:
    """Train a linear model on all sequences, or a network on each fold."""
    if isinstance(model, LinearModel):
        return fit_linear(model, corpus, loss, seed=seed, device=device)
    return fit_networks(
        model, corpus, loss, folds, seed=seed, device=device, n_jobs=n_jobs
    )
