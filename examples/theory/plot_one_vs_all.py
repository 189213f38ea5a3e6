"""
Where one-vs-all fails
======================

Four classes lie side by side on a line, so a linear model can be free of errors. Does
minimising the loss find that model?
"""

# %%
# The data
# --------
import numpy as np

X = np.linspace(-3, 3, 1000)[:, None]
edges = [-3, -1, -0.5, 1, 3]
y = np.digitize(X[:, 0], edges[1:-1])

# %%
# Three losses, one kind of model
# -------------------------------
# Plain one-vs-all asks each score to be positive on its own class and negative on all
# others. No line does that for a class in the middle. Its piecewise-linear form asks the
# same of each score's lead over the best other one, which a line can meet. Linear-Core,
# the default, looks only at differences between scores too.
from sklearn_metro import SurrogateClassifier
from sklearn_metro.losses import OneVsAllLoss
from sklearn_metro.models import LinearModel

losses = {
    "one-vs-all": OneVsAllLoss(piecewise_linear=False),
    "piecewise-linear one-vs-all": OneVsAllLoss(),
    "Linear-Core": "linear_core",
}
classifiers = {
    name: SurrogateClassifier(LinearModel(alpha=0), loss=loss).fit(X, y)
    for name, loss in losses.items()
}

# %%
# The four scores
# ---------------
# The background is the true class, and the highest line is the predicted one. Under
# plain one-vs-all both middle classes get a nearly flat score. The narrow one's is hidden
# just below the other, so it is never predicted, and more rows would not help.
import matplotlib.pyplot as plt

_, axes = plt.subplots(1, 3, figsize=(10, 3.6), layout="constrained")
for ax, (name, classifier) in zip(axes, classifiers.items(), strict=True):
    scores, predicted = classifier.decision_function(X), classifier.predict(X)
    for k in range(4):
        ax.axvspan(edges[k], edges[k + 1], color=f"C{k}", alpha=0.15, lw=0)
        ax.plot(X, scores[:, k], color=f"C{k}", lw=0.8)
        ax.plot(X[predicted == k], scores[predicted == k, k], color=f"C{k}", lw=4)
    top = scores[np.abs(X[:, 0]) < 2].max()
    ax.set(xlim=(-2, 2), ylim=(-top / 2, top), xlabel="x", yticks=[0])
    ax.set_title(f"{name}\n{np.mean(predicted != y):.1%} errors")
axes[0].set_ylabel("score")
plt.show()
