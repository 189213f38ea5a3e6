"""A running average of a module's weights."""

from torch import nn

_EPOCHS = 3
_STATS = ("running_mean", "running_var")


class RunningAverage:
    """Averages the weights that are trained over about the last three epochs.

    Early on it looks back over a quarter of the steps, and so forgets the random start.
    """

    def __init__(self, module: nn.Module, steps_per_epoch: int) -> None:
        weights = [p.detach() for p in module.parameters() if p.requires_grad]
        # Batch statistics belong with the weights; other buffers may be infinite masks.
        weights += [b for name, b in module.named_buffers() if name.endswith(_STATS)]
        self._pairs = [(weight, weight.clone()) for weight in weights]
        self._longest, self._n_steps = _EPOCHS * steps_per_epoch, 0

    def update(self) -> None:
        """Take in the module's weights after a step."""
        span = min(1 + self._n_steps / 4, self._longest)
        self._n_steps += 1
        for weight, average in self._pairs:
            average.lerp_(weight, 1 / span)

    def swap(self) -> None:
        """Put the average in the module; a second call gives it its own weights back."""
        for weight, other in self._pairs:
            held = weight.clone()
            weight.copy_(other)
            other.copy_(held)
