"""What a Float8Tensor and its views share: the codes of a whole tensor, and their scales."""

from dataclasses import dataclass
from typing import Any, Literal

import torch

from ._default import default_client
from ._operands import Op, Quantized, Scaling, op

Heuristic = Literal["memory", "performance"]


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
    def of(cls, values: torch.Tensor, rule: CastRule, heuristic: Heuristic) -> "Storage":
        transpose = _keeps_transpose(heuristic)
        parts = default_client(values.device).quantize(
            values, rule.format, rule.scaling, transpose=transpose, **rule.options()
        )
        return cls(parts, rule)

    def tensors(self) -> tuple[torch.Tensor | None, ...]:
        parts = self.parts
        return parts.data, parts.scale_inv, parts.transposed, parts.transposed_scale_inv

    @classmethod
    def from_tensors(cls, tensors: Any, rule: CastRule) -> "Storage":
        data, scale_inv, *transposes = tensors
        return cls(Quantized(data, scale_inv, rule.scaling, None, *transposes), rule)

    def copied(self, device: torch.device, data: torch.Tensor | None = None) -> "Storage":
        """A copy; with `data`, of those codes under the same scales."""
        codes = self.parts.data if data is None else data
        tensors = [
            part.to(device, copy=True, memory_format=torch.contiguous_format)
            for part in (codes, self.parts.scale_inv)
        ]
        copy = Storage.from_tensors(tensors, self.rule)
        copy.set_heuristic(self.heuristic)
        return copy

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
        client, scales = default_client(parts.data.device), parts.scale_inv
        swapped = client.transpose(scales) if scales.ndim else scales.clone()
        return client.transpose(parts.data), swapped

    def store(self, values: torch.Tensor) -> None:
        default_client(values.device).quantize(values, out=self.parts, **self.rule.options())

    def values(self, dtype: torch.dtype) -> torch.Tensor:
        result: torch.Tensor = default_client(self.parts.data.device).dequantize(self.parts, dtype)
        return result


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


def _keeps_transpose(heuristic: str) -> bool:
    if heuristic not in ("memory", "performance"):
        raise ValueError(f"the heuristic must be 'memory' or 'performance', not {heuristic!r}")
    return heuristic == "performance"
