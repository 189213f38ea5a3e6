"""
Losses beside their bounds
==========================

A model comes close to the least surrogate risk. How many needless errors can it still
make, and how does that depend on the loss?
"""

# %%
# Two classes
# -----------
# The smooth losses have square-root bounds: a tenth of the errors takes a hundredth of the
# surrogate regret. The hinge has a linear bound, and a kink. Linear-Core has the linear
# bound without the kink. Scaling a loss stretches its curve on the right, so compare the
# shapes near zero.
import matplotlib.pyplot as plt

from sklearn_metro.plot import LossBoundDisplay

_, ax = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
for loss in ("logistic", "quadratic", "hinge", "linear_core"):
    display = LossBoundDisplay.from_loss(loss, ax=ax)
    print(f"{loss}: T(t) grows as t ** {display.bound.growth_rate:g}")
ax[0].set(ylim=(-0.1, 6), title="The loss")
ax[1].set(xlim=(0, 0.5), ylim=(0, 1), title="The needless errors that it allows")
plt.show()

# %%
# Three classes
# -------------
# A bound for two classes need not carry over. The sum of hinges allows errors even at its
# minimum. The sum of Linear-Core losses falls back to a square root, and only the
# constrained form stays linear. On logarithmic axes, the rate is the slope.
from sklearn_metro.losses import CompSumLoss, ConstrainedLoss, SumLoss

losses = {
    "cross-entropy": CompSumLoss("logistic"),
    "sum of hinges": SumLoss("hinge"),
    "sum of Linear-Core": SumLoss("linear_core"),
    "constrained Linear-Core": ConstrainedLoss("linear_core"),
}
_, ax = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
for name, loss in losses.items():
    LossBoundDisplay.from_loss(loss, n_classes=3, name=name, ax=ax)
ax[0].set(xlabel="Lead of the true class", title="The loss")
ax[1].set(xscale="log", yscale="log", xlim=(1e-4, 1), ylim=(1e-4, 1.2))
ax[1].set(title="The needless errors that it allows")
plt.show()

# %%
# A counterexample
# ----------------
# The search that estimates a bound also finds where a claimed one fails. Here the errors
# exceed the surrogate regret, which the linear bound would forbid.
from sklearn_metro.bounds import find_counterexample

case = find_counterexample(SumLoss("linear_core"), lambda t: t, n_classes=3)
print("class probabilities:", case["probabilities"][0].round(3))
print("scores, with the tie going to the first class:", case["scores"][0].round(3))
print(f"regret {case['regret']:.3f}, surrogate regret {case['surrogate_regret']:.3f}")
