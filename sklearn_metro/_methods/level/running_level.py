"""The objective of a network that finds its level as it trains."""

from scipy import sparse
from torch import Tensor, nn

from ..._inputs.weights import as_row_counts
from ...decoding._tuners import ThresholdTuner
from ...losses import MarginLoss, MultilabelMetricLoss
from ...models._objectives import RowObjective, Task


class _RunningLevel(nn.Module):
    def __init__(self, criterion: MultilabelMetricLoss) -> None:
        super().__init__()
        self.criterion = criterion

    def forward(self, scores: Tensor, targets: Tensor) -> Tensor:
        # The sum over the labels, as in a margin objective, so a penalty means the same.
        means = self.criterion._row_losses(scores, targets[:, :-1] > 0, targets[:, -1])
        return means * scores.shape[1]


def running_level_objective(
    task: Task, tuner: ThresholdTuner, loss: MarginLoss
) -> RowObjective:
    """Return the objective; its targets carry the rows' weights, for the counts."""
    average = "macro" if tuner.macro else "micro"
    criterion = MultilabelMetricLoss(tuner.metric, average=average, loss=loss)
    weight = sparse.csr_array(as_row_counts(task.weight)[:, None])
    targets = sparse.hstack([task.labels, weight], format="csr", dtype="float32")
    return RowObjective(_RunningLevel(criterion), targets, task.labels.shape[1])
