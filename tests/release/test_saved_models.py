"""Models that each released format saved still load, whole, and give the same results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import sklearn_metro
from sklearn_metro import _saving
from tests.cases import brief
from tests.release.saving import FOLDER, decisions, load, score_of, value_of

# Some files hold a FrozenEstimator, which scikit-learn marks with its own version.
pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning"
)

FORMATS = sorted(FOLDER.glob("format_*"), key=lambda path: int(path.name[7:]))
every_format = pytest.mark.parametrize("folder", FORMATS, ids=lambda path: path.name)
every_model = pytest.mark.parametrize(
    "path",
    [path for folder in FORMATS for path in sorted(folder.glob("*-*.pkl"))],
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)


def assert_same(found, expected):
    if isinstance(expected, list) or getattr(expected, "dtype", None) == np.dtype("O"):
        assert len(found) == len(expected)
        for ours, theirs in zip(found, expected, strict=True):
            assert_same(ours, theirs)
    elif sparse.issparse(expected):
        assert_same(found.toarray(), expected.toarray())
    elif np.asarray(expected).dtype.kind == "f":
        assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    else:
        assert_array_equal(found, expected)


def test_every_format_has_its_files_unless_it_is_the_one_in_the_making():
    numbers = [int(path.name[7:]) for path in FORMATS]
    assert numbers in (list(range(1, _saving.FORMAT + more)) for more in (0, 1))


def test_the_last_released_format_has_a_model_of_every_estimator():
    saved = {path.name.partition("-")[0] for path in FORMATS[-1].glob("*-*.pkl")}
    if FORMATS[-1].name == f"format_{_saving.FORMAT}":
        assert saved == set(sklearn_metro.__all__)
    assert saved <= set(sklearn_metro.__all__)


@every_model
def test_a_saved_model_gives_the_results_that_it_gave(path):
    saved = load(path)
    estimator = saved["estimator"]
    assert [name for name in saved["has"] if not hasattr(estimator, name)] == []
    for method, (arguments, expected) in saved["results"].items():
        assert_same(getattr(estimator, method)(**arguments), expected)
    if saved.get("retuned"):
        change, expected = saved["retuned"]
        assert_same(decisions(estimator.retune(**change), saved["data"]), expected)


@pytest.mark.slow
@brief
@every_model
def test_a_saved_model_has_all_the_state_that_its_settings_give_today(path):
    saved = load(path)
    estimator = saved["estimator"]
    if "retuned" not in path.stem:
        again = clone(estimator).fit(**saved["data"])
    else:
        again = clone(estimator).set_params(metric="f1")
        again = again.fit(saved["data"]["X"], saved["data"]["y"]).retune(
            estimator.metric
        )
    # Whether there is such a rule is decided on the held-out rows.
    assert set(vars(again)) - {"decision_costs_"} <= set(vars(estimator))


@every_format
@pytest.mark.parametrize("name", ["parts", "training_parts"])
def test_saved_losses_and_metrics_keep_their_values(folder, name):
    for part, arguments, expected in load(folder / f"{name}.pkl"):
        assert_same(value_of(part, arguments), expected)


@every_format
def test_saved_scorers_keep_their_scores(folder):
    for scorer, name, expected in load(folder / "scorers.pkl"):
        assert_same(score_of(scorer, folder / f"{name}.pkl"), expected)
