"""A metric as it applies to the classes at hand: its average, and its positive class."""

from typing import Any, NamedTuple

from ..._inputs.labels import check_at_most_two, positive_label
from ...metrics._base import Metric
from ...metrics._classes import ClassMetric
from ...metrics._costs import CostMatrix
from ...metrics._names import AnyMetric


class Goal(NamedTuple):
    """What one class a row is judged by.

    For two classes ``metric`` reads the counts of one of them: of the second if ``sign``
    is 1, and of the first if it is -1. For more, it is a ``ClassMetric``.
    """

    metric: Any
    average: str
    pos_label: Any = None
    sign: int = 1


def make_goal(
    metric: AnyMetric,
    classes: list[Any],
    totals: Any,
    *,
    average: str,
    pos_label: Any,
    usual_label: Any,
    zero_division: float,
) -> Goal:
    """Return the goal for the sorted classes, given the total weight of each.

    If the metric needs a positive class and none is named, ``usual_label`` is taken.
    """
    if average == "binary":
        check_at_most_two(classes)
    if average in ("auto", "binary"):
        has_positive = len(classes) <= 2 and not isinstance(metric, CostMatrix)
        average = "binary" if has_positive else "macro"
    if average == "binary":
        named = usual_label if pos_label is None else pos_label
        pos_label = positive_label(classes, totals, named)
        sign = 1 if pos_label == classes[1] else -1
        if isinstance(metric, Metric):
            metric._check_trainable(float(totals[::sign][1] / totals.sum()))
        return Goal(metric, average, pos_label, sign)
    if pos_label is not None:
        raise ValueError(
            f"pos_label has no meaning for a metric of all {len(classes)} classes. "
            "Leave it out, and give it to any scorer or display that needs it, or pass "
            "y == label for the class that matters."
        )
    # Under an average neither class is special, and the level search assumes that the
    # positive class is the rare one.
    sign = 1 if len(classes) > 2 or totals[1] < totals[0] else -1
    averaged = ClassMetric(metric, classes[::sign], average, zero_division)
    averaged.check_trainable()
    return Goal(
        averaged if len(classes) > 2 else averaged.as_binary(), average, None, sign
    )
