"""The judge's entry point."""

import importlib.util
import json
import operator
from collections.abc import Callable, Iterable
from typing import Any, Literal

from .._dtypes import DType, name_of
from .._library import native
from ._arrays import Arrays, NumPyArrays, TorchArrays
from ._report import Report
from ._subject import Subject

Operation = Literal["quantize", "cast", "dequantize", "update-scales", "l2norm", "adam"]


def _arrays_of(library: str | None, device: Any) -> Arrays:
    if library is None:
        library = "torch" if device is not None or importlib.util.find_spec("torch") else "numpy"
    if library == "torch":
        return TorchArrays(device or "cpu")
    if library != "numpy":
        raise ValueError(f'the library is {library!r}, but must be "torch" or "numpy"')
    if device is not None:
        raise ValueError("NumPy arrays have no device")
    return NumPyArrays()


def _as_list(items: Any) -> list[Any]:
    if isinstance(items, str):
        return [item.strip() for item in items.split(",")]
    return list(items) if isinstance(items, Iterable) and not isinstance(items, type) else [items]


def judge(
    function: Callable[..., Any],
    format: DType = "e4m3fn",
    scaling: str | None = None,
    *,
    op: Operation = "quantize",
    library: Literal["torch", "numpy"] | None = None,
    device: Any = None,
    dtypes: DType | Iterable[DType] = ("f32", "f16", "bf16"),
    multiple_of: int | tuple[int, int] = 1,
    values: Literal["all", "finite", "usual"] = "all",
    dialect: str | None = None,
    accept: str | Iterable[str] = (),
    large: bool = False,
    seed: int = 0,
) -> Report:
    """Calls `function` on seeded cases, and reports how its answers differ from the reference.

    For `op="quantize"`, `function(x)` returns `(codes, scale_inv)`. `dtypes`, `multiple_of` and
    `values` are its limits, and cases outside them are skipped; so is one for which it raises
    NotImplementedError. `dialect` and `accept` change the rules that it is held to. `large` adds a
    tensor of over 2^31 elements. docs/judge.md has the other operations.
    """
    if not callable(function):
        raise TypeError(f"the judge needs a function, not a {type(function).__name__}")
    question = {
        "op": op,
        "format": name_of(format),
        "scaling": None if scaling is None else str(scaling),
        "dtypes": ",".join(map(name_of, _as_list(dtypes))),
        "multiple_of": "x".join(str(operator.index(each)) for each in _as_list(multiple_of)),
        "values": values,
        "large": bool(large),
        "seed": operator.index(seed),
    }
    subject = Subject(function, op, _arrays_of(library, device))
    accepted = ",".join(_as_list(accept)) or None
    forms = native.judge(json.dumps(question), dialect, accepted, subject.answer)
    return Report(forms, subject.first_exception)
