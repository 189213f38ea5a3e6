"""SurrogateClassifier under label noise, and beside LogisticRegression.

The data folder has a subfolder ``fashion-mnist`` with that set's four ``.gz`` files.
"""

import gzip
import math
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax
from scipy.stats import truncnorm
from sklearn import datasets, get_config
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.utils.data import Dataset

from benchmarks import common
from sklearn_metro import SurrogateClassifier
from sklearn_metro.models import LinearModel, MLPModel, TorchModel

LOSSES = {
    "cross-entropy": "logistic",
    "GCE": "gce",
    "Linear-Core": "linear_core",
    "auto": "auto",
}
RATES = (0.0, 0.2, 0.3, 0.4, 0.5)
N_IMAGES = 10_000
FIXED_ALPHA = 1e-4


def fashion(folder: Path, part: str) -> tuple[Any, Any]:
    """Return the images, averaged down to 14 x 14 pixels in [0, 1], and their classes."""

    def read(name: str, header: int) -> Any:
        with gzip.open(folder / "fashion-mnist" / f"{part}-{name}-ubyte.gz") as file:
            return np.frombuffer(file.read(), np.uint8, offset=header)

    images = read("images-idx3", 16).reshape(-1, 14, 2, 14, 2)
    X = images.mean(axis=(2, 4), dtype=np.float32).reshape(len(images), -1) / 255
    return X, read("labels-idx1", 8).astype(int)


def with_noise(X: Any, y: Any, rate: float, rng: np.random.Generator) -> Any:
    """Flip each label with its own chance, to a class that depends on the image."""
    if rate == 0:
        return y
    n_classes = y.max() + 1
    chance = truncnorm(-10 * rate, 10 * (1 - rate), rate, 0.1).rvs(len(y), rng)
    slopes = rng.normal(size=(n_classes, X.shape[1], n_classes))
    pull = np.einsum("nd,ndk->nk", X, slopes[y])
    pull[np.arange(len(y)), y] = -np.inf
    wrong = rng.multinomial(1, softmax(pull, axis=1)).argmax(axis=1)
    return np.where(rng.random(len(y)) < chance, wrong, y)


def noisy_run(train: Any, test: Any, rate: float, seed: int) -> list[dict[str, Any]]:
    """Return each loss's test accuracy; all get the same network, rows and seed."""
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(train[1]))[:N_IMAGES]
    X = train[0][rows]
    y = with_noise(X, train[1][rows], rate, rng)
    model, records = MLPModel(128, cycle_epochs=30), []
    for name, loss in LOSSES.items():
        fit = SurrogateClassifier(
            model, loss=loss, cv=0.2, random_state=seed, device=common.device()
        ).fit(X, y)
        record = {"loss": name, "noise": rate, "seed": seed, "kept": fit.loss_}
        records.append(record | {"accuracy": 100 * fit.score(*test)})
    return records


def noise(folder: Path) -> None:
    """Print the mean over three seeds, and Linear-Core's lead with its deviation."""
    train, test = fashion(folder, "train"), fashion(folder, "t10k")
    runs = (noisy_run(train, test, rate, seed) for rate in RATES for seed in range(3))
    records = pd.DataFrame([record for run in runs for record in run])
    table = records.pivot(index=["noise", "seed"], columns="loss", values="accuracy")
    for rival in ("cross-entropy", "GCE"):
        table[f"lead over {rival}"] = table["Linear-Core"] - table[rival]
    means = table.groupby("noise").mean()
    named = means[[name for name in LOSSES if name != "auto"]]
    means["auto less the best"] = means["auto"] - named.max(axis=1)
    common.show("Test accuracy, %", means, 2)
    common.show("Its deviation over seeds", table.groupby("noise").std(), 2)
    auto = records[records["loss"] == "auto"]
    common.show("Losses that auto kept", pd.crosstab(auto["noise"], auto["kept"]))


class Images(Dataset[Any]):
    """Images of ten classes that exist only while they are read."""

    def __init__(self, n_bytes: float) -> None:
        self.classes = torch.randn(10, 3, 224, 224, generator=torch.manual_seed(0))
        self.y = np.arange(math.ceil(n_bytes / self.classes[0].nbytes)) % 10

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, row: int) -> Any:
        return self.classes[self.y[row]] + math.sin(row)


def patches(n_channels: int, n_outputs: int) -> nn.Module:
    """Return a small convolutional network for these images."""
    layers = nn.Conv2d(n_channels, 4, 1, stride=8), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(4 * 28 * 28, n_outputs))


def fit_images(n_bytes: float) -> dict[str, float]:
    """Train for one epoch, and return how far that raised the process's memory."""
    X, model = Images(n_bytes), TorchModel(patches, batch_size=32, max_epochs=1)
    classifier = SurrogateClassifier(model, cv=0.2, device=common.device())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        _, added = common.seconds_and_added_bytes(classifier.fit, X, X.y)
    new = Images(2**26)
    return {
        "images": len(X),
        "data, MiB": n_bytes / 2**20,
        "added, MiB": added / 2**20,
        "accuracy": classifier.score(new, new.y),
    }


def dataset(folder: Path) -> None:
    """Train on Datasets of once and ten times the default ``working_memory``."""
    limit = get_config()["working_memory"] * 2**20
    runs = {n: common.in_new_process(fit_images, n * limit) for n in (1, 10)}
    common.show("A Dataset, by multiple of working_memory", pd.DataFrame(runs).T, 2)


def large_problems() -> dict[str, tuple[Any, Any]]:
    """Return sets of 100,000 x 100 with 10 classes; the first is L-BFGS's best case."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100_000, 100))
    correlation = 0.9 ** np.abs(np.subtract.outer(range(100), range(100)))
    sets = {"independent": X, "correlated": X @ np.linalg.cholesky(correlation).T}
    slopes, luck = rng.normal(size=(100, 10)) / 4, rng.gumbel(size=(len(X), 10))
    return {name: (Z, (Z @ slopes + luck).argmax(1)) for name, Z in sets.items()} | {
        "make_classification": datasets.make_classification(
            100_000, 100, n_informative=50, n_classes=10, random_state=0
        )
    }


def speed(folder: Path) -> None:
    """Time the logistic loss at one penalty, and compare each fit with the exact one."""
    records = {}
    for name, (X, y) in large_problems().items():
        peer = partial(LogisticRegression, C=1 / (FIXED_ALPHA * len(y)), max_iter=1000)
        exact = peer(solver="newton-cholesky", tol=1e-12).fit(X, y)
        model = LinearModel(alpha=FIXED_ALPHA, standardize=False)
        methods = {
            "ours": SurrogateClassifier(model, loss="logistic", device=common.device()),
            "lbfgs": peer(),
            "newton-cg": peer(solver="newton-cg"),
        }
        for dtype in ("float64", "float32"):
            for label, method in methods.items():
                seconds, _ = common.cpu_seconds(
                    partial(method.fit, X.astype(dtype), y), repeats=3
                )
                error = np.abs(method.coef_ - exact.coef_).max()
                shift = np.abs(method.predict_proba(X) - exact.predict_proba(X)).max()
                records[name, dtype, label] = {
                    "seconds": seconds,
                    "coefficient error, %": 100 * error / np.abs(exact.coef_).max(),
                    "probability error, %": 100 * shift,
                }
    table = pd.DataFrame(records).T
    ours = table["seconds"].groupby(level=[0, 1]).transform("first")
    common.show(
        "100,000 x 100, 10 classes", table.assign(ratio=table["seconds"] / ours)
    )


def defaults(folder: Path) -> None:
    """Cross-validate the default fit beside logistic regression on scaled features."""
    sets = {
        name: getattr(datasets, f"load_{name}")(return_X_y=True)
        for name in ("iris", "wine", "breast_cancer", "digits")
    }
    sets["fashion"] = tuple(part[:3000] for part in fashion(folder, "train"))
    searched = LogisticRegressionCV(
        l1_ratios=(0,),
        scoring="neg_log_loss",
        solver="newton-cg",
        use_legacy_attributes=False,
    )
    methods = {
        "ours": SurrogateClassifier(device=common.device()),
        "C=1": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
        "C searched": make_pipeline(StandardScaler(), searched),
    }
    cv, records = StratifiedKFold(5, shuffle=True, random_state=0), {}
    for name, (X, y) in sets.items():
        for label, method in methods.items():
            seconds, scores = common.cpu_seconds(
                partial(cross_val_score, method, X, y, cv=cv, scoring="accuracy")
            )
            records[name, label] = {
                "accuracy": 100 * scores.mean(),
                "seconds": seconds / 5,
            }
    common.show("Default fits", pd.DataFrame(records).T.unstack(sort=False), 2)


if __name__ == "__main__":
    sections = noise, dataset, speed, defaults
    common.main(__doc__, {section.__name__: section for section in sections})
