"""A multi-layer perceptron."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import clone
from torch import Tensor, nn

from .._compat import Interval, StrOptions
from .._inputs.features import dense
from .._inputs.memory import USE_TREE, check_memory
from .._inputs.pairs import Pairs
from .._tensors import CPU, row_blocks, spread_sample, to_numpy, to_tensor
from ._base import Trainer
from ._network._cycle import CycleTrainer
from ._network._forward import Reader, Trained
from ._network._perceptrons import Perceptrons
from ._network._trainer import AdamModel
from ._objectives import Task
from ._scaling import feature_moments, feature_units, is_mostly_zero

# The epochs of a cycle whose length is "auto".
_CYCLE = 30
_NARROWEST_IN_A_CYCLE = 64
_ROW_LENGTH = 10.0
# So many rows show which features take more than two values.
_ROWS_TO_SCREEN = 2000


class MLPModel(AdamModel):
    """A multi-layer perceptron with ReLU units.

    One network is trained on each fold, in one of two ways. At a constant rate, skorch
    trains each with Adam until the metric of its held-out rows stops improving. In a
    *cycle*, all folds are trained as one module: the outputs start at the priors, AdamW's
    rate rises and falls once, and a running average of the weights is kept from the epoch
    of least held-out loss. Image-shaped X is flattened.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(100,)
        The width of each hidden layer.
    alpha : float, default=1e-4
        The loss has ``alpha / 2`` times the squared weights added, biases excluded. In
        a cycle, ``6000 * alpha`` is AdamW's weight decay instead.
    standardize : "auto" or bool, default="auto"
        Whether the network sees centred features of unit variance. "auto" follows the
        rule of :class:`LinearModel`. ``coefs_`` is always in the units of X.
    learning_rate : float, default=0.01
        The step size; in a cycle, its peak.
    batch_size : "auto" or int, default="auto"
        The most rows in one step. "auto" is a sixteenth of the rows, from 16 to 512. In
        a cycle it is a thirty-second, from 32 to 1024.
    max_epochs : int, default=200
        Limit on the passes over the data, for each network.
    n_iter_no_change : int, default=10
        At a constant rate, training stops after this many epochs in which neither the
        held-out metric nor the held-out loss has improved.
    mixed_precision : bool, default=False
        Whether the training steps compute in bfloat16, for a device that is faster at
        it. The weights, the loss, all scoring and the product with a sparse X keep their
        full precision.
    cycle_epochs : "auto", int or None, default="auto"
        The length of the cycle, up to ``max_epochs``; None trains at a constant rate.
        "auto" is 30 with ``n_frequencies``, and for a matrix of labels if the hidden
        layers have 64 units or more, unless ``alpha`` is raised or ``learning_rate``
        lowered; otherwise it is None. In the robust classifier a cycle trains on all rows,
        and keeps its last epoch. The ranker and the tagger have no cycle.
    dropout : "auto" or float, default="auto"
        The share of the hidden units that each training row leaves out. "auto" is 0.5 for
        a matrix of labels in a cycle, and otherwise 0.
    n_frequencies : int, default=0
        The number of learned cosines of each feature that takes more than two values.
        They help the network to follow the sharp changes that tables often have, and 4 is
        a good start. They need a cycle, and a dense X.

    Attributes
    ----------
    coefs_ : list of ndarray
        Each layer's weights, of shape (n_inputs, n_outputs).
    intercepts_ : list of ndarray
        Each layer's biases.
    periodic_features_ : tuple of ndarray
        If any feature has cosines: ``(columns, frequencies, phases)``. The first layer
        then reads X, followed by ``cos(X[:, columns] * frequencies + phases)``.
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
        "cycle_epochs": [
            StrOptions({"auto"}),
            Interval(Integral, 1, None, closed="left"),
            None,
        ],
        "dropout": [StrOptions({"auto"}), Interval(Real, 0, 1, closed="left")],
        "n_frequencies": [Interval(Integral, 0, None, closed="left")],
    }

    coefs_: list[NDArray[np.float64]]
    intercepts_: list[NDArray[np.float64]]
    periodic_features_: tuple[NDArray[Any], ...]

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
        cycle_epochs: int | str | None = "auto",
        dropout: float | str = "auto",
        n_frequencies: int = 0,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.alpha = alpha
        self.standardize = standardize
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.n_iter_no_change = n_iter_no_change
        self.mixed_precision = mixed_precision
        self.cycle_epochs = cycle_epochs
        self.dropout = dropout
        self.n_frequencies = n_frequencies

    def _migrate_from_format_1(self) -> None:
        self.cycle_epochs, self.dropout, self.n_frequencies = "auto", "auto", 0

    def _trainer(self, task: Task) -> Trainer[Any]:
        n_epochs = self.cycle_epochs
        if n_epochs == "auto":
            # Other settings were chosen for a constant rate, and would cripple a cycle.
            # A narrow network cannot bear a cycle's dropout and weight decay either.
            narrowest = min(self._hidden_widths(), default=0)
            suits = (
                self.alpha <= 1e-4
                and self.learning_rate >= 0.01
                and narrowest >= _NARROWEST_IN_A_CYCLE
            )
            is_wanted = self.n_frequencies or (task.outputs == "labels" and suits)
            n_epochs = _CYCLE if is_wanted else None
        if n_epochs is None or isinstance(task.X, Pairs):
            return super()._trainer(task)
        return CycleTrainer(self, task, min(int(n_epochs), self.max_epochs))

    def _hidden_widths(self) -> list[int]:
        hidden: list[int] = np.atleast_1d(self.hidden_layer_sizes).tolist()
        if not all(isinstance(width, int) and width > 0 for width in hidden):
            raise ValueError(
                f"hidden_layer_sizes must hold positive integers; got {hidden}."
            )
        return hidden

    def _widths(
        self, X: Any, n_outputs: int, device: torch.device, n_copies: int = 1
    ) -> list[int]:
        """Return the width of each layer, if so many networks fit in memory."""
        widths = [math.prod(X.shape[1:]), *self._hidden_widths(), n_outputs]
        n_weights = sum(map(math.prod, pairwise(widths)))
        n_weights += self.n_frequencies * widths[0] * widths[1]
        # Each weight has a gradient, Adam's two moments, a running average and a best copy.
        # It is made on the CPU, and kept there in float64.
        for where, n_bytes in {CPU: 12, device: 24}.items():
            check_memory(
                n_bytes * n_copies * n_weights,
                f"A network with layers of {widths} units",
                "Use smaller hidden_layer_sizes, or fewer features."
                + f" {USE_TREE}" * (n_outputs > max(widths[1:-1], default=1)),
                where,
            )
        return widths

    def _module(self, X: Any, n_outputs: int, device: torch.device) -> nn.Module:
        if self.n_frequencies or self.cycle_epochs not in ("auto", None):
            raise ValueError(
                "cycle_epochs and n_frequencies need a cycle, which is off with "
                "cycle_epochs=None and in PreferenceRanker and SequenceTagger. Leave "
                "both at their defaults there."
            )
        layers: list[nn.Module] = []
        for sizes in pairwise(self._widths(X, n_outputs, device)):
            if layers:
                layers.append(nn.ReLU())
            if layers and self.dropout not in ("auto", 0):
                layers.append(nn.Dropout(float(self.dropout)))
            layers.append(_Linear(*sizes, dtype=torch.float32))
        return nn.Sequential(*layers)

    def _perceptrons(
        self, task: Task, biases: Tensor, embedded: NDArray[np.intp]
    ) -> Perceptrons:
        """Return the untrained networks of a cycle, whose outputs start at these biases."""
        n_copies, n_outputs = biases.shape
        device, dropout = task.device or CPU, self.dropout
        widths = self._widths(task.X, n_outputs, device, n_copies)
        size = self._cycle_batch_size(len(task.weight))
        check_memory(
            12 * n_copies * size * sum(widths[1:]),
            f"The networks' activations on batches of {size:,} rows",
            "Lower batch_size.",
            device,
        )
        if dropout == "auto":
            dropout = 0.5 if task.outputs == "labels" else 0.0
        return Perceptrons(
            widths, biases, to_tensor(embedded), self.n_frequencies, float(dropout)
        )

    def _cycle_batch_size(self, n_rows: int) -> int:
        automatic = min(max(n_rows // 32, 32), 1024)
        return min(
            automatic if self.batch_size == "auto" else int(self.batch_size), n_rows
        )

    def _embedded_features(self, task: Task) -> NDArray[np.intp]:
        """Return the features that get cosines."""
        if not self.n_frequencies:
            return np.empty(0, np.intp)
        if sparse.issparse(task.X):
            raise ValueError(
                "n_frequencies needs a dense X. Leave it at 0 for sparse rows."
            )
        rows = np.flatnonzero(task.weight)
        values = np.sort(
            _flatten(task.X[rows[spread_sample(len(rows), _ROWS_TO_SCREEN)]]), axis=0
        )
        return np.flatnonzero((values[1:] != values[:-1]).sum(axis=0) > 1)

    def _reader(self, task: Task, *, in_cycle: bool = False) -> Reader:
        moments = feature_moments(_flatten(task.X), task.weight)
        units = feature_units(moments, self.standardize)
        if task.reach is not None and self.standardize:
            # Scaling up a feature that hardly varies would scale up the attack on it.
            units = np.hypot(units, task.reach)
        # A constant feature says nothing, and its untrained weights would add noise.
        factor = (moments.std > 0) / units
        if in_cycle and self.standardize and is_mostly_zero(moments):
            # On rows of unit length, as TF-IDF has them, one cycle is too short to learn.
            factor *= _ROW_LENGTH / (np.linalg.norm(factor * moments.std) or 1.0)
        # Features that are mostly zero are near their centre already.
        center = moments.mean * (moments.density > 0.5) * bool(self.standardize)
        return Reader(torch.float32, (center, factor))

    def _fitted(self, trained: Trained, reader: Reader | None, X: Any) -> "MLPModel":
        arrays = [to_numpy(p).astype(np.float64) for p in trained.module.parameters()]
        coefs = [weight.T for weight in arrays[::2]]
        return self._holding(coefs, arrays[1::2], reader, X, trained.n_epochs)

    def _fitted_copy(
        self,
        parameters: dict[str, Tensor],
        embedded: NDArray[np.intp],
        reader: Reader,
        X: Any,
        n_epochs: int,
    ) -> "MLPModel":
        """Return a public model that holds one of the networks of a cycle."""
        arrays = {
            name: to_numpy(p[0]).astype(np.float64) for name, p in parameters.items()
        }
        coefs = [array for name, array in arrays.items() if name.startswith("weights")]
        biases = [
            array[0] for name, array in arrays.items() if name.startswith("biases")
        ]
        if not len(embedded):
            return self._holding(coefs, biases, reader, X, n_epochs)
        assert reader.scaling is not None
        coefs[0] *= arrays["scales"].T
        fitted, columns = (
            self._holding(coefs, biases, reader, X, n_epochs),
            np.tile(embedded, self.n_frequencies),
        )
        center, factor = (part[columns] for part in reader.scaling)
        frequencies = arrays["frequencies"].ravel() * factor
        fitted.periodic_features_ = (
            columns,
            frequencies,
            arrays["phases"].ravel() - center * frequencies,
        )
        return fitted

    def _holding(
        self,
        coefs: list[NDArray[np.float64]],
        intercepts: list[NDArray[np.float64]],
        reader: Reader | None,
        X: Any,
        n_epochs: int,
    ) -> "MLPModel":
        """Return a fitted copy of these layers, which are brought to the units of X."""
        if reader is not None and reader.scaling is not None:
            center, factor = reader.scaling
            coefs[0][: len(factor)] *= factor[:, None]
            intercepts[0] -= (coefs[0][: len(factor)].T * center).sum(axis=1)
        fitted: MLPModel = clone(self)
        fitted.coefs_, fitted.intercepts_ = coefs, intercepts
        fitted.n_iter_, fitted.n_features_in_ = n_epochs, X.shape[1]
        return fitted

    def _scores(self, X: Any, device: torch.device) -> NDArray[np.float64]:
        X = _flatten(X)
        columns, frequencies, phases = getattr(self, "periodic_features_", ((), (), ()))
        if X.shape[1] != (n_values := len(self.coefs_[0]) - len(columns)):
            raise ValueError(
                f"Each row of X has {X.shape[1]} values, but the network was trained on "
                f"{n_values}."
            )
        scores = np.empty((X.shape[0], len(self.intercepts_[-1])))
        widest = max(map(len, self.intercepts_))
        for rows in row_blocks(len(scores), min(1024, 2**24 // widest)):
            values = X[rows] @ self.coefs_[0][:n_values] + self.intercepts_[0]
            if len(columns):
                waves = np.cos(dense(X[rows])[:, columns] * frequencies + phases)
                values += waves @ self.coefs_[0][n_values:]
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

        columns, *waves = getattr(self, "periodic_features_", [None])
        waves = [to_tensor(array, like.dtype, like.device) for array in waves]

        def scores(X: Tensor) -> Tensor:
            X = X.flatten(1)
            if waves:
                X = torch.cat([X, (X[:, columns] * waves[0] + waves[1]).cos()], 1)
            values = torch.addmm(intercepts[0], X, coefs[0])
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
