"""RobustClassifier beside logistic regression and ordinary adversarial training.

Every method is judged by the certificate or the attack in this file, which share no code
with the library.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from benchmarks.common import cpu_seconds, data_files, load, main, show
from sklearn_metro import RobustClassifier
from sklearn_metro.losses import SmoothAdversarialLoss
from sklearn_metro.models import MLPModel

EPSILON, PIXELS, NO_LIMITS = 0.1, (0, 1), (-np.inf, np.inf)
Scores = Callable[[Tensor], Tensor]


def split(X: Any, y: Any, seed: int) -> list[Any]:
    """Hold out a stratified 30%."""
    return train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed)


def digit_splits(n_splits: int) -> Iterator[list[Any]]:
    """Yield splits of the digits, with pixels in [0, 1]."""
    X, y = load_digits(return_X_y=True)
    return (split(X / 16, y, seed) for seed in range(n_splits))


def certified(model: Any, X: Any, y: Any, *, epsilon: float, limits: Any) -> float:
    """Return the share of rows that are right at the worst corner for every class."""
    model = getattr(model, "best_estimator_", model)
    coef, intercept = model.coef_, model.intercept_
    if len(coef) == 1:
        coef, intercept = np.r_[0 * coef, coef], np.r_[0, intercept]
    right = np.ones(len(y), dtype=bool)
    for rival in range(len(coef)):
        slopes = coef[y] - coef[rival]
        corner = (X - epsilon * np.sign(slopes)).clip(*limits)
        leads = (slopes * corner).sum(1) + intercept[y] - intercept[rival]
        right &= (leads > 0) | (y == rival)
    return float(right.mean())


def linear_results(data: list[Any], epsilon: float, limits: Any) -> pd.DataFrame:
    """Fit and judge each linear method on one split."""
    X, X_test, y, y_test = data
    judge = partial(certified, epsilon=epsilon, limits=limits)
    given = None if limits == NO_LIMITS else limits
    ours = partial(RobustClassifier, epsilon=epsilon, feature_limits=given)
    peer, grid = LogisticRegression(max_iter=2000), {"C": np.logspace(-3, 2, 11)}
    methods = {
        "peer": peer,
        "peer, C searched": GridSearchCV(peer, grid, scoring=judge, cv=3),
        "logistic": ours(loss="logistic"),
        "rho_margin": ours(loss="rho_margin"),
        "default": ours(),
    }
    results = {}
    for name, method in methods.items():
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "RobustClassifier collapsed")
            seconds, _ = cpu_seconds(method.fit, X, y)
        results[name] = {
            "clean": np.mean(method.predict(X_test) == y_test),
            "certified": judge(method, X_test, y_test),
            "seconds": seconds,
        }
        if isinstance(method, RobustClassifier):
            assert method.score(X_test, y_test) == results[name]["certified"]
    return pd.DataFrame(results).T


def summary(runs: list[pd.DataFrame], measure: str) -> pd.DataFrame:
    """Return the means over the splits, and the range of one measure."""
    by_method = pd.concat(runs).groupby(level=0, sort=False)
    return by_method.mean().join(by_method[measure].agg(["min", "max"]))


def digits(folder: Path) -> None:
    """Certified accuracy of linear models on the digits."""
    for name, limits in {
        "pixels stay in [0, 1]": PIXELS,
        "no limits": NO_LIMITS,
    }.items():
        runs = [linear_results(data, EPSILON, limits) for data in digit_splits(5)]
        show(f"Digits, {name}", summary(runs, "certified"))
        gains = [r.certified["default"] - r.certified["logistic"] for r in runs]
        print("default less logistic, by split:", np.round(gains, 3))


def tables(folder: Path) -> None:
    """Certified accuracy on standardised tables, cut to equal classes."""
    results: dict[float, dict[str, Any]] = {0.1: {}, 0.5: {}}
    for path in data_files(folder / "binary"):
        data, rng = load(path), np.random.default_rng(0)
        X, y = data["X"], data["y"].astype(int)
        if sparse.issparse(X) or y.sum() < 400:
            continue
        size = min(y.sum(), 1500)
        rows = np.ravel(
            [rng.choice(np.flatnonzero(y == c), size, False) for c in (0, 1)]
        )
        X, X_test, y, y_test = split(X[rows].astype(float), y[rows], 0)
        scaler = StandardScaler().fit(X)
        parts = [scaler.transform(X), scaler.transform(X_test), y, y_test]
        for epsilon, table in results.items():
            table[path.stem] = linear_results(parts, epsilon, NO_LIMITS).certified
    for epsilon, table in results.items():
        frame = pd.DataFrame(table).T
        frame.loc["mean"] = frame.mean()
        show(f"Certified accuracy at {epsilon} standard deviations", frame)


def ascend(gain: Scores, X: Tensor, n_steps: int) -> Tensor:
    """Return the end of projected gradient ascent from a random point."""
    low, high = (X - EPSILON).clamp(*PIXELS), (X + EPSILON).clamp(*PIXELS)
    point = low + (high - low) * torch.rand_like(X)
    for _ in range(n_steps):
        (slopes,) = torch.autograd.grad(gain(point.requires_grad_()), point)
        point = (point.detach() + 2.5 * EPSILON / n_steps * slopes.sign()).clamp(
            low, high
        )
    return point


def attacked(networks: list[Scores], X: Any, y: Any) -> dict[str, float]:
    """Return the accuracy of averaged scores, clean and under an attack on each class."""
    X, y = torch.tensor(X, dtype=torch.float32), torch.tensor(y)

    def scores(rows: Tensor) -> Tensor:
        return torch.stack([network(rows) for network in networks]).mean(0)

    def gain(rival: int, rows: Tensor) -> Tensor:
        values = scores(rows)
        return (values[:, rival] - values[torch.arange(len(y)), y]).sum()

    torch.manual_seed(0)
    points = [X, *(ascend(partial(gain, rival), X, 40) for rival in range(10))]
    right = torch.stack([scores(rows).argmax(1) == y for rows in points]).double()
    return {"clean": right[0].mean().item(), "attacked": right.amin(0).mean().item()}


def adversarial_training(X: Any, y: Any, rate: float, seed: int) -> Scores:
    """Minimise cross-entropy at the end of ten ascent steps, for 100 epochs."""
    torch.manual_seed(seed)
    X, y = torch.tensor(X, dtype=torch.float32), torch.tensor(y)
    layers = nn.Sequential(nn.Linear(64, 100), nn.ReLU(), nn.Linear(100, 10))
    optimizer = torch.optim.Adam(
        layers.parameters(), rate, weight_decay=1e-4, fused=True
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100)
    centre = X.mean(0)

    def network(rows: Tensor) -> Tensor:
        return layers(rows - centre)

    def loss(labels: Tensor, rows: Tensor) -> Tensor:
        return cross_entropy(network(rows), labels)

    for _ in range(100):
        for batch in torch.randperm(len(y)).split(80):
            worst = ascend(partial(loss, y[batch]), X[batch], 10)
            optimizer.zero_grad()
            loss(y[batch], worst).backward()
            optimizer.step()
        schedule.step()
    return network


def mlp_scores(model: MLPModel, X: Tensor) -> Tensor:
    """Return the scores of a fitted model with one hidden layer."""
    first, second, *biases = (
        torch.tensor(array, dtype=X.dtype) for array in model.coefs_ + model.intercepts_
    )
    return (X @ first + biases[0]).relu() @ second + biases[1]


def network(folder: Path) -> None:
    """Accuracy under attack of networks on the digits."""
    X, _, y, _ = next(digit_splits(1))
    X, X_valid, y, y_valid = split(X, y, 0)
    tried = {
        rate: attacked([adversarial_training(X, y, rate, 0)], X_valid, y_valid)
        for rate in (0.003, 0.01, 0.03, 0.1)
    }
    show("The peer's learning rates, on validation rows", pd.DataFrame(tried).T)
    rate = max(tried, key=lambda rate: tried[rate]["attacked"])

    runs = []
    for X, X_test, y, y_test in digit_splits(3):
        results = {}
        peers = [
            cpu_seconds(adversarial_training, X, y, rate, seed) for seed in range(3)
        ]
        for name, size in {"peer": 1, "peer, three averaged": 3}.items():
            seconds, members = zip(*peers[:size], strict=True)
            results[name] = attacked(members, X_test, y_test) | {
                "seconds": sum(seconds)
            }
        ours = partial(RobustClassifier, epsilon=EPSILON, feature_limits=PIXELS)
        cycle = MLPModel(cycle_epochs=100, alpha=2e-6, batch_size=64)
        loss = SmoothAdversarialLoss(nu=0.06)
        for name, method in {
            "default": ours(MLPModel()),
            "default, one network": ours(MLPModel(), cv=0.15),
            "cycle": ours(cycle, loss=loss),
            "cycle, one network": ours(cycle, loss=loss, cv=0.15),
            "epsilon=0": ours(MLPModel(), epsilon=0),
        }.items():
            seconds, _ = cpu_seconds(method.fit, X, y)
            members = [partial(mlp_scores, member) for member in method.estimators_]
            own = method.estimate_robust_accuracy(X_test, y_test, epsilon=EPSILON)
            results[name] = attacked(members, X_test, y_test)
            results[name] |= {"seconds": seconds, "own estimate": own}
        runs.append(pd.DataFrame(results).T)
    show("Digits, networks", summary(runs, "attacked"))


if __name__ == "__main__":
    main(__doc__, {"digits": digits, "tables": tables, "network": network})
