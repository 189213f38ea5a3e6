"""The public names and signatures are those on record, and those in the manual."""

import re
from pathlib import Path

import pytest

from tests.cases import every_case, fitted
from tests.release.listing import MODULES, documented_attributes, public_api, recorded


def test_nothing_that_was_released_is_removed_or_changed():
    assert not sorted(recorded() - public_api()), (
        "Programs rely on these. Edit a line of public_api.txt only to add an optional "
        "keyword at the end."
    )


def test_nothing_becomes_public_unnoticed():
    assert not sorted(public_api() - recorded()), (
        "If these are to be kept for good, run python -m tests.release.listing."
    )


@every_case
def test_every_public_fitted_attribute_is_documented(Estimator, params):
    estimator, _ = fitted(Estimator, params)
    names = {name for name in vars(estimator) if re.fullmatch(r"[a-z].*_", name)}
    assert names <= set(documented_attributes(type(estimator)))


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_the_reference_lists_what_is_exported(module):
    name = module.__name__.partition(".")[2] or "estimators"
    page = Path(__file__).parents[2] / "docs" / "api" / f"{name}.rst"
    listed = re.findall(r"^   (\w+)$", page.read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(module.__all__)
