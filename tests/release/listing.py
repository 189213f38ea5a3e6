"""Describe the public API, a line for each promise.

``python -m tests.release.listing`` adds the lines that ``public_api.txt`` lacks.
"""

import inspect
import re
from importlib import import_module
from pathlib import Path

import sklearn_metro
from sklearn_metro.losses import _names as losses
from sklearn_metro.metrics import _at_k as at_k
from sklearn_metro.metrics import _names as metrics
from sklearn_metro.models._auto import _families as families

RECORD = Path(__file__).with_name("public_api.txt")
MODULES = [sklearn_metro] + [
    import_module(f"sklearn_metro.{name}") for name in sklearn_metro._SUBPACKAGES
]


def signature(function):
    """Return a signature without its annotations, or "" if it is not public."""
    found = inspect.signature(function)
    kept = [p for p in found.parameters.values() if p.name != "self"]
    if any(p.name.startswith("_") for p in kept):
        return ""
    kept = [p.replace(annotation=p.empty) for p in kept]
    return str(found.replace(parameters=kept, return_annotation=found.empty))


def documented_attributes(cls):
    section = re.search(
        r"Attributes\n-+\n(.*?)(\n\n|\Z)", inspect.getdoc(cls), re.DOTALL
    )
    lines = re.findall(r"^(\w.*?) :", section[1] if section else "", re.MULTILINE)
    return [name for line in lines for name in line.split(", ")]


def members(cls):
    """Yield our methods and attributes of a class; scikit-learn answers for its own."""
    yield from documented_attributes(cls)
    for name, value in inspect.getmembers(cls):
        owner = next((c for c in cls.__mro__ if name in vars(c)), object)
        is_ours = owner.__module__.startswith("sklearn_metro")
        is_public = name == "__call__" or not re.fullmatch(r"_.*|set_\w+_request", name)
        if is_ours and is_public:
            yield name + (signature(value) if callable(value) else "")


def options(cls):
    """Yield the words that the parameters of an estimator take."""
    for name, constraints in getattr(cls, "_parameter_constraints", {}).items():
        for constraint in constraints if isinstance(constraints, list) else []:
            words = getattr(constraint, "options", ())
            yield from (f"{name}={word!r}" for word in words if isinstance(word, str))


def public_api():
    lines = {
        f"{kind} {name!r}"
        for kind, table in [
            ("loss", losses),
            ("metric", metrics),
            ("at-k metric", at_k),
        ]
        for name in table._BY_NAME
    }
    lines.update(f"family {name!r}" for name in families._NAMES)
    for module in MODULES:
        for name in module.__all__:
            value = getattr(module, name)
            path = f"{module.__name__}.{name}".removeprefix("sklearn_metro.")
            lines.add(path + signature(value))
            if inspect.isclass(value):
                lines.update(f"{path}.{member}" for member in members(value))
                lines.update(f"{path} {option}" for option in options(value))
    return lines


def recorded():
    return set(RECORD.read_text().splitlines())


if __name__ == "__main__":
    RECORD.write_text(
        "".join(f"{line}\n" for line in sorted(recorded() | public_api()))
    )
