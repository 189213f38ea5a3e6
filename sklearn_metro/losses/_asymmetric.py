"""The asymmetric loss, for many labels of which few are on."""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ._label_batch import label_batch
from ._reduction import reduce_rows


def asymmetric_loss(
    scores: Tensor,
    y: Tensor,
    *,
    exponent: float = 4.0,
    probability_margin: float = 0.05,
    mask: Tensor | None = None,
    sample_weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Compute a cross-entropy in which easy negatives count for little.

    With ``p = sigmoid(score)``, a label that is on costs ``-ln(p)``. One that is off costs
    ``-q**exponent * ln(1 - q)``, where ``q = max(p - probability_margin, 0)``. The loss
    knows no metric and has no consistency bound, and its scores are not log-odds. Read more
    in the :ref:`guide <own_loop>`.

    Parameters
    ----------
    scores : Tensor of shape (n_samples, n_labels)
        Raw scores. For two classes, one score or two logits for each row.
    y : Tensor of shape (n_samples, n_labels), or (n_samples,) for two classes
        Labels in {0, 1} or {-1, 1}, booleans, or probabilities. A probability gives the
        expected loss.
    exponent : float, default=4.0
        How strongly easy negatives are discounted; not negative.
    probability_margin : float, default=0.05
        The probability below which a negative costs nothing, in [0, 1). With this and the
        exponent at 0, the loss is binary cross-entropy.
    mask : Tensor of the shape of y, default=None
        True where the label is known. An unknown label has the loss 0.
    sample_weight : Tensor of shape (n_samples,), default=None
        Non-negative weights of the rows.
    reduction : {"mean", "sum", "none"}, default="mean"
        How the rows' losses, each a mean over the labels, are combined.

    Returns
    -------
    Tensor
        A scalar, or one value for each row.

    References
    ----------
    E. Ben-Baruch, T. Ridnik and others, "Asymmetric Loss For Multi-Label Classification",
    arXiv:2009.14119. Its exponent for the labels that are on is 0 here.

    Examples
    --------
    >>> import torch
    >>> from sklearn_metro.losses import asymmetric_loss
    >>> scores, y = torch.tensor([[0.0], [0.0], [-3.0]]), torch.tensor([[1], [0], [0]])
    >>> asymmetric_loss(scores, y, reduction="none")
    tensor([0.6931, 0.0245, 0.0000])
    """
    if not 0 <= exponent < math.inf:
        raise ValueError(
            f"exponent must be a finite number that is not negative; got {exponent!r}."
        )
    if not 0 <= probability_margin < 1:
        raise ValueError(
            f"probability_margin must be in [0, 1); got {probability_margin!r}."
        )
    scores, targets, mask = label_batch(scores, y, mask)
    targets = targets.to(scores.dtype)
    # Above 0, so that an exponent below 1 has a finite slope.
    q = (scores.sigmoid() - probability_margin).clamp(
        min=torch.finfo(scores.dtype).tiny
    )
    surprise = -logsigmoid(-scores)
    if probability_margin:
        surprise = -((-scores).sigmoid() + probability_margin).clamp(max=1).log()
    values = (1 - targets) * q**exponent * surprise - targets * logsigmoid(scores)
    values = values if mask is None else values * mask
    return reduce_rows(values.mean(1), sample_weight, reduction)
