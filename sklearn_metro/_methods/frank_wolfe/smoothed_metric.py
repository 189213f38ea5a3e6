"""What Frank-Wolfe climbs: a metric of smoothed estimates of the counts."""

import torch
from torch import Tensor

from ..._fitting.calibration import correction
from ...metrics._at_k import AtKMetric, Tally
from ...metrics._counts import Counts, label_counts
from .rows import Rule, Sums, TuningRows

COUNTS = ("calibrated", "expected", "empirical")

# The expected hits at which a label's own record counts as much as that of its peers,
# and at which the record of a group of peers counts as much as the marginals.
_LABEL_TRUST, _GROUP_TRUST = 30.0, 10.0
# Keeps roots and ratios differentiable where there is no smoothing.
_TINY = 1e-9


def peer_ratios(sums: Sums, positives: Tensor) -> Tensor:
    """Return the true hits per expected hit among labels of like frequency."""

    def group(count: Tensor) -> Tensor:
        return (count.clamp(min=0) + 1 + 1e-6).log2().long()

    def totals(groups: Tensor, values: Tensor) -> Tensor:
        return values.new_zeros(size).scatter_add_(0, groups, values)

    own = group(positives)
    size = int(own.max()) + 1
    # A new row is not in its labels' counts, so a hit is filed without its own row.
    hits = totals(group(positives - 1), sums.hits)
    return correction(hits, totals(own, sums.expected_hits), _GROUP_TRUST)[own]


class SmoothedMetric:
    """The metric as Frank-Wolfe sees it, and the rule that raises it fastest.

    ``ratios`` is each label's prior for the true hits per expected hit, where the
    counts are calibrated.
    """

    def __init__(
        self,
        metric: AtKMetric,
        rows: TuningRows,
        counts: str,
        smoothing: float,
        ratios: Tensor | float = 1.0,
        *,
        zero_division: float,
    ) -> None:
        self._zero_division = zero_division
        self.metric, self._rows, self._counts = metric, rows, counts
        self._smoothing, self._ratios = smoothing, ratios
        self._per_hit = 1 / max(float(rows.positives.sum()), _TINY)

    def _scales(self, sums: Sums) -> Tensor | float:
        """Return the factors that turn marginals into chances of a hit."""
        if self._counts != "calibrated":
            return 1.0
        expected = self._ratios * sums.expected_hits
        return self._ratios * correction(sums.hits, expected, _LABEL_TRUST)

    def _estimate(self, sums: Sums) -> Counts:
        hits = sums.hits
        if self._counts != "empirical":
            hits = (self._scales(sums) * sums.expected_hits).minimum(sums.predicted)
        rows = self._rows
        tp, fp, fn, tn = label_counts(hits, sums.predicted, rows.sizes, rows.total)
        errors = self._smoothing / 2 + _TINY
        # The share of a hit keeps the slope of a root finite for a label with none.
        return Counts(tp + errors / 100, fp + errors, fn + errors, tn + _TINY)

    def _tally(self, counts: Counts, missed: Tensor, recalled: Tensor) -> Tally:
        n_slots = self._rows.total * self._rows.k
        return Tally(
            counts,
            missed,
            recalled,
            n_slots,
            len(missed),
            zero_division=self._zero_division,
        )

    def _value(self, counts: Counts) -> Tensor:
        # Hits are taken to be Poisson, and to add alike to instance recall.
        missed, recalled = (-counts.tp).exp(), counts.tp * self._per_hit
        return self.metric(self._tally(counts, missed, recalled))

    def __call__(self, sums: Sums) -> float:
        """Return the objective."""
        return float(self._value(self._estimate(sums)))

    def score(self, sums: Sums) -> float:
        """Return the plain metric of the true counts."""
        rows = self._rows
        counts = label_counts(sums.hits, sums.predicted, rows.positives, rows.total)
        missed = (sums.hits == 0).to(sums.hits.dtype)
        recalled = sums.recalled + self._zero_division * rows.empty / len(missed)
        return float(self.metric(self._tally(counts, missed, recalled)))

    def gradient(self, sums: Sums) -> Rule:
        """Return the gains of the objective's linearisation at these sums."""
        with torch.enable_grad():
            counts = Counts(*(c.requires_grad_() for c in self._estimate(sums)))
            value = self._value(counts)
        tp, fp, fn, tn = torch.autograd.grad(value, counts, materialize_grads=True)
        rule = Rule((tp - fp - fn + tn) * self._scales(sums), fp - tn)
        if not (value.isfinite() and all(part.isfinite().all() for part in rule)):
            raise ValueError(
                "The metric or its gradient is NaN or infinite. Keep its denominators "
                "and the arguments of its roots and logarithms above 0."
            )
        return rule
