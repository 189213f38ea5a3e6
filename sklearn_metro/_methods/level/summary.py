"""What a fitted METRO keeps of its held-out scores, for probabilities and retuning."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from ..._fitting.bins import Bins, bin_many_classes, bin_two_classes, thin_by_rank
from ..._fitting.class_calibration import calibrate_classes
from ..._fitting.cross_fit import CrossFitter
from ..._inputs.weights import as_row_counts
from ..._tensors import to_numpy, to_tensor
from ...decoding._threshold import all_cuts
from ...models._base import Blend
from ...models._class_calibration import ClassCalibration
from ...models._objectives import Task
from .certificate import certificate_doubts, final_scores, unflattered
from .goal import Goal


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
    #: The count that one independent row of each class has; 1 without sampling weights.
    row_counts: NDArray[np.float64]
    #: Whether a refit has scores of another scale than the bins.
    is_stale: bool
    #: The reasons why a certificate from these rows would not hold.
    doubts: list[str]
    pos_label: Any
    #: If the scores were calibrated: what to add to that of two classes, for the log-odds.
    to_log_odds: float | None
    #: How many times commoner each class is to be than it was in ``fit``.
    factors: NDArray[np.float64]
    #: Today's scores are ``slope * scores + shift``.
    slope: float = 1.0
    shift: Any = 0.0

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


def summarize(
    fitter: CrossFitter,
    task: Task,
    held_out: Bins,
    models: Blend,
    goal: Goal,
    weight_type: str,
    *,
    calibrate: bool,
    is_stale: bool,
    to_log_odds: float | None,
) -> Summary:
    """Bin the held-out rows of some fitted models; of two classes, the positive is last."""
    scores, codes, counts = held_out
    edges, final, doubts, n_classes = None, None, [], max(scores.shape[1], 2)
    if n_classes > 2:
        bins = bin_many_classes(*held_out)
    else:
        signed, codes = goal.sign * scores[:, 0], codes == (goal.sign > 0)
        cuts, above = all_cuts(*map(to_tensor, (signed, codes, counts)))
        flagged = to_numpy(above.tp + above.fp)
        edges = to_numpy(cuts)[thin_by_rank(flagged / flagged[-1])[::-1]]
        bins = bin_two_classes(edges, signed, codes, counts)
        doubts = certificate_doubts(fitter, task, weight_type)
        del signed
        if fitter.can.linear:
            own = unflattered(
                final_scores(fitter, models), held_out, fitter.held_out_rows
            )
            final = bin_two_classes(
                edges, np.multiply(own, goal.sign, own), codes, counts
            )

    row_counts = np.ones(n_classes)
    if weight_type == "sampling":
        weight = as_row_counts(task.weight)
        row_counts = _effective_counts(weight, task.y, n_classes)
        if not np.allclose(weight, row_counts[task.y] * (weight > 0)):
            doubts.append(
                "The sampling weights differ within a class, which the summary does not "
                "keep. Fit for the limit itself."
            )
    return Summary(
        bins,
        edges,
        final,
        calibrate_classes(*(bins or held_out)) if calibrate else None,
        float(task.weight.sum() / counts.sum()),
        row_counts,
        is_stale,
        doubts,
        goal.pos_label,
        to_log_odds,
        np.ones(n_classes),
    )


def _effective_counts(counts: NDArray[np.float64], codes: Any, n_classes: int) -> Any:
    """Return the count of one independent row in each class, given sampling weights.

    A class is worth its total count over this many rows (Kish's effective size).
    """
    totals, squares = (
        np.bincount(codes, each, n_classes) for each in (counts, counts**2)
    )
    return np.divide(squares, totals, out=np.ones(n_classes), where=totals > 0)
