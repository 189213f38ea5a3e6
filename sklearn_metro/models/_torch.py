"""A user's own torch module, from a factory or inside a skorch net."""

from abc import abstractmethod
from collections.abc import Callable
from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
import torch
from joblib import effective_n_jobs
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from torch import Tensor, nn

from .._caller import warn
from .._inputs.batches import Collate
from .._inputs.module_inputs import ModuleInputs
from .._tensors import CPU, to_numpy
from ._base import Trainer
from ._network._forward import Reader, Trained, module_scores, output_scores, reader_for
from ._network._process_group import ProcessGroup
from ._network._trainer import AdamModel, NetworkModel
from ._objectives import Task

# The weights of a large module: a ResNet-18 and the smallest BERTs in use have more.
_LARGE = 10_000_000


class _UsersModule(NetworkModel):
    """A network that the user wrote, which can therefore read more than a table."""

    @property
    @abstractmethod
    def _collates(self) -> tuple[Collate | None, Collate | None]:
        """The collate functions of the rows that are trained on, and of all others."""

    def _check_features(self, owner: BaseEstimator, X: Any, *, reset: bool) -> Any:
        inputs = ModuleInputs.of(X, self._collates[1])
        if not reset:
            self._check_names(None if inputs is None else inputs.names)
        if inputs is None:
            return super()._check_features(owner, X, reset=reset)
        for collate in self._collates if reset else ():
            inputs.collated_by(collate).check_batches()
        return inputs

    def _check_names(self, names: list[str] | None) -> None:
        """Refuse other inputs than those of training."""

    def _reader(self, task: Task) -> None:
        if self._collates[1] is not None and not isinstance(task.X, ModuleInputs):
            raise ValueError(
                "This estimator cuts its batches from an array, so collate_fn would be "
                "ignored. Leave it out."
            )

    def _warn_if_large(self, module: nn.Module) -> None:
        if (size := sum(p.numel() for p in module.parameters())) >= _LARGE:
            warn(
                f"A module of {size / 1e6:,.0f} million weights is about to be trained "
                "several times, once for each fold and candidate. To train and keep just "
                "one, pass cv=0.2; also pass search='threshold' to METROClassifier, "
                "method='independent' to ExampleFClassifier, and a convex loss to "
                "SurrogateClassifier."
            )


class TorchModel(_UsersModule, AdamModel):
    """Any torch module, trained through skorch with Adam.

    One module is trained on each fold. It stops early on the metric of that fold's
    held-out rows, and keeps its best epoch. It gets X unscaled, in its own shape (images
    included) and in its float type, but integers stay integers if it has an embedding;
    sparse rows arrive dense. X may also be a dict of named inputs or a map-style
    ``Dataset``, as the :ref:`guide <deep_learning>` shows. For another optimiser, a
    schedule or callbacks, pass a skorch net as ``estimator`` instead.

    Parameters
    ----------
    factory : callable
        ``factory(n_features, n_outputs)`` returns a new module; ``n_features`` is
        ``X.shape[1]``, so the number of channels for images, and None for named inputs.
        The module returns scores, or an object that has them as ``logits``. For one
        output it may give two logits instead; a final sigmoid or softmax is undone. To be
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
    collate_fn : callable, default=None
        Makes a list of the items of X into a tensor or a dict of tensors, in the same
        order, as for a ``DataLoader``. X is then a ``Dataset``, named inputs, or a list of
        anything, such as texts. None stacks the items.

    Attributes
    ----------
    module_ : torch.nn.Module
        The trained module, on the CPU and in evaluation mode.
    activation_ : {"sigmoid", "softmax"} or None
        What the module ends in, which is undone to get raw scores.
    n_outputs_ : int
        The number of scores for each row.
    row_shape_ : tuple of int or None
        The shape of one row of X; None if X was no array, since its rows may then differ.
    n_iter_ : int
        Number of epochs run.
    n_features_in_ : int or None
        Length of the second axis of X; None for named inputs.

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
        "collate_fn": [callable, None],
    }

    module_: nn.Module
    _input_names_: list[str] | None

    def __init__(
        self,
        factory: Callable[[Any, int], nn.Module],
        *,
        alpha: float = 1e-4,
        learning_rate: float = 0.003,
        batch_size: int | str = "auto",
        max_epochs: int = 200,
        n_iter_no_change: int = 10,
        mixed_precision: bool = False,
        collate_fn: Collate | None = None,
    ) -> None:
        self.factory = factory
        self.alpha = alpha
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.n_iter_no_change = n_iter_no_change
        self.mixed_precision = mixed_precision
        self.collate_fn = collate_fn

    def _migrate_from_format_1(self) -> None:
        self.collate_fn = None
        if hasattr(self, "module_"):
            self._input_names_ = None

    @property
    def _collates(self) -> tuple[Collate | None, Collate | None]:
        return self.collate_fn, self.collate_fn

    def _check_names(self, names: list[str] | None) -> None:
        if names != (expected := getattr(self, "_input_names_", names)):
            given, trained = (each or "one unnamed input" for each in (names, expected))
            raise ValueError(f"X has {given}, but the module was trained on {trained}.")

    def _module(self, X: Any, n_outputs: int, device: torch.device) -> nn.Module:
        is_module = isinstance(self.factory, nn.Module)
        module = None if is_module else self.factory(_n_features(X), n_outputs)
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
        fitted.n_iter_, fitted.n_features_in_ = trained.n_epochs, _n_features(X)
        is_array = not isinstance(X, ModuleInputs)
        fitted.row_shape_ = _row_shape(X) if is_array else None
        fitted._input_names_ = None if is_array else X.names
        return fitted

    def _scores(self, X: Any, device: torch.device) -> NDArray[np.float64]:
        if self.row_shape_ not in (None, shape := _row_shape(X)):
            raise ValueError(
                f"The rows of X have shape {shape}, but the module was trained on "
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


def _row_shape(X: Any) -> tuple[int, ...] | None:
    return X.row_shape if isinstance(X, ModuleInputs) else tuple(X.shape[1:])


def _n_features(X: Any) -> int | None:
    return shape[0] if (shape := _row_shape(X)) else None


class SkorchModel(_UsersModule):
    """A user's skorch net. Its fitted copies are :class:`TorchModel` instances."""

    def __init__(self, net: Any) -> None:
        self.net = net

    @property
    def _collates(self) -> tuple[Collate | None, Collate | None]:
        train, valid = (
            getattr(self.net, f"iterator_{part}__collate_fn", None)
            for part in ("train", "valid")
        )
        return train, train if valid is None else valid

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
            type(trained.module),
            batch_size=size if size > 0 else "auto",
            collate_fn=self._collates[1],
        )
        return holder._fitted(trained, reader, X)
