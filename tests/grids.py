"""Small grids of test cases."""

import pytest


def diagonal(**axes):
    """Run a test with every value of each axis, but not with every combination.

    This is for arguments that do not interact.
    """
    columns = [list(values) for values in axes.values()]
    rows = range(max(map(len, columns)))
    cases = [[column[i % len(column)] for column in columns] for i in rows]
    return pytest.mark.parametrize(list(axes), cases)
