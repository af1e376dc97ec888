"""The tensors of a state entry that have something for each element of the parameter."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import torch

from .._client import Client
from .._operands import Quantized

GROUP = 32
"""The elements of an FP8 moment that share a scale."""


class Field(NamedTuple):
    role: str
    """The list of an `adam` operation that takes it."""
    per_element: Fraction = Fraction(1)
    content: torch.dtype | None = None
    """What its bytes are to the engine, if it is held as uint8. Collectives, and with them
    checkpoints, cannot carry int16 or FP8."""

    def shape(self, of_elements: Sequence[int]) -> tuple[int, ...]:
        if self.per_element > 1:
            return (*of_elements, int(self.per_element))
        if self.per_element < 1 and of_elements:
            return (*of_elements[:-1], self.length(of_elements[-1]))
        return tuple(of_elements)

    def length(self, elements: int) -> int:
        return int(elements * self.per_element)

    def elements(self, tensor: torch.Tensor) -> int:
        return int(tensor.numel() / self.per_element)

    def operand(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if self.content is None else tensor.view(-1).view(self.content)


FIELDS = {
    "exp_avg": Field("m"),
    "exp_avg_sq": Field("v"),
    "exp_avg_codes": Field("m", content=torch.float8_e4m3fn),
    "exp_avg_sq_codes": Field("v", content=torch.float8_e5m2),
    "exp_avg_scales": Field("m_scale_inv", Fraction(1, GROUP), torch.float8_e8m0fnu),
    "exp_avg_sq_scales": Field("v_scale_inv", Fraction(1, GROUP), torch.float8_e8m0fnu),
    "master": Field("x"),
    "remainder": Field("remainder", Fraction(2), torch.int16),
}
MOMENTS = ("exp_avg", "exp_avg_sq")
FP8_MOMENTS = tuple(f"{moment}_{part}" for moment in MOMENTS for part in ("codes", "scales"))
MASTERS = {"master": torch.float32, "remainder": torch.uint8}
MOMENT_FIELDS: dict[str, dict[str, torch.dtype]] = {
    "f32": dict.fromkeys(MOMENTS, torch.float32),
    "bf16": dict.fromkeys(MOMENTS, torch.bfloat16),
    "fp8": dict.fromkeys(FP8_MOMENTS, torch.uint8),
}
_LEAST_NORMAL_E5M2 = 4


def join_master(param: torch.Tensor, remainder: torch.Tensor) -> torch.Tensor:
    """The f32 master weights of bf16 ones, as docs/numerics.md defines them."""
    values = param.float()
    low = FIELDS["remainder"].operand(remainder.contiguous()).view(param.shape)
    joined = (values.view(torch.int32) + low).view(torch.float32)
    return torch.where(values.isfinite() & (values != 0), joined, values)


def _remainder_of(master: torch.Tensor, param: torch.Tensor) -> torch.Tensor:
    low = master.view(torch.int32) - param.float().view(torch.int32)
    kept = low.clamp(-(2**15), 2**15 - 1) * (master.to(param.dtype) == param)
    return kept.to(torch.int16).reshape(-1).view(torch.uint8).view(*param.shape, 2)


def convert(
    client: Client, name: str, held: Mapping[str, torch.Tensor], param: torch.Tensor
) -> torch.Tensor:
    """The field `name`, from the others that an entry has. `param` has the same elements."""
    if name == "master":
        is_joined = "remainder" in held and param.dtype == torch.bfloat16
        return (
            join_master(param, held["remainder"].to(param.device, torch.uint8))
            if is_joined
            else param
        )
    if name == "remainder":
        return _remainder_of(held["master"].to(param.device, torch.float32), param)
    if name in MOMENTS:
        codes, scales = (
            FIELDS[part].operand(held[part].to(torch.uint8).contiguous())
            for part in (f"{name}_codes", f"{name}_scales")
        )
        grouped = Quantized(codes.view(-1, GROUP), scales.view(-1, 1), "mx")
        values: torch.Tensor = client.dequantize(grouped, torch.float32)
        return values.view(param.shape)
    moment, _, part = name.rpartition("_")
    values = held[moment].float().reshape(-1, GROUP)
    cast = client.quantize(values, FIELDS[f"{moment}_codes"].content, "mx")
    raw: torch.Tensor = (cast.data if part == "codes" else cast.scale_inv).view(torch.uint8)
    if name == "exp_avg_sq_codes":  # as in a step, what is positive stays so
        raw = torch.where(values > 0, raw.clamp(min=_LEAST_NORMAL_E5M2), raw)
    return raw.view(FIELDS[name].shape(param.shape))
