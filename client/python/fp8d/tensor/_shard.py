"""What FSDP2 keeps of a Float8Tensor on each rank, and its all-gather as bytes."""

from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from .._boxes import Box, Tiling
from .._default import default_client
from .._dtypes import torch_dtype
from .._operands import Quantized, op, scale_dtype_of, scale_shape
from .._storage import CastRule, Storage

aten = torch.ops.aten
_COPIES = (aten._to_copy, aten._pin_memory, aten.clone, aten.empty_like, aten.new_zeros)
"""With views, these are all that FSDP2 and `Module.to` do to a parameter that must stay a shard."""


class Codes:
    """The FP8 form of a shard's values, which all views of the shard share."""

    def __init__(
        self, rule: CastRule, gathered_type: Any, offered: Quantized | None = None
    ) -> None:
        self.rule, self.gathered_type = rule, gathered_type
        self.offered = offered
        """An optimizer's cast of its master weights, which its steps overwrite."""
        self.current: Quantized | None = None
        """What stands for the values, or None if they have been written since that was known."""
        self.claims = torch.empty(0)
        """For the tiles of `current`: their scale_inv, over the negative of their scale."""
        self.tiling: Tiling | None = None

    def offer(self, cast: Quantized, *, with_values: bool) -> None:
        """`with_values` says that the cast has changed only together with the values."""
        if not with_values or self.current is not cast:
            self.current = None
        self.offered = cast


class _Slots(torch.Tensor):
    # As for Float8Tensor, slots of a base stay out of torch.distributed.checkpoint's files.
    __slots__ = ("codes", "plain")
    codes: Codes
    plain: torch.Tensor


class Float8Shard(_Slots):
    """It has its rows as plain values, so that writes and checkpoints are exact for any sharding.

    An all-gather sends the codes that fp8d's optimizer has cast from the master weights, as long as
    the values are what those stand for. Otherwise it casts the values.
    """

    __slots__ = ()

    @staticmethod
    def __new__(cls: Any, plain: torch.Tensor, codes: Codes) -> "Float8Shard":
        self: Float8Shard = torch.Tensor._make_subclass(cls, plain)
        self.plain, self.codes = plain, codes
        return self

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        shards = {id(x.plain): x for x in tree_leaves((args, kwargs)) if isinstance(x, cls)}
        source = args[0] if args and isinstance(args[0], cls) else None
        args, kwargs = tree_map_only(cls, lambda shard: shard.plain, (args, kwargs or {}))
        result = func(*args, **kwargs)
        if func._schema.is_mutable or func.namespace == "c10d":
            for shard in shards.values():
                shard.codes.current = None
        if source is None or func._schema.is_mutable:
            return tree_map(lambda leaf: shards.get(id(leaf), leaf), result)
        codes = source.codes
        if func.overloadpacket in _COPIES and result.is_floating_point():
            return cls(result, Codes(codes.rule, codes.gathered_type, codes.offered))
        return (
            tree_map_only(torch.Tensor, lambda x: cls(x, codes), result) if func.is_view else result
        )

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        rule = self.codes.rule
        return f"Float8Shard({self.plain}, format={rule.format}, scaling={rule.scaling})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.plain.__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.clone()

    def tolist(self) -> Any:
        return self.plain.tolist()

    def fsdp_pre_all_gather(
        self, mesh: Any, outer_size: Any, outer_stride: Any, module: Any, mp_policy: Any
    ) -> tuple[tuple[torch.Tensor], Any]:
        """FSDP2 gathers the codes. The ranks settle the scales here, whether or not any has
        changed, since each knows only of its own writes."""
        whole, ranks, codes = tuple(outer_size), mesh.size(), self.codes
        if self.shape[1:] != whole[1:]:
            raise ValueError("FSDP2 can shard a Float8Tensor only along its first dimension")
        rows, zeros = -(-whole[0] // ranks), (0,) * (len(whole) - 1)
        if codes.tiling is None or codes.tiling.index.device != self.device:
            offset = (mesh.get_local_rank() * rows, *zeros)
            box = Box(whole, offset, tuple(self.shape), (ranks, *(1 for _ in zeros)))
            codes.tiling = Tiling(box, codes.rule.scaling, self.device)
        cast = self._cast(codes.tiling)
        padded = self.plain.new_zeros((rows, *whole[1:]), dtype=torch.uint8)
        own = padded[: len(self)].copy_(cast.data.view(torch.uint8)).view(cast.data.dtype)
        if codes.tiling.is_cut:
            scales = self._reduce_scales(cast, own, codes.tiling, mesh.get_group())
        else:
            scales = self._gather_scales(cast, whole, mesh)
        return (padded,), (whole, scales.view(scale_shape(whole, codes.rule.scaling)))

    def fsdp_post_all_gather(
        self, outputs: Any, metadata: Any, dtype: torch.dtype, *, out: Any = None
    ) -> Any:
        """FSDP2 gathers into the same memory each time, so later calls bring only new scales."""
        (whole, scales), rule = metadata, self.codes.rule
        if out is not None:
            out._storage.parts.scale_inv.copy_(scales)
            return None
        data = outputs[0][: whole[0]].view(torch_dtype(rule.format))
        return self.codes.gathered_type(Storage.from_tensors([data, scales], rule), dtype), ()

    def _cast(self, tiling: Tiling) -> Quantized:
        """The codes of this rank's values, by scales that know nothing of other ranks' writes."""
        codes, values, client = self.codes, self.plain, default_client()
        if (
            codes.current is None
            and codes.offered is not None
            and codes.offered.data.shape == values.shape
        ):
            offered = codes.offered
            parts = (offered.data.to(self.device), offered.scale_inv.to(self.device))
            offered_values = client.dequantize(Quantized(*parts, offered.scaling), values.dtype)
            if torch.equal(offered_values, values):
                codes.current = offered
        if codes.current is None:
            codes.current, codes.claims = _derive(values, codes.rule, tiling)
        return codes.current

    def _reduce_scales(self, cast: Quantized, own: torch.Tensor, tiling: Tiling, group: Any) -> Any:
        """Each tile takes the least of its ranks' scales, by which `own` is cast anew."""
        claims = self.codes.claims
        if cast is self.codes.offered:
            inverses = cast.scale_inv.to(self.device, torch.float32).flatten()
            claims = torch.stack([inverses, -1 / inverses])
        claims = claims[:, : len(tiling.index)]
        settled = claims.new_full((2, tiling.whole_tiles), -torch.inf)
        settled.scatter_reduce_(1, tiling.index.expand(2, -1), claims, "amax")
        dist.all_reduce(settled, dist.ReduceOp.MAX, group)
        inverses, scales = settled.abs().masked_fill(settled == -torch.inf, 1)
        if own.numel():
            same = (inverses[tiling.index] == claims[0]).all().to(torch.int32)
            given = scales[tiling.index].view(cast.scale_inv.shape)
            again = op("quantize", x=self.plain, out=own, scale=given, tile=tiling.tile, skip=same)
            default_client().run(again | {"keep_inf": True})
        return inverses.to(cast.scale_inv.dtype)

    def _gather_scales(self, cast: Quantized, whole: tuple[int, ...], mesh: Any) -> torch.Tensor:
        scaling, ranks = self.codes.rule.scaling, mesh.size()
        size = cast.scale_inv.itemsize
        longest = torch.Size(scale_shape((-(-whole[0] // ranks), *whole[1:]), scaling)).numel()
        own = self.plain.new_zeros(longest * size, dtype=torch.uint8)
        own[: cast.scale_inv.nbytes] = cast.scale_inv.reshape(-1).view(torch.uint8)
        gathered = own.new_empty(ranks * len(own))
        dist.all_gather_into_tensor(gathered, own, mesh.get_group())
        return gathered.view(cast.scale_inv.dtype)[
            : torch.Size(scale_shape(whole, scaling)).numel()
        ]


def _derive(values: torch.Tensor, rule: CastRule, tiling: Tiling) -> tuple[Quantized, torch.Tensor]:
    """A cast, and its claims. A tile of zeros has the scale 1, but claims nothing."""
    client, shape = default_client(), scale_shape(values.shape, tiling.tile)
    cast = Quantized(
        values.new_empty(values.shape, dtype=torch_dtype(rule.format)),
        values.new_empty(shape, dtype=torch_dtype(scale_dtype_of(rule.scaling))),
        tiling.tile,
    )
    scales = values.new_empty(shape, dtype=torch.float32)
    client.quantize(values, out=cast, scale_out=scales, **rule.options())
    if not tiling.is_cut:
        return cast, scales.new_empty(0)
    claims = torch.stack([cast.scale_inv.float().flatten(), -scales.flatten()])
    if not rule.epsilon and rule.scaling != "mx":
        claims.masked_fill_(
            client.amax(values, tiling.tile, finite=True).flatten() == 0, -torch.inf
        )
    return cast, claims
