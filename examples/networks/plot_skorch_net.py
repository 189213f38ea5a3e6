"""
Your own skorch net
===================

A convolutional net looks for the handwritten eights. Does it find them better when it is
trained for F1 than with cross-entropy and a tuned threshold?
"""

# %%
# The data and the net
# --------------------
# The net keeps its optimiser, batch size and callbacks. METRO replaces its criterion and
# its validation split.
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from skorch import NeuralNetClassifier
from skorch.callbacks import GradientNormClipping
from torch import nn

digits = load_digits()
X, y = (digits.images[:, None] / 16).astype("float32"), digits.target == 8
X_train, X_test, y_train, y_test = train_test_split(
    X, y, test_size=0.5, stratify=y, random_state=0
)


def convnet():
    """Return a module that gives two logits for an image."""
    features = nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*features, nn.Linear(8 * 3 * 3, 2))


net = NeuralNetClassifier(
    convnet,
    optimizer=torch.optim.Adam,
    lr=0.02,
    batch_size=64,
    max_epochs=200,
    callbacks=[GradientNormClipping(1.0)],
    verbose=0,
)

# %%
# Two ways to train it
# --------------------
# ``search="threshold"`` is the baseline: plain cross-entropy, with the same folds and
# early stopping, and only the threshold tuned.
from sklearn_metro import METROClassifier

models = {
    "Tuned threshold": METROClassifier(net, search="threshold", cv=3),
    "METRO": METROClassifier(net, cv=3),
}
for model in models.values():
    model.fit(X_train, y_train)

# %%
# The search, and the result
# --------------------------
# The first candidate is the baseline, trained until it stops improving. Each later one
# continues from the one before.
# With 87 eights among the test rows, three points of F1 may be noise.
import matplotlib.pyplot as plt

from sklearn_metro.plot import OperatingPointDisplay, SearchDisplay

_, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
SearchDisplay.from_estimator(models["METRO"], ax=left)
for name, model in models.items():
    label = f"{name}: test F1 = {model.score(X_test, y_test):.2f}"
    OperatingPointDisplay.from_estimator(model, X_test, y_test, name=label, ax=right)
right.set(xlim=(0.5, 1.01), ylim=(0.5, 1.01))
plt.show()
