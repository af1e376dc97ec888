"""What a Float8Tensor and its views share: the codes of a whole tensor, and their scales."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch

from . import ops
from ._default import default_client
from ._dtypes import torch_dtype
from ._operands import Op, Quantized, Scaling, op, scale_dtype_of, scale_shape, swapped

Heuristic = Literal["memory", "performance"]
ENGINE_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
"""What the engine casts from and to. Other dtypes pass through f32."""
SCALE_ERROR = 2.0**-21
"""The relative error of an amax that has been made into a scale and back twice, in f32."""


@dataclass(frozen=True)
class CastRule:
    """How values become FP8. Weights with equal rules can share an operation."""

    format: str
    scaling: Scaling = "tensor"
    pow2: bool = False
    epsilon: float = 0.0

    def options(self) -> dict[str, Any]:
        return {"pow2": self.pow2, "epsilon": self.epsilon}


@dataclass(eq=False)
class Storage:
    parts: Quantized
    rule: CastRule

    @classmethod
    def empty(
        cls, shape: Sequence[int], device: torch.device, rule: CastRule, heuristic: Heuristic
    ) -> "Storage":
        """One whose memory is not yet written."""
        codes = torch.empty(shape, dtype=torch_dtype(rule.format), device=device)
        scale_dtype = torch_dtype(scale_dtype_of(rule.scaling))
        if is_fake(codes):
            scale_dtype = for_compiler(scale_dtype)
        scales = codes.new_empty(scale_shape(shape, rule.scaling), dtype=scale_dtype)
        tensors = [codes, scales]
        if _keeps_transpose(heuristic):
            tensors.append(codes.new_empty(swapped(shape)))
            tensors.append(scales.new_empty(swapped(scales.shape) if scales.ndim else ()))
        return cls.from_tensors(tensors, rule)

    @classmethod
    def of(cls, values: torch.Tensor, rule: CastRule, heuristic: Heuristic) -> "Storage":
        storage = cls.empty(values.shape, values.device, rule, heuristic)
        storage.store(values)
        return storage

    @classmethod
    def from_tensors(cls, tensors: Any, rule: CastRule) -> "Storage":
        data, scale_inv, *transposes = tensors
        return cls(Quantized(data, scale_inv, rule.scaling, None, *transposes), rule)

    def tensors(self) -> list[torch.Tensor]:
        """The codes and the scales, then their transposes if those are kept."""
        parts = self.parts
        kept = [] if parts.transposed is None else [parts.transposed, parts.transposed_scale_inv]
        return [parts.data, parts.scale_inv, *kept]

    def copied(self, device: torch.device, data: torch.Tensor | None = None) -> "Storage":
        """A copy; with `data`, of those codes under the same scales."""
        codes = self.parts.data if data is None else data
        copy = Storage.empty(codes.shape, device, self.rule, self.heuristic)
        copy.load(codes, self.parts.scale_inv)
        return copy

    def take_if(self, condition: torch.Tensor, other: "Storage") -> None:
        """Becomes a copy of one like it if `condition` holds, which the host need not know."""
        for own, theirs in zip(self.tensors(), other.tensors(), strict=True):
            raw = torch.uint8 if own.itemsize == 1 else own.dtype  # `where` may lack FP8
            chosen = torch.where(condition, theirs.view(raw).to(own.device), own.view(raw))
            own.view(raw).copy_(chosen)

    @property
    def heuristic(self) -> Heuristic:
        return "memory" if self.parts.transposed is None else "performance"

    def set_heuristic(self, heuristic: Heuristic) -> None:
        kept = self.transposes() if _keeps_transpose(heuristic) else (None, None)
        self.parts.transposed, self.parts.transposed_scale_inv = kept

    def transposes(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The kept codes and scales with rows and columns swapped, or else new ones."""
        parts = self.parts
        if parts.transposed is not None:
            assert parts.transposed_scale_inv is not None
            return parts.transposed, parts.transposed_scale_inv
        return transpose(parts.data), _transpose_scales(parts.scale_inv)

    def load(self, codes: torch.Tensor, scale_inv: torch.Tensor) -> None:
        """Takes over codes and scales of its own format and tile, from any device."""
        parts = self.parts
        parts.data.copy_(codes)
        if scale_inv.dtype != parts.scale_inv.dtype:  # mx scales, as bytes on one side
            scale_inv = scale_inv.view(parts.scale_inv.dtype)
        parts.scale_inv.copy_(scale_inv)
        if parts.transposed is not None:
            assert parts.transposed_scale_inv is not None
            parts.transposed.copy_(transpose(parts.data))
            parts.transposed_scale_inv.copy_(_transpose_scales(parts.scale_inv))

    def store(self, values: torch.Tensor) -> None:
        """Quantizes `values`, which have the shape of the whole, with new scales."""
        parts, rule = self.parts, self.rule
        if values.dtype not in ENGINE_DTYPES:
            values = values.to(torch.float32)
        if _is_traced(parts.data):
            how = (rule.format, ops.spell(rule.scaling))
            self.load(*torch.ops.fp8d.quantize(values, *how, mx_bytes=True, **rule.options()))
        else:
            default_client().quantize(values, out=parts, **rule.options())

    def values(self, dtype: torch.dtype, data: torch.Tensor | None = None) -> torch.Tensor:
        """The whole, dequantized; with `data`, those codes under the same scales."""
        codes = self.parts.data if data is None else data
        run = torch.ops.fp8d.dequantize if _is_traced(codes) else ops.dequantize
        direct = dtype if dtype in ENGINE_DTYPES else torch.float32
        return run(codes, self.parts.scale_inv, ops.spell(self.rule.scaling), direct).to(dtype)


def load_ops(pairs: list[tuple[Storage, Quantized]]) -> list[Op]:
    """Operations by which each storage takes over codes and scales of its own format and tile."""
    copies, swaps = [], []
    for storage, source in pairs:
        own = storage.parts
        copies += [(source.data, own.data), (source.scale_inv, own.scale_inv)]
        if own.transposed is not None:
            swaps.append((source.data, own.transposed))
            scales = swaps if own.scale_inv.ndim else copies
            scales.append((source.scale_inv, own.transposed_scale_inv))
    return [
        op("copy", x=[x for x, _ in copies], out=[out for _, out in copies]),
        op("transpose", x=[x for x, _ in swaps], transposed=[out for _, out in swaps]),
    ]


def transpose(x: torch.Tensor) -> torch.Tensor:
    return torch.ops.fp8d.transpose(x) if _is_traced(x) else ops.transpose(x)


def _transpose_scales(scale_inv: torch.Tensor) -> torch.Tensor:
    return transpose(scale_inv) if scale_inv.ndim else scale_inv.clone()


def _keeps_transpose(heuristic: str) -> bool:
    if heuristic not in ("memory", "performance"):
        raise ValueError(f"the heuristic must be 'memory' or 'performance', not {heuristic!r}")
    return heuristic == "performance"


# A tracer such as torch.compile sees only PyTorch's operators, and its tensors may have no memory.
# So under one, each call of the engine is an operator of fp8d.ops.


def is_fake(tensor: torch.Tensor) -> bool:
    """Whether it is a tracer's stand-in for a tensor."""
    return type(tensor) is not torch.Tensor


def for_compiler(dtype: torch.dtype) -> torch.dtype:
    """In a graph, mx scales are bytes: the compiler of older PyTorch releases fails on e8m0."""
    return torch.uint8 if dtype == torch.float8_e8m0fnu else dtype


def from_compiler(part: torch.Tensor) -> torch.Tensor:
    return part.view(torch.float8_e8m0fnu) if part.dtype == torch.uint8 else part


def _is_traced(tensor: torch.Tensor) -> bool:
    is_watched = torch._C._len_torch_dispatch_stack() > 0
    return bool(is_watched or tensor.is_meta or is_fake(tensor))
