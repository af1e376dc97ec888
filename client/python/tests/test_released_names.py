"""Every name and parameter that a release had is still there. Run as a program, it lists them."""

import inspect
from pathlib import Path

import pytest

import fp8d

RELEASED = Path(__file__).parent / "released"


def parameters(path, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = position if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD else "keyword"
        yield f"{path} {parameter.name} {place}"
        if parameter.default is not parameter.empty:
            yield f"{path} {parameter.name} optional"


def facts(path, thing):
    yield path
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        yield from parameters(path, thing)
    elif inspect.isclass(thing):
        for base in thing.__mro__:
            for name in vars(base) if base.__module__.startswith("fp8d") else ():
                if not name.startswith("_") or name in ("__init__", "__call__"):
                    yield from facts(f"{path}.{name}", getattr(thing, name))


def surface():
    found = set(facts("fp8d.Float8Tensor", fp8d.Float8Tensor))
    for module in (fp8d, fp8d.te, fp8d.optim):
        for name in module.__all__:
            found.update(facts(f"{module.__name__}.{name}", getattr(module, name)))
    return found


def test_released_names_hold():
    pytest.importorskip("torch")
    released = {line for file in RELEASED.iterdir() for line in file.read_text().splitlines()}
    assert "fp8d.Client.quantize scaling 3" in released
    assert sorted(released - surface()) == []


if __name__ == "__main__":
    print("\n".join(sorted(surface())))
