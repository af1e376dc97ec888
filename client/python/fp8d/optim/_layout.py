"""Which part of each parameter a rank owns, and the memory that a step needs beside the state."""

import functools
import hashlib
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch

from .._boxes import Tiling, is_dtensor, local_of
from .._client import Client
from .._dtypes import size_of, torch_dtype
from .._operands import Quantized, Resident, Scaling, Shard, scale_dtype_of, scale_shape
from .._storage import CastRule
from ..tensor import Float8Tensor
from ..tensor._shard import Float8Shard
from ._fields import GROUP, MASTERS, MOMENT_FIELDS
from ._mesh import Placement
from ._options import Member, Options, data_of, options_of

ALIGNMENT = 4 * GROUP
"""In bytes, it keeps a rank's share of f32 weights from cutting a group of FP8 moments."""


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def form_of(param: torch.Tensor, options: Options) -> tuple[Any, ...]:
    """All that a Weight assumes of its parameter. The first item is how it is cast, if at all."""
    local = local_of(param)
    shape = local.shape
    rule, layout = options.rule if len(shape) > 1 else None, getattr(param, "_spec", None)
    if type(local) is Float8Tensor:
        rule, layout = local._storage.rule, local._is_whole()
    elif type(local) is Float8Shard:
        rule = local.codes.rule
    return rule, options, shape, local.dtype, local.device, layout


@dataclass(frozen=True, eq=False)
class Kind:
    """What weights must have in common to share an operation."""

    rule: CastRule | None
    tile: Scaling
    """The rule's scaling, or what that comes to in a DTensor's shard."""
    is_cut: bool
    """Whether ranks of a mesh must agree on amaxes before they can cast."""
    is_delayed: bool
    is_float8: bool
    master: str | None
    """The field that makes the master. An f32 parameter with no cast is its own."""
    moments: str
    is_on_mesh: bool
    is_owned: bool
    """Whether this rank owns any of its elements."""

    @functools.cached_property
    def fields(self) -> dict[str, torch.dtype]:
        master = {self.master: MASTERS[self.master]} if self.master else {}
        return MOMENT_FIELDS[self.moments] | master


_kind = functools.cache(Kind)  # equal kinds are one object, which is quick to hash


class Weight:
    """What the optimizer derives from one parameter. All that must last is in its state entry.

    It holds no strong reference to that entry, so that clearing or moving the state frees memory.
    """

    def __init__(self, member: Member, gather: int) -> None:
        self.param, self.label, self.number = member.param, member.label, member.number
        self.data = data_of(self.param)
        """The tensor that a step reads and writes for it."""
        self.options = options_of(member.group)
        self.form = form_of(self.param, self.options)
        self.rule: CastRule | None = self.form[0] if self.param.numel() else None
        self.placement = Placement(self.param, self.label) if is_dtensor(self.param) else None
        self.tiling: Tiling | None = None
        if self.placement and self.rule:
            self.tiling = Tiling(self.placement.box, self.rule.scaling, torch.device("cpu"))
        self.gather = gather
        """Weights of one number share a Bucket."""
        self.bucket: Bucket | None = None
        self.gathered: Any = None
        """The whole weight as ranks exchange it: FP8 codes, or values of the parameter's dtype."""
        self.quantized: Any = None
        """Of an FP8 weight, the cast of its master, which the parameter holds until edited."""
        self.master_version = -1
        """The master's version when `quantized` was made from it, or -1 if that is still to do."""
        self.steps: Any = None
        """The memory of the entry's `step`: a tensor, or on the host an array, which is quicker."""
        self.step_address = -1
        self.seed: Any = None
        self.numbering: Any = None
        self.checked: Sequence[tuple[str, weakref.ref[torch.Tensor]]] = ()
        """The tensors of the entry that are known to be fit for a step, by name."""
        self.take(0, self.data.numel())

    def take(self, first: int, count: int) -> None:
        """Makes this rank the owner of `count` elements of `data`, from `first` on."""
        self.first, self.count = first, count
        self.is_whole = bool(count == self.data.numel())
        self.part_shape = tuple(self.data.shape) if self.is_whole else (count,)
        rule, tiling, is_delayed = self.rule, self.tiling, self._is_delayed()
        self.kind = _kind(
            rule,
            tiling.tile if tiling else rule.scaling if rule else "tensor",
            bool(tiling and tiling.is_cut and not is_delayed),
            is_delayed,
            isinstance(self.data, Float8Tensor),
            self._master(),
            self._moments(),
            self.placement is not None,
            count > 0,
        )

    def _is_delayed(self) -> bool:
        rule = self.rule
        if not rule or not self.options.amax_history:
            return False
        if rule != CastRule(rule.format):
            raise ValueError(
                f"{self.label}: amax_history needs tensor scaling, with no pow2 or epsilon"
            )
        return True

    def _master(self) -> str | None:
        if not self.rule and self.data.dtype == torch.float32:
            return None
        is_split = not self.rule and self.data.dtype == torch.bfloat16 and self.options.remainders
        return "remainder" if is_split else "master"

    def _moments(self) -> str:
        """Only rows of whole groups get FP8 moments, so that cutting between rows cuts no group."""
        shape = self.param.shape
        if self.options.moments != "fp8":
            return self.options.moments
        if len(shape) < 2 or shape[-1] % GROUP:
            return "bf16"
        if self.placement and not self.placement.box.divides(-1, GROUP):
            raise ValueError(
                f"{self.label}: FP8 moments need each rank's columns to be a multiple of {GROUP}: "
                "put it in a group with moments='bf16'"
            )
        return "fp8"

    def keep_noise(self, device: torch.device) -> None:
        """Makes the operands that decide how its moments round."""
        digest = hashlib.blake2b(f"{self.options.seed} {self.number}".encode(), digest_size=8)
        self.seed = torch.tensor(
            int.from_bytes(digest.digest(), "little", signed=True), device=device
        )
        if self.placement:
            self.numbering = torch.tensor(self.placement.box.numbering(), device=device)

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
        return Shard(part, self.data.shape, self.first)

    def values(self) -> torch.Tensor:
        """The parameter as a plain tensor."""
        return self.data._values(torch.float32) if self.kind.is_float8 else self.data

    def keep_codes(self, codes: torch.Tensor) -> None:
        """Gives an FP8 weight the memory for its codes, and makes that for their scales."""
        assert self.rule
        tile, dtype = self.kind.tile, torch_dtype(scale_dtype_of(self.rule.scaling))
        scales = codes.new_empty(scale_shape(self.data.shape, tile), dtype=dtype)
        self.quantized = Quantized(codes, scales, tile, self.data.dtype)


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
