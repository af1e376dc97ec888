"""A client's calls on what the engine holds: resident tensors, recipes and reports."""

import json
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

from ._dtypes import DType, is_fp4
from ._memory import new_like, new_result
from ._operands import (
    Array,
    Op,
    Quantized,
    Resident,
    Scaling,
    is_nv,
    op,
    scale_dtype_of,
    scale_shape,
)

_PAGE = 1024


def milliseconds(seconds: float | None) -> int:
    """A timeout as the library takes it, where 0 is none."""
    if seconds is None or seconds == math.inf:
        return 0
    if not seconds > 0:
        raise ValueError(f"a timeout must be above 0 seconds, or None, not {seconds}")
    return math.ceil(seconds * 1000)


def parse_report(result: str | float | None) -> Any:
    return json.loads(result) if isinstance(result, str) else result


class StateCalls:
    """The base of `Client`."""

    _link: Any
    _timeout_ms: int
    default_dtype: str
    default_format: str

    def _new(self, like: Array, shape: Sequence[int], dtype: DType) -> Array:
        return new_result(self._link, self._timeout_ms, like, shape, dtype)

    def run(self, ops: Op | Iterable[Op], *, timeout: float | None = None) -> Any:
        """Runs operations from `fp8d.op` as one batch, and returns its report if it has one.

        The type `float` as an operand is one f32, whose value is returned instead.
        """
        report = self._link.run(self._timeout_ms if timeout is None else milliseconds(timeout), ops)
        return parse_report(report)

    def create(
        self,
        name: str,
        shape: Sequence[int],
        dtype: DType = None,
        *,
        scaling: Scaling | None = None,
        nominal_dtype: DType = None,
        **options: Any,
    ) -> None:
        """Creates a resident tensor of zeros; without a dtype, in the default FP8 format."""
        tensor = Resident(name, shape, dtype)
        scaling = scaling or ("nv" if is_fp4(dtype) else "tensor")
        rule = {"mx": scale_dtype_of(scaling) == "e8m0", "nv": is_nv(scaling)}
        self.run(op("create", out=tensor, tile=scaling, dtype=nominal_dtype, **rule, **options))

    def free(self, *names: str) -> None:
        self.run(op("free", x=names))

    def write(self, name: str | Resident, x: Array | Quantized, *, flag: Array = None) -> None:
        """Stores `x`. Floats are quantized if the resident tensor has scales."""
        if isinstance(x, Quantized):
            if x.swizzled:
                raise ValueError("a resident tensor has no swizzled scales: quantize without them")
            scales = {"scale_inv": x.scale_inv, "global_scale_inv": x.global_scale_inv}
            self.run(op("write", x=x.data, out=name, flag=flag, **scales))
        else:
            self.run(op("write", x=x, out=name, flag=flag))

    def read(self, name: str | Resident, dtype: DType = None, *, out: Array = None) -> Array:
        """A resident tensor's values; those of a quantized one are dequantized."""
        if out is None:
            if not isinstance(name, str):
                raise TypeError("reading a part or a range needs `out`")
            (about,) = self.describe(name)["tensors"]
            own = (
                about["storage"]["scaling"]["nominal_dtype"] if about["scaled"] else about["dtype"]
            )
            out = self._new(None, about["shape"], dtype or own)
        self.run(op("read", x=name, out=out))
        return out

    def read_quantized(self, name: str) -> Quantized:
        """A resident tensor's codes and scales."""
        (about,) = self.describe(name)["tensors"]
        if not about["scaled"]:
            raise ValueError(f"{name!r} is {about['dtype']} without scales: use read")
        rule, shape = about["storage"]["scaling"], about["shape"]
        scaling = rule["name"] or tuple(rule["tile"])
        result = Quantized(
            self._new(None, shape, about["dtype"]),
            self._new(None, scale_shape(shape, scaling), rule["scale_dtype"]),
            scaling,
            rule["nominal_dtype"],
        )
        if is_nv(scaling):
            result.global_scale_inv = new_like(None, (), "f32")
        scales = {"scale_inv": result.scale_inv, "global_scale_inv": result.global_scale_inv}
        self.run(op("read", x=name, out=result.data, **scales))
        return result

    def view(
        self, source: str | Resident, name: str, shape: Sequence[int], *, leased: bool = False
    ) -> None:
        """Gives a resident tensor, or a range of it, another name and shape."""
        self.run(op("view", x=source, out=Resident(name, shape), leased=leased))

    def clone(self, source: str, name: str, *, leased: bool = False) -> None:
        self.run(op("clone", x=source, out=name, leased=leased))

    def describe(self, *names: str, recipe: str | None = None) -> Any:
        """Reports these tensors and this recipe; with neither, all."""
        if names or recipe is not None:
            return self.run(op("describe", x=names, recipe=recipe))
        report = page = self.run(op("describe", limit=_PAGE))
        while after := page.pop("next", None):
            page = self.run(op("describe", after=after, limit=_PAGE))
            report["tensors"] += page["tensors"]
            report["recipes"] += page["recipes"]
        return report

    def create_recipe(self, name: str, slots: int, *, history: int = 1024, **options: Any) -> None:
        """Creates the state of delayed scaling, or of current scaling if `history` is 0."""
        self.run(op("recipe_create", recipe=name, slots=slots, history=history, **options))

    def update_recipe(self, name: str) -> None:
        self.run(op("recipe_update", recipe=name))

    def reset_recipe(self, name: str) -> None:
        self.run(op("recipe_reset", recipe=name))

    def free_recipe(self, name: str) -> None:
        self.run(op("recipe_free", recipe=name))

    def status(self) -> Any:
        """Reports the device, counters, limits and this tenant's resident memory."""
        return self.run(op("status"))

    def snapshot(self) -> None:
        """Has the daemon write its --state-dir."""
        self.run(op("snapshot"))

    def save(self, path: str | os.PathLike[str], names: Iterable[str] | None = None) -> None:
        """Writes these resident tensors and recipes, or all, to a safetensors file."""
        if isinstance(names, str):
            names = (names,)
        self._link.save(
            os.fsencode(path), None if names is None else tuple(names), self._timeout_ms
        )

    def load(self, path: str | os.PathLike[str]) -> None:
        """Creates what `save` wrote."""
        self._link.load(os.fsencode(path), self._timeout_ms)
