"""scikit-learn's private names are imported by one module."""

import ast
from pathlib import Path

import sklearn_metro


def private_imports(path):
    return [
        f"{node.module}.{alias.name}"
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and not node.level
        for alias in node.names
        if node.module.startswith("sklearn") and "._" in f"{node.module}.{alias.name}"
    ]


def test_only_compat_imports_private_names_of_scikit_learn():
    paths = Path(sklearn_metro.__file__).parent.rglob("*.py")
    assert [path.name for path in paths if private_imports(path)] == ["_compat.py"]
