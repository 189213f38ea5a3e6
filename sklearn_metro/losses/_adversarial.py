"""The smooth adversarial losses, for networks."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ._ball import Ball
from ._comp_sum import in_full_precision
from ._multiclass import CompSumLoss, MulticlassLoss


class Inputs(NamedTuple):
    """A batch of rows, and the scores that a module gives to ``X + change``."""

    X: Tensor
    scores_after: Callable[[Tensor], Tensor]
    module: nn.Module


@dataclass(frozen=True)
class SmoothAdversarialLoss:
    """A loss of the clean row, plus ``nu`` times the largest change of its margins.

    The margins of a row of class ``y`` are ``h[y] - h[k]`` for the other classes ``k``.
    Their change is measured in the Euclidean norm. The largest one within a
    :class:`Ball` is searched for by projected gradient ascent from a random point,
    drawn from torch's global generator, with the module in evaluation mode.

    Parameters
    ----------
    loss : MulticlassLoss, default=CompSumLoss()
        The loss of the clean row. The default, cross-entropy, gives the comp-sum form;
        a :class:`SumLoss` gives the sum form (PSAL) of the paper.
    nu : float or "auto", default="auto"
        The weight of the change. Raise it for robustness, and lower it for clean
        accuracy. "auto" is ``0.3 / sqrt(n_classes - 1)``, since the norm grows with the
        number of margins. The theory's bounds need ``sqrt(n_classes - 1)`` or more, which
        tends to make a network constant; the default is outside that guarantee.
    n_steps : int, default=7
        The steps of the ascent, each one pass forward and back through the module.

    References
    ----------
    P. Awasthi, A. Mao, M. Mohri and Y. Zhong, "Theoretically Grounded Loss Functions
    and Algorithms for Adversarial Robustness", AISTATS 2023.

    Examples
    --------
    >>> import torch
    >>> from sklearn_metro.losses import Ball, SmoothAdversarialLoss
    >>> module, X, y = torch.nn.Linear(4, 3), torch.rand(8, 4), torch.arange(8) % 3
    >>> losses = SmoothAdversarialLoss()(module, X, y, Ball(0.1, feature_limits=(0, 1)))
    >>> losses.shape
    torch.Size([8])
    >>> losses.mean().backward()
    """

    loss: MulticlassLoss = field(default_factory=CompSumLoss)
    nu: float | str = "auto"
    n_steps: int = 7

    def __post_init__(self) -> None:
        if not isinstance(self.loss, MulticlassLoss):
            raise TypeError(
                "loss must be a MulticlassLoss, such as CompSumLoss() or "
                f"SumLoss('logistic'); got {self.loss!r}."
            )
        is_weight = isinstance(self.nu, Real) and 0 <= float(self.nu) < math.inf
        if not is_weight and self.nu != "auto":
            raise ValueError(
                f"nu must be 'auto' or a finite number, 0 or more; got {self.nu!r}."
            )
        if not (isinstance(self.n_steps, Integral) and self.n_steps >= 1):
            raise ValueError(
                f"n_steps must be an integer, 1 or more; got {self.n_steps!r}."
            )

    def __call__(self, module: nn.Module, X: Tensor, y: Tensor, ball: Ball) -> Tensor:
        """Return the loss of each row.

        Parameters
        ----------
        module : torch.nn.Module
            Maps X to raw scores of shape (n_samples, n_classes). For two classes it may
            give one score for each row, positive for class 1.
        X : Tensor of shape (n_samples, ...)
            The rows, in floating point.
        y : Tensor of shape (n_samples,)
            Their class indices.
        ball : Ball
            What the adversary may do, in the units of X.

        Returns
        -------
        Tensor of shape (n_samples,)
            The losses, differentiable in the parameters of the module.
        """
        check_movable(X)
        scores = by_class(module(X))
        if y.shape != X.shape[:1]:
            raise ValueError(
                f"y must hold one class index for each of the {len(X)} rows; its shape "
                f"is {tuple(y.shape)}."
            )
        if ((y < 0) | (y >= scores.shape[1])).any():
            raise ValueError(
                f"y must hold class indices from 0 to {scores.shape[1] - 1}."
            )
        if not isinstance(ball, Ball):
            raise TypeError(f"ball must be a Ball, such as Ball(0.1); got {ball!r}.")
        inputs = Inputs(X, lambda change: module(X + change), module)
        return self._of_scores(scores, y, inputs, ball)

    def _of_scores(
        self, scores: Tensor, y: Tensor, inputs: Inputs, ball: Ball
    ) -> Tensor:
        """Return the losses of rows whose clean scores are known already."""
        scores, y = by_class(scores), y.long()
        if type(self.loss).__call__ is MulticlassLoss.__call__:
            # Its check of the classes would make a device wait for each batch.
            classes = torch.arange(scores.shape[1], device=scores.device)
            clean = self.loss._of_mask(scores, y[:, None] == classes)
        else:
            clean = self.loss(scores, y)
        n_margins = scores.shape[1] - 1
        nu = 0.3 / math.sqrt(n_margins) if isinstance(self.nu, str) else self.nu
        if nu == 0 or ball.epsilon == 0:
            return clean

        def squared_change(before: Tensor, change: Tensor) -> Tensor:
            moved = by_class(inputs.scores_after(change)) - before
            return (moved - moved.gather(1, y[:, None])).square().sum(1)

        with _evaluating(inputs.module):
            with torch.no_grad():  # Without dropout these differ from the scores given.
                steady = by_class(inputs.scores_after(torch.zeros_like(inputs.X)))
            worst = ball._ascend(
                inputs.X.detach(),
                lambda change: squared_change(steady, change),
                [2.5 / self.n_steps] * self.n_steps,
                random_start=True,
            )
        return clean + nu * (squared_change(scores, worst) + 1e-12).sqrt()


def by_class(scores: Tensor) -> Tensor:
    """Return one score for each class; a lone score is the lead of class 1."""
    scores = in_full_precision(scores[:, None] if scores.ndim == 1 else scores)
    return pad(scores, (1, 0)) if scores.shape[1] == 1 else scores


def check_movable(X: Tensor) -> None:
    """Refuse rows along which there is no gradient."""
    if not X.is_floating_point():
        raise ValueError(
            f"The module reads X as {X.dtype}, as for an embedding, but an adversary "
            "moves rows by real amounts. Pass the embedded rows, in floating point."
        )


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    """Switch off dropout and batch statistics, and give each part its own mode back."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training
