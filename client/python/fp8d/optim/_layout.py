"""Which part of each parameter a rank owns, and where that part's state lies."""

import uuid
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import torch

from .._client import Client
from .._dtypes import size_of, torch_dtype
from .._errors import Error
from .._operands import Op, Quantized, Resident, Shard, op, scale_dtype_of, scale_shape
from .._storage import CastRule
from ..tensor import Float8Tensor

ALIGNMENT = 64
MOMENTS = ("master", "exp_avg", "exp_avg_sq")
Saved = dict[torch.Tensor, dict[str, Any]]
"""Entries of a state_dict, by parameter."""


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


@dataclass(eq=False)
class Weight:
    """One parameter. This rank owns `count` of its elements, from `first` on."""

    param: torch.Tensor
    rule: CastRule | None
    first: int = 0
    count: int = 0
    state: dict[str, Any] = field(default_factory=dict)
    """Operands by name: tensors or resident ones. Empty if the rank owns nothing."""
    gathered: Any = None
    """The whole weight as ranks exchange it: FP8 codes, or values of the parameter's dtype."""
    quantized: Any = None

    @property
    def is_whole(self) -> bool:
        return bool(self.count == self.param.numel())

    def own(self, tensor: torch.Tensor) -> torch.Tensor:
        """This rank's part of a tensor like the parameter."""
        return tensor if self.is_whole else tensor.reshape(-1)[self.first : self.first + self.count]

    def others(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        """The rest of it."""
        if self.count == 0:
            return [tensor]
        if self.is_whole:
            return []
        flat = tensor.reshape(-1)
        return [flat[: self.first], flat[self.first + self.count :]]

    def placed(self, part: Any) -> Any:
        """This rank's part as an operand that knows where the tiles are."""
        if self.is_whole or isinstance(part, Resident):
            return part
        return Shard(part, self.param.shape, self.first)

    @property
    def part_shape(self) -> tuple[int, ...]:
        return tuple(self.param.shape) if self.is_whole else (self.count,)


class Bucket:
    """Weights that lie end to end in one buffer, of which each rank owns an equal range.

    So one all-gather, in place, gives every rank all of them.
    """

    def __init__(
        self,
        client: Client,
        weights: list[Weight],
        rank: int,
        world: int,
        resident: bool,
        saved: Saved,
    ) -> None:
        self.client, self.weights, self.world = client, weights, world
        self.device = weights[0].param.device
        dtypes = [w.rule.format if w.rule else w.param.dtype for w in weights]
        sizes = [w.param.numel() * size_of(dtype) for w, dtype in zip(weights, dtypes, strict=True)]
        *offsets, total = accumulate(map(_aligned, sizes), initial=0)
        share = _aligned(-(-total // world))
        begin, end = rank * share, (rank + 1) * share
        if world > 1:
            self.buffer = self._zeros(share * world, torch.uint8)
            self.own_bytes = self.buffer[begin:end]
        for weight, dtype, offset, size in zip(weights, dtypes, offsets, sizes, strict=True):
            low, high = (min(max(edge - offset, 0), size) for edge in (begin, end))
            weight.first, weight.count = low // size_of(dtype), (high - low) // size_of(dtype)
            if world > 1:
                raw = self.buffer[offset : offset + size]
                weight.gathered = raw.view(torch_dtype(dtype)).view(weight.param.shape)
        self._add_codes()
        owned = [weight for weight in weights if weight.count]
        (self._add_resident_state if resident else self._add_state)(owned)
        pairs = [
            (value, weight.state[name])
            for weight in owned
            for name, value in _initial_state(weight, saved.get(weight.param)).items()
        ]
        client.run(op("copy", x=[x for x, _ in pairs], out=[out for _, out in pairs]))

    def _zeros(self, count: int, dtype: torch.dtype) -> torch.Tensor:
        zeros: torch.Tensor = self.client.empty(count, dtype, self.device.type)
        return zeros

    def _carve(self, shapes: Sequence[Sequence[int]], dtype: torch.dtype) -> Iterator[torch.Tensor]:
        """Tensors of zeros from one allocation, since a daemon maps each by itself."""
        counts = [torch.Size(shape).numel() for shape in shapes]
        *offsets, total = accumulate(map(_aligned, counts), initial=0)
        flat = self._zeros(total, dtype)
        for shape, offset, count in zip(shapes, offsets, counts, strict=True):
            yield flat[offset : offset + count].view(tuple(shape))

    def _add_codes(self) -> None:
        """Gives FP8 weights their codes and scales. A lone rank writes a Float8Tensor's own."""
        needy = []
        for weight in self.weights:
            if self.world == 1 and isinstance(weight.param, Float8Tensor):
                weight.quantized = weight.param._storage.parts
            elif weight.rule:
                needy.append((weight, weight.rule))
        codes = self._carve([weight.param.shape for weight, _ in needy], torch.uint8)
        for weight, rule in needy:
            shape, dtype = weight.param.shape, weight.param.dtype
            data = weight.gathered if self.world > 1 else next(codes).view(torch_dtype(rule.format))
            scale_dtype = torch_dtype(scale_dtype_of(rule.scaling))
            scales = data.new_empty(scale_shape(shape, rule.scaling), dtype=scale_dtype)
            weight.quantized = Quantized(data, scales, rule.scaling, dtype)

    def _add_state(self, owned: list[Weight]) -> None:
        steps = self._zeros(len(owned), torch.int64)
        parts = self._carve([w.part_shape for w in owned for _ in MOMENTS], torch.float32)
        for weight, step in zip(owned, steps, strict=True):
            weight.state = {"step": step} | {name: next(parts) for name in MOMENTS}

    def _add_resident_state(self, owned: list[Weight]) -> None:
        prefix = f"adamw/{uuid.uuid4().hex}"
        tensors: list[Resident] = []
        for index, weight in enumerate(owned):
            weight.state = {"step": Resident(f"{prefix}/{index}/step", (), "i64")}
            for name in MOMENTS:
                weight.state[name] = Resident(f"{prefix}/{index}/{name}", weight.part_shape, "f32")
            # A range knows its tiles only within a whole tensor. At most two weights are cut.
            whole = Resident(weight.state["master"].name, weight.param.shape, "f32")
            tensors += (weight.state | {"master": whole}).values()
            if not weight.is_whole:
                weight.state["master"] = Resident(
                    whole.name, whole.shape, "f32", first=weight.first, count=weight.count
                )
        self.client.run(op("create", out=tensors))
        weakref.finalize(self, _free, self.client, op("free", x=[each.name for each in tensors]))


def _free(client: Client, free: Op) -> None:
    with suppress(Error):  # the client may be closed, or the daemon gone
        client.run(free)


def _initial_state(weight: Weight, saved: dict[str, Any] | None) -> dict[str, torch.Tensor]:
    """What this rank's state starts from, where that is not zeros."""
    param, state = weight.param, {}
    if not saved or "master" not in saved:
        values = param._values(torch.float32) if isinstance(param, Float8Tensor) else param
        state["master"] = weight.own(values.detach()).float()
    if not saved:
        return state
    held = saved["exp_avg"].numel() if "exp_avg" in saved else 0
    start = weight.first - saved.get("first", 0)
    if held != param.numel() and (start, held) != (0, weight.count):
        raise ValueError(
            f"the saved state has {held} elements of a parameter of shape {list(param.shape)}, "
            f"and this rank needs {weight.count} from {weight.first} on: load what the same rank "
            "saved, or a full_state_dict()"
        )
    for name in MOMENTS:
        if name in saved:
            part = saved[name].reshape(-1)[start : start + weight.count]
            state[name] = part.to(param.device, torch.float32)
    state["step"] = torch.as_tensor(saved["step"]).to(param.device, torch.int64).reshape(())
    return state
