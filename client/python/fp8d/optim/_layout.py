"""Which part of each parameter a rank owns, and the memory that a step needs beside the state."""

import functools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch

from .._client import Client
from .._dtypes import size_of, torch_dtype
from .._operands import Quantized, Resident, Shard, scale_dtype_of, scale_shape
from .._storage import CastRule
from ..tensor import Float8Tensor
from ._options import Member, rule_of_group

ALIGNMENT = 64


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def form_of(param: torch.Tensor, group_rule: CastRule | None) -> tuple[Any, ...]:
    """All that a Weight assumes of its parameter. The first item is how it is cast, if at all."""
    shape = param.shape
    if type(param) is Float8Tensor:
        return param._storage.rule, shape, param.dtype, param.device, param._is_whole()
    return group_rule if len(shape) > 1 else None, shape, param.dtype, param.device


@dataclass(frozen=True, eq=False)
class Kind:
    """What weights must have in common to share an operation."""

    rule: CastRule | None
    is_float8: bool
    has_master: bool
    """An f32 parameter with no cast is its own master."""
    is_owned: bool
    """Whether this rank owns any of its elements."""


_kind = functools.cache(Kind)  # equal kinds are one object, which is quick to hash


class Weight:
    """What the optimizer derives from one parameter. All that must last is in its state entry.

    It holds no strong reference to that entry, so that clearing or moving the state frees memory.
    """

    def __init__(self, member: Member, gather: int) -> None:
        self.param, self.label = member.param, member.label
        self.form = form_of(self.param, rule_of_group(member.group))
        self.rule: CastRule | None = self.form[0] if self.param.numel() else None
        self.gather = gather
        """Weights of one number share a Bucket."""
        self.bucket: Bucket | None = None
        self.gathered: Any = None
        """The whole weight as ranks exchange it: FP8 codes, or values of the parameter's dtype."""
        self.quantized: Any = None
        """Of an FP8 weight, the cast of its master, which the parameter holds until edited."""
        self.master_version = -1
        """The master's version when `quantized` was made from it, or -1 if that is still to do."""
        self.position = 0
        """Its place in an order of the weights that is the same on every rank."""
        self.steps: Any = None
        """The memory of the entry's `step`: a tensor, or on the host an array, which is quicker."""
        self.step_address = -1
        self.checked: Sequence[tuple[str, weakref.ref[torch.Tensor]]] = ()
        """The tensors of the entry that are known to be fit for a step, by name."""
        self.take(0, self.param.numel())

    def take(self, first: int, count: int) -> None:
        """Makes this rank the owner of `count` elements, from `first` on."""
        self.first, self.count = first, count
        self.is_whole = bool(count == self.param.numel())
        self.part_shape = tuple(self.param.shape) if self.is_whole else (count,)
        has_master = bool(self.rule) or self.param.dtype != torch.float32
        self.kind = _kind(self.rule, isinstance(self.param, Float8Tensor), has_master, count > 0)

    def own(self, tensor: torch.Tensor) -> torch.Tensor:
        """This rank's part of a tensor like the parameter."""
        return tensor if self.is_whole else tensor.reshape(-1)[self.first : self.first + self.count]

    def others(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        """The rest of it."""
        if self.is_whole:
            return []
        if self.count == 0:
            return [tensor]
        flat = tensor.reshape(-1)
        return [flat[: self.first], flat[self.first + self.count :]]

    def placed(self, part: Any) -> Any:
        """This rank's part as an operand that knows where the tiles are."""
        if self.is_whole or isinstance(part, Resident):
            return part
        return Shard(part, self.param.shape, self.first)

    def values(self) -> torch.Tensor:
        """The parameter as a plain tensor."""
        return self.param._values(torch.float32) if self.kind.is_float8 else self.param

    def keep_codes(self, codes: torch.Tensor) -> None:
        """Gives an FP8 weight the memory for its codes, and makes that for their scales."""
        assert self.rule
        shape, scaling = self.param.shape, self.rule.scaling
        dtype = torch_dtype(scale_dtype_of(scaling))
        scales = codes.new_empty(scale_shape(shape, scaling), dtype=dtype)
        self.quantized = Quantized(codes, scales, scaling, self.param.dtype)


def zeros(
    client: Client, shapes: Sequence[Sequence[int]], dtype: torch.dtype, device: torch.device
) -> list[torch.Tensor]:
    """Tensors of zeros, each with a storage of its own.

    On a GPU they come from PyTorch's allocator, whose cache may hold all the free memory. On the
    host they are cut from one allocation of the client's, which a local daemon uses with no copy.
    """
    counts = [torch.Size(shape).numel() for shape in shapes]
    if device.type != "cpu" or not any(counts):
        return [torch.zeros(shape, dtype=dtype, device=device) for shape in shapes]
    *offsets, total = accumulate(map(aligned, counts), initial=0)
    flat = client.empty(total, dtype)
    return [
        torch.from_dlpack(flat[offset : offset + count].view(tuple(shape)))
        for shape, offset, count in zip(shapes, offsets, counts, strict=True)
    ]


class Bucket:
    """Weights that lie end to end in one buffer, of which each rank owns an equal range.

    So one all-gather, in place, gives every rank all of them.
    """

    def __init__(self, client: Client, weights: list[Weight], rank: int, world: int) -> None:
        dtypes = [w.rule.format if w.rule else w.param.dtype for w in weights]
        sizes = [w.param.numel() * size_of(dtype) for w, dtype in zip(weights, dtypes, strict=True)]
        *offsets, total = accumulate(map(aligned, sizes), initial=0)
        share = aligned(max(-(-total // world), 1))
        begin, end = rank * share, (rank + 1) * share
        (self.buffer,) = zeros(client, [(share * world,)], torch.uint8, weights[0].param.device)
        self.own_bytes = self.buffer[begin:end]
        for weight, dtype, offset, size in zip(weights, dtypes, offsets, sizes, strict=True):
            low, high = (min(max(edge - offset, 0), size) for edge in (begin, end))
            weight.take(low // size_of(dtype), (high - low) // size_of(dtype))
            raw = self.buffer[offset : offset + size]
            weight.gathered = raw.view(torch_dtype(dtype)).view(weight.param.shape)
            weight.bucket = self
            if weight.rule:
                weight.keep_codes(weight.gathered)
