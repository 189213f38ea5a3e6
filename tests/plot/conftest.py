"""Draw without a screen."""

import pytest
from matplotlib import pyplot as plt


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")
