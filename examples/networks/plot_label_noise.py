"""
Training on wrong labels
========================

When some training labels are wrong, how much accuracy does the choice of loss save?
"""

# %%
# The data
# --------
# Handwritten digits. A wrong label is not drawn blindly: for each true digit, a fixed
# random function of the image picks the digit that it is mistaken for. The test labels
# are left as they are.
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(
    X, y, test_size=0.3, stratify=y, random_state=0
)
rng = np.random.default_rng(0)
slopes = rng.normal(size=(10, 64, 10))
appeal = np.einsum("nd,ndk->nk", X_train, slopes[y_train])
appeal[np.arange(len(y_train)), y_train] = -np.inf
mistaken, luck = appeal.argmax(axis=1), rng.random(len(y_train))

# %%
# Three losses
# ------------
# Each trains a linear model, and chooses its penalty on noisy held-out rows. The logistic
# loss and Linear-Core are convex, so a wrong label keeps pulling however implausible it
# is. Generalised cross-entropy is bounded, and gives such a row up.
from sklearn_metro import SurrogateClassifier
from sklearn_metro.losses import GeneralizedCrossEntropy

losses = {
    "logistic": "logistic",
    "Linear-Core": "linear_core",
    "generalised cross-entropy": GeneralizedCrossEntropy(q=0.7),
}
rates = np.array([0, 0.1, 0.2, 0.3, 0.4])
accuracy = {
    name: [
        SurrogateClassifier(loss=loss, cv=3)
        .fit(X_train, np.where(luck < rate, mistaken, y_train))
        .score(X_test, y_test)
        for rate in rates
    ]
    for name, loss in losses.items()
}

# %%
# Accuracy on clean labels
# ------------------------
# This is one draw of the noise. The :ref:`benchmark <benchmark_surrogate>` repeats the
# comparison with a network, over several.
import matplotlib.pyplot as plt

_, ax = plt.subplots(layout="constrained")
for name, values in accuracy.items():
    ax.plot(100 * rates, values, marker="o", label=name)
ax.set(xlabel="wrong training labels, %", ylabel="test accuracy", xticks=100 * rates)
ax.legend()
plt.show()
