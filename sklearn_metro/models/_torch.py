"""A user's own torch module, from a factory or inside a skorch net."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
import torch
from joblib import effective_n_jobs
from numpy.typing import NDArray
from sklearn.base import clone
from torch import Tensor, nn

from .._tensors import CPU, to_numpy
from ._base import Trainer
from ._network._forward import Reader, Trained, module_scores, output_scores, reader_for
from ._network._process_group import ProcessGroup
from ._network._trainer import AdamModel, NetworkModel
from ._objectives import Task


class TorchModel(AdamModel):
    """Any torch module, trained through skorch with Adam.

    One module is trained on each fold. It stops early on the metric of that fold's
    held-out rows, and keeps its best epoch. It gets X unscaled, in its own shape (images
    included) and in its float type, but integers stay integers if it has an embedding;
    sparse rows arrive dense. For another
    optimiser, a schedule or callbacks, pass a skorch net as ``estimator`` instead.

    Parameters
    ----------
    factory : callable
        ``factory(n_features, n_outputs)`` returns a new module; ``n_features`` is
        ``X.shape[1]``, so the number of channels for images. For one output the module
        may give two logits instead; a final sigmoid or softmax is undone. To be
        pickled, the factory must be importable: not a lambda.
    alpha : float, default=1e-4
        The loss has ``alpha / 2`` times the squared weights added, biases excluded.
    learning_rate : float, default=0.003
        Adam's step size.
    batch_size : "auto" or int, default="auto"
        The most rows in one step. "auto" is a sixteenth of the rows, from 16 to 512.
    max_epochs : int, default=200
        Limit on the passes over the data, for each module.
    n_iter_no_change : int, default=10
        Training stops after this many epochs in which neither the held-out metric nor
        the held-out loss has improved.
    mixed_precision : bool, default=False
        Whether the training steps compute in bfloat16, for a device that is faster at
        it. The weights, the loss and all scoring keep their full precision.

    Attributes
    ----------
    module_ : torch.nn.Module
        The trained module, on the CPU and in evaluation mode.
    activation_ : {"sigmoid", "softmax"} or None
        What the module ends in, which is undone to get raw scores.
    n_outputs_ : int
        The number of scores for each row.
    row_shape_ : tuple of int
        The shape of one row of X.
    n_iter_ : int
        Number of epochs run.
    n_features_in_ : int
        Length of the second axis of X.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from torch import nn
    >>> from sklearn_metro import METROClassifier
    >>> from sklearn_metro.models import TorchModel
    >>> def convnet(n_channels, n_outputs):
    ...     layers = nn.Conv2d(n_channels, 4, 3), nn.ReLU(), nn.Flatten()
    ...     return nn.Sequential(*layers, nn.Linear(4 * 6 * 6, n_outputs))
    >>> digits = load_digits()
    >>> X, y = digits.images[:, None] / 16, digits.target == 0
    >>> METROClassifier(TorchModel(convnet), cv=0.25).fit(X, y).score(X, y) > 0.95
    True
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **AdamModel._parameter_constraints,
        "factory": [callable],
    }

    module_: nn.Module

    def __init__(
        self,
        factory: Callable[[int, int], nn.Module],
        *,
        alpha: float = 1e-4,
        learning_rate: float = 0.003,
        batch_size: int | str = "auto",
        max_epochs: int = 200,
        n_iter_no_change: int = 10,
        mixed_precision: bool = False,
    ) -> None:
        self.factory = factory
        self.alpha = alpha
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.n_iter_no_change = n_iter_no_change
        self.mixed_precision = mixed_precision

    def _module(self, X: Any, n_outputs: int, device: torch.device) -> nn.Module:
        is_module = isinstance(self.factory, nn.Module)
        module = None if is_module else self.factory(X.shape[1], n_outputs)
        if not isinstance(module, nn.Module):
            raise TypeError(
                "factory must be a function or class such that factory(n_features, "
                "n_outputs) returns a new torch module."
            )
        return module

    def _fitted(self, trained: Trained, reader: Reader | None, X: Any) -> "TorchModel":
        fitted: TorchModel = clone(self)
        fitted.module_, fitted.activation_ = trained.module, trained.activation
        fitted.n_outputs_ = trained.held_out.shape[1]
        fitted.n_iter_, fitted.n_features_in_ = trained.n_epochs, X.shape[1]
        fitted.row_shape_ = tuple(X.shape[1:])
        return fitted

    def _scores(self, X: Any, device: torch.device) -> NDArray[np.float64]:
        if X.shape[1:] != self.row_shape_:
            raise ValueError(
                f"The rows of X have shape {X.shape[1:]}, but the module was trained on "
                f"{self.row_shape_}."
            )
        module = self._module_on(device)
        scores = module_scores(
            module,
            reader_for(module, X),
            X,
            activation=self.activation_,
            n_outputs=self.n_outputs_,
            batch_size=512 if self.batch_size == "auto" else int(self.batch_size),
            device=device,
        )
        return to_numpy(scores).astype(np.float64)

    def _differentiable(self, like: Tensor) -> Callable[[Tensor], Tensor]:
        module = self._module_on(like.device)
        dtype = next(module.parameters()).dtype
        return lambda X: output_scores(
            module(X.to(dtype)), self.activation_, self.n_outputs_
        ).to(like.dtype)

    def _module_on(self, device: torch.device) -> nn.Module:
        # A copy goes to the device, so that the fitted state stays on the CPU.
        return self.module_ if device == CPU else deepcopy(self.module_).to(device)


class SkorchModel(NetworkModel):
    """A user's skorch net. Its fitted copies are :class:`TorchModel` instances."""

    def __init__(self, net: Any) -> None:
        self.net = net

    def _check_task(self, *, weighted: bool, device: torch.device | None) -> None:
        from ._network._skorch import check_user_net

        check_user_net(self.net)

    def _trainer(self, task: Task) -> Trainer[Any]:
        if ProcessGroup(self.net).size > 1 and effective_n_jobs(task.n_jobs) > 1:
            raise ValueError(
                "The processes of an accelerator train one net at a time, together. "
                "Leave n_jobs at None."
            )
        return super()._trainer(task)

    def _net(self, task: Task, n_outputs: int) -> Any:
        return self.net

    def _patience(self) -> float:
        return 10

    def _fitted(self, trained: Trained, reader: Reader | None, X: Any) -> TorchModel:
        size = self.net.batch_size
        holder = TorchModel(
            type(trained.module), batch_size=size if size > 0 else "auto"
        )
        return holder._fitted(trained, reader, X)
