"""The loss functions, set to give a value for each row."""

from functools import partial

from sklearn_metro import losses

crf_loss = partial(losses.crf_loss, reduction="none")
one_vs_all_deferral_loss = partial(losses.one_vs_all_deferral_loss, reduction="none")
single_site_loss = partial(losses.single_site_loss, reduction="none")
softmax_deferral_loss = partial(losses.softmax_deferral_loss, reduction="none")
structured_hinge_loss = partial(losses.structured_hinge_loss, reduction="none")
structured_linear_core_loss = partial(
    losses.structured_linear_core_loss, reduction="none"
)
two_stage_deferral_loss = partial(losses.two_stage_deferral_loss, reduction="none")
