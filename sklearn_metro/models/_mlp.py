"""A multi-layer perceptron."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import clone
from torch import Tensor, nn

from .._compat import Interval, StrOptions
from .._inputs.memory import check_memory
from .._tensors import CPU, row_blocks, to_numpy, to_tensor
from ._network._forward import Reader, Trained
from ._network._trainer import AdamModel
from ._objectives import Task
from ._scaling import feature_moments, feature_units


class MLPModel(AdamModel):
    """A multi-layer perceptron with ReLU units, trained through skorch with Adam.

    One network is trained on each fold. It stops early on the metric of that fold's
    held-out rows, and keeps its best epoch. Image-shaped X is flattened.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(100,)
        The width of each hidden layer.
    alpha : float, default=1e-4
        The loss has ``alpha / 2`` times the squared weights added, biases excluded.
    standardize : "auto" or bool, default="auto"
        Whether the network sees centred features of unit variance. "auto" follows the
        rule of :class:`LinearModel`. ``coefs_`` is always in the units of X.
    learning_rate : float, default=0.01
        Adam's step size.
    batch_size : "auto" or int, default="auto"
        The most rows in one step. "auto" is a sixteenth of the rows, from 16 to 512.
    max_epochs : int, default=200
        Limit on the passes over the data, for each network.
    n_iter_no_change : int, default=10
        Training stops after this many epochs in which neither the held-out metric nor
        the held-out loss has improved.
    mixed_precision : bool, default=False
        Whether the training steps compute in bfloat16, for a device that is faster at
        it. The weights, the loss, all scoring and the product with a sparse X keep their
        full precision.

    Attributes
    ----------
    coefs_ : list of ndarray
        Each layer's weights, of shape (n_inputs, n_outputs).
    intercepts_ : list of ndarray
        Each layer's biases.
    n_iter_ : int
        Number of epochs run.
    n_features_in_ : int
        Length of the second axis of X.

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> from sklearn_metro import METROClassifier
    >>> from sklearn_metro.models import MLPModel
    >>> X, y = make_circles((180, 20), factor=0.3, noise=0.05, random_state=0)
    >>> METROClassifier(MLPModel(16), cv=0.25).fit(X, y).score(X, y)
    1.0
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **AdamModel._parameter_constraints,
        "hidden_layer_sizes": [
            "array-like",
            Interval(Integral, 1, None, closed="left"),
        ],
        "standardize": [StrOptions({"auto"}), "boolean"],
    }

    coefs_: list[NDArray[np.float64]]
    intercepts_: list[NDArray[np.float64]]

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (100,),
        *,
        alpha: float = 1e-4,
        standardize: bool | str = "auto",
        learning_rate: float = 0.01,
        batch_size: int | str = "auto",
        max_epochs: int = 200,
        n_iter_no_change: int = 10,
        mixed_precision: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.alpha = alpha
        self.standardize = standardize
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.n_iter_no_change = n_iter_no_change
        self.mixed_precision = mixed_precision

    def _module(self, X: Any, n_outputs: int, device: torch.device) -> nn.Module:
        hidden = np.atleast_1d(self.hidden_layer_sizes).tolist()
        if not all(isinstance(width, int) and width > 0 for width in hidden):
            raise ValueError(
                f"hidden_layer_sizes must hold positive integers; got {hidden}."
            )
        widths = [math.prod(X.shape[1:]), *hidden, n_outputs]
        # Each weight has a gradient, Adam's two moments, a running average and a best copy.
        # It is made on the CPU, and kept there in float64.
        for where, n_bytes in {CPU: 12, device: 24}.items():
            check_memory(
                n_bytes * sum(map(math.prod, pairwise(widths))),
                f"A network with layers of {widths} units",
                "Use smaller hidden_layer_sizes, or fewer features.",
                where,
            )
        layers: list[nn.Module] = []
        for sizes in pairwise(widths):
            layers += [_Linear(*sizes, dtype=torch.float32), nn.ReLU()]
        return nn.Sequential(*layers[:-1])

    def _reader(self, task: Task) -> Reader:
        moments = feature_moments(_flatten(task.X), task.weight)
        units = feature_units(moments, self.standardize)
        if task.reach is not None and self.standardize:
            # Scaling up a feature that hardly varies would scale up the attack on it.
            units = np.hypot(units, task.reach)
        # A constant feature says nothing, and its untrained weights would add noise.
        factor = (moments.std > 0) / units
        # Features that are mostly zero are near their centre already.
        center = moments.mean * (moments.density > 0.5) * bool(self.standardize)
        return Reader(torch.float32, (center, factor))

    def _fitted(self, trained: Trained, reader: Reader | None, X: Any) -> "MLPModel":
        arrays = [to_numpy(p).astype(np.float64) for p in trained.module.parameters()]
        fitted: MLPModel = clone(self)
        fitted.coefs_, fitted.intercepts_ = [w.T for w in arrays[::2]], arrays[1::2]
        if reader is not None and reader.scaling is not None:
            center, factor = reader.scaling
            fitted.coefs_[0] *= factor[:, None]
            fitted.intercepts_[0] -= (fitted.coefs_[0].T * center).sum(axis=1)
        fitted.n_iter_, fitted.n_features_in_ = trained.n_epochs, X.shape[1]
        return fitted

    def _scores(self, X: Any, device: torch.device) -> NDArray[np.float64]:
        X = _flatten(X)
        if X.shape[1] != len(self.coefs_[0]):
            raise ValueError(
                f"Each row of X has {X.shape[1]} values, but the network was trained on "
                f"{len(self.coefs_[0])}."
            )
        scores = np.empty((X.shape[0], len(self.intercepts_[-1])))
        widest = max(map(len, self.intercepts_))
        for rows in row_blocks(len(scores), min(1024, 2**24 // widest)):
            values = X[rows] @ self.coefs_[0] + self.intercepts_[0]
            for coef, intercept in zip(
                self.coefs_[1:], self.intercepts_[1:], strict=True
            ):
                values = np.maximum(values, 0) @ coef + intercept
            scores[rows] = values
        return scores

    def _differentiable(self, like: Tensor) -> Callable[[Tensor], Tensor]:
        coefs, intercepts = (
            [to_tensor(array, like.dtype, like.device) for array in arrays]
            for arrays in (self.coefs_, self.intercepts_)
        )

        def scores(X: Tensor) -> Tensor:
            values = torch.addmm(intercepts[0], X.flatten(1), coefs[0])
            for coef, intercept in zip(coefs[1:], intercepts[1:], strict=True):
                values = torch.addmm(intercept, values.relu(), coef)
            return values

        return scores


class _Linear(nn.Linear):
    """A layer that multiplies sparse rows in float32: CUDA cannot in bfloat16."""

    def forward(self, input: Tensor) -> Tensor:
        if input.layout == torch.strided:
            return super().forward(input)
        with torch.autocast(input.device.type, enabled=False):
            return torch.addmm(self.bias, input, self.weight.T)


def _flatten(X: Any) -> Any:
    return X if sparse.issparse(X) else X.reshape(len(X), -1)
