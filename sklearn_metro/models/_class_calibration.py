"""A fitted calibration of the scores of classes; ``_fitting`` fits it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax


class ClassCalibration(NamedTuple):
    """A function's ``values`` at its ``knots`` (it is flat beyond), and the biases."""

    knots: NDArray[np.float64]
    values: NDArray[np.float64]
    biases: NDArray[np.float64]

    def logits(self, scores: NDArray[Any]) -> NDArray[np.float64]:
        """Return each class's log-probability, plus a constant of the row."""
        return np.asarray(
            np.interp(class_scores(scores), self.knots, self.values) + self.biases
        )


def class_scores(scores: NDArray[Any]) -> NDArray[Any]:
    """Return a score for each class, which a constant added to a row does not change."""
    if scores.shape[1] == 1:
        return np.column_stack([np.zeros(len(scores)), scores])
    return np.asarray(log_softmax(scores.astype(np.float64), axis=1))
