"""MacroAtKClassifier beside xCOLUMNs, on long-tailed sets in DATA/multilabel."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import KFold

from benchmarks import common
from sklearn_metro import MacroAtKClassifier
from sklearn_metro.decoding import weighted_top_k
from sklearn_metro.metrics import at_k_score

# Each set with the seed of its split; None is the standard one, where there is one.
Sets = list[tuple[str, int | None]]
STANDARD: Sets = [(n, None) for n in ("bibtex", "corel5k", "delicious", "citeulike_t")]
# The standard split of corel5k has only 500 test rows for its 374 labels.
RESPLIT: Sets = [("corel5k", seed) for seed in range(1, 6)]
# napkinXC takes minutes, so its marginals are kept here. Delete the folder to refit.
CACHE = Path(__file__).parent / ".cache"
FIXED_STEPS = {"init_classifier": "top", "search_for_best_alpha": False}
PEER_SETTINGS = [
    FIXED_STEPS,
    FIXED_STEPS | {"init_classifier": "random"},
    {"init_classifier": "random"},
    {"init_classifier": "top"},
    {"init_classifier": "top", "alpha_eps": 1e-4, "alpha_uniform_search_step": 1e-4},
]


def split(
    folder: Path, name: str, seed: int | None = None
) -> tuple[Any, Any, Any, Any]:
    """Return TF-IDF features and labels: the standard split, or else a third to test."""
    data = common.load(folder / "multilabel" / f"{name}.npz")
    X, Y = data["X"], data["Y"].astype(np.float32)
    test = np.random.RandomState(seed or 0).rand(X.shape[0]) < 0.33
    if seed is None:
        test = data.get("is_test", test)
    X = sparse.csr_matrix(TfidfTransformer().fit(X[~test]).transform(X), dtype="f4")
    return X[~test], Y[~test], X[test], Y[test]


def label_tree(X: Any, Y: Any, X_new: Any, threads: int) -> Any:
    """Return the top 100 marginals of napkinXC's probabilistic label tree."""
    from napkinxc.models import PLT

    with tempfile.TemporaryDirectory() as folder:
        model = PLT(folder, seed=1, threads=threads)
        model.fit(X, Y)
        rows = model.predict_proba(X_new, top_k=100)
    labels, values = np.concatenate(rows).T
    parts = values.astype("f4"), labels.astype("i4"), np.cumsum([0, *map(len, rows)])
    return sparse.csr_matrix(parts, shape=(len(rows), Y.shape[1])).sorted_indices()


def tree_marginals(X: Any, Y: Any, X_test: Any, threads: int = 1) -> tuple[Any, Any]:
    """Return out-of-fold marginals, and the test rows' from a tree of all rows."""
    folds = list(KFold(3, shuffle=True, random_state=0).split(X))
    parts = [label_tree(X[fit], Y[fit], X[held], threads) for fit, held in folds]
    order = np.argsort(np.concatenate([held for _, held in folds]))
    return sparse.vstack(parts).tocsr()[order], label_tree(X, Y, X_test, threads)


def problems(
    folder: Path, sets: Sets = STANDARD
) -> Iterator[tuple[str, int, Any, Any, Any, Any]]:
    """Yield the name, k, and the marginals and labels for tuning and for testing."""
    CACHE.mkdir(exist_ok=True)
    for stem, seed in sets:
        X, Y, X_test, Y_test = split(folder, stem, seed)
        name = stem if seed is None else f"{stem}_{seed}"
        paths = [CACHE / f"{name}_{part}.npz" for part in ("tune", "test")]
        if not all(path.exists() for path in paths):
            for path, part in zip(paths, tree_marginals(X, Y, X_test), strict=True):
                sparse.save_npz(path, part)
        P, P_test = map(sparse.load_npz, paths)
        for k in (3, 5):
            yield name, k, P, Y, P_test, Y_test


def fit_peer(P: Any, Y: Any, k: int, settings: dict[str, Any]) -> Any:
    """Return xCOLUMNs' randomised classifier for macro-F1."""
    from xcolumns.frank_wolfe import find_classifier_using_fw
    from xcolumns.metrics import macro_f1_score_on_conf_matrix

    return find_classifier_using_fw(
        Y, P, macro_f1_score_on_conf_matrix, k, seed=0, **settings
    )


def macro_f1(Y: Any, predictions: list[Any], k: int, weight: Any = None) -> float:
    """Return the mean macro-F1 of some draws of predictions."""
    return np.mean([at_k_score(Y, p, k=k, sample_weight=weight) for p in predictions])


def quality(folder: Path, sets: Sets = STANDARD) -> None:
    """Compare test macro-F1; the rivals' best setting is picked on the test rows."""
    table = {}
    for name, k, P, Y, P_test, Y_test in problems(folder, sets):
        score = partial(macro_f1, Y_test, k=k)
        prior = (np.ravel(Y.sum(0)) + 0.5) / (Y.shape[0] + 1)
        weightings = -np.log(prior), prior**-0.25, prior**-0.5, 1 / prior
        peers = [fit_peer(P, Y, k, settings) for settings in PEER_SETTINGS]
        ours = MacroAtKClassifier("precomputed", k=k, device=common.device()).fit(P, Y)
        methods = {
            "top-k": [[weighted_top_k(P_test, k)]],
            "priors": [[weighted_top_k(P_test, k, slopes=w)] for w in weightings],
            "xCOLUMNs": [[p.predict(P_test, seed=s) for s in range(3)] for p in peers],
        }
        best = {key: max(options, key=score) for key, options in methods.items()}
        rival, predicted = max(best.values(), key=score), [ours.predict(P_test)]
        row = {key: score(draws) for key, draws in (best | {"ours": predicted}).items()}
        resamples = np.random.default_rng(0).poisson(size=(50, Y_test.shape[0]))
        gains = [score(predicted, weight=w) / score(rival, weight=w) for w in resamples]
        row["gain %"] = 100 * (row["ours"] / score(rival) - 1)
        row["its error"] = 100 * np.std(gains)
        table[name, k] = row | {"shrinkage": ours.shrinkage_}
    frame = pd.DataFrame(table).T
    common.show("Test macro-F1", frame, 4)
    print(f"Mean gain over the best rival: {frame['gain %'].mean():.2f}%")


def speed(folder: Path) -> None:
    """Time fit and predict beside 100 iterations of xCOLUMNs, once it has compiled."""
    table: dict[Any, dict[str, float]] = {}
    for name, k, P, Y, P_test, _ in problems(folder):
        if not table:
            fit_peer(P, Y, k, FIXED_STEPS | {"max_iters": 2}).predict(P_test)
        ours, peers = MacroAtKClassifier("precomputed", k=k, device=common.device()), []
        fit = common.seconds(
            lambda *args, keep=peers.append: keep(fit_peer(*args)), P, Y, k, FIXED_STEPS
        )
        table[name, k] = {
            "fit": common.seconds(ours.fit, P, Y, repeats=2),
            "peer fit": fit,
            "predict": common.seconds(ours.predict, P_test, repeats=2),
            "peer predict": common.seconds(peers[0].predict, P_test, repeats=2),
        }
    frame = pd.DataFrame(table).T
    for step in ("fit", "predict"):
        frame[f"{step} ratio"] = frame[f"peer {step}"] / frame[step]
    frame.loc[("geometric mean", ""), :] = stats.gmean(frame)
    common.show("Seconds", frame)


def long_tail_marginals(n_rows: int, n_labels: int = 500_000) -> tuple[Any, Any]:
    """Return 100 marginals a row, one from each of 100 ever wider bands of labels."""
    generator = np.random.default_rng(0)
    edges = np.geomspace(1, n_labels - 99, 101).round().astype("i4") + np.arange(
        -1, 100
    )
    labels = generator.integers(edges[:-1], edges[1:], (n_rows, 100), dtype="i4")
    values = generator.random((n_rows, 100), dtype="f4")
    values **= 8
    values *= np.linspace(0.9, 0.2, 100, dtype="f4")
    values += 1e-4
    true = generator.random((n_rows, 100), dtype="f4") < values
    starts = np.r_[0, true.sum(1).cumsum()]
    shape, all_starts = (n_rows, n_labels), np.arange(n_rows + 1, dtype="i4") * 100
    return (
        sparse.csr_array((values.ravel(), labels.ravel(), all_starts), shape),
        sparse.csr_array((true[true], labels[true], starts), shape),
    )


def fit_large(n_rows: int) -> dict[str, float]:
    """Run all 20 iterations on synthetic marginals."""
    P, Y = long_tail_marginals(n_rows)
    classifier = MacroAtKClassifier("precomputed", k=5, tol=0, device=common.device())
    elapsed, added = common.seconds_and_added_bytes(classifier.fit, P, Y)
    return {
        "seconds": elapsed,
        "ns for each marginal": 1e9 * elapsed / P.nnz,
        "added GB": added / 1e9,
        "peak GB": common.memory("VmHWM") / 1e9,
    }


def large(folder: Path) -> None:
    """Measure time and memory up to a million rows over 500,000 labels."""
    sizes = 250_000, 500_000, 1_000_000
    table = pd.DataFrame({n: common.in_new_process(fit_large, n) for n in sizes})
    common.show("100 candidates a row, 500,000 labels", table.T, 2)


if __name__ == "__main__":
    common.main(
        __doc__,
        {
            "quality": quality,
            "resplit": partial(quality, sets=RESPLIT),
            "speed": speed,
            "large": large,
        },
    )
