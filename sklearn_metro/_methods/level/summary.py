"""What a fitted METRO keeps of its held-out scores, for probabilities and retuning."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from ..._fitting.bins import Bins, bin_many_classes, bin_two_classes, thin_by_rank
from ..._fitting.class_calibration import ClassCalibration, calibrate_classes
from ..._tensors import to_numpy, to_tensor
from ...decoding._threshold import all_cuts


class Summary(NamedTuple):
    """Binned scores, with classes in sorted order, as they were at the end of ``fit``.

    Retuning changes only the last three fields.
    """

    #: The held-out rows; None if there are too many classes.
    bins: Bins | None
    #: For two classes, the bins' rising edges, and the same rows as a linear model's own
    #: coefficients score them.
    edges: NDArray[np.float64] | None
    final: Bins | None
    calibration: ClassCalibration | None
    #: The weight in ``fit`` of one counted row.
    unit: float
    #: The reasons why a certificate from these rows would not hold.
    doubts: list[str]
    pos_label: Any
    #: How many times commoner each class is to be than it was in ``fit``.
    factors: NDArray[np.float64]
    #: Today's scores are ``slope * scores + shift``.
    slope: float = 1.0
    shift: Any = 0.0

    def to_state(self) -> dict[str, Any]:
        """Return plain values, so that a pickle names no private class."""
        parts = {name: getattr(self, name) for name in _PARTS}
        return self._asdict() | {
            name: part and tuple(part) for name, part in parts.items()
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo :meth:`to_state`."""
        parts = {
            name: state[name] and kind(*state[name]) for name, kind in _PARTS.items()
        }
        return cls(**state | parts)

    def calibrated(self) -> Self:
        """Return the summary with a calibration, which is made from the bins if need be."""
        if self.calibration is not None or self.bins is None:
            return self
        return self._replace(calibration=calibrate_classes(*self.bins))

    def log_probabilities(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the log-probability of each class, given today's scores."""
        assert self.calibration is not None
        logits = self.calibration.logits((scores - self.shift) / self.slope)
        return np.asarray(log_softmax(logits + np.log(self.factors), axis=1))


_PARTS: dict[str, Any] = {"bins": Bins, "final": Bins, "calibration": ClassCalibration}


def summarize(
    held_out: Bins, final_scores: NDArray[Any] | None, *, calibrate: bool, **fields: Any
) -> Summary:
    """Bin the held-out rows; ``final_scores`` are those of the model that will predict."""
    scores, codes, counts = held_out
    edges, final = None, None
    if scores.shape[1] > 1:
        bins = bin_many_classes(*held_out)
    else:
        cuts, above = all_cuts(
            to_tensor(scores[:, 0]), to_tensor(codes), to_tensor(counts)
        )
        flagged = to_numpy(above.tp + above.fp)
        edges = to_numpy(cuts)[thin_by_rank(flagged / flagged[-1])[::-1]]
        bins = bin_two_classes(edges, scores[:, 0], codes, counts)
        if final_scores is not None:
            final = bin_two_classes(edges, final_scores, codes, counts)
    calibration = calibrate_classes(*(bins or held_out)) if calibrate else None
    factors = np.ones(max(scores.shape[1], 2))
    return Summary(bins, edges, final, calibration, factors=factors, **fields)
