"""Settings for the tests and the doctests."""

import gc

import pytest
import torch
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """Keep parallel test workers from fighting over the cores."""
    torch.set_num_threads(1)
    with threadpool_limits(1):
        yield


def pytest_runtest_setup(item):
    """Skip the tests that need a GPU where there is none."""
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


def pytest_collection_finish():
    """Spare the garbage collector from walking every imported module again and again."""
    gc.freeze()
