"""Casts of master weights whose scales do not come from one rank's own amaxes alone."""

from collections.abc import Sequence
from itertools import accumulate
from operator import attrgetter
from typing import Any

import torch
import torch.distributed as dist

from .._operands import Op, op
from ._entries import operands
from ._layout import Weight
from ._mesh import all_reduce
from ._steps import Pairs, grouped, parts_of


class Histories:
    """The delayed scaling of some weights of one group, side by side as the engine takes it.

    An entry has the scale of its last cast, and that cast's amax as the first of its history.
    """

    def __init__(self, pairs: Pairs) -> None:
        self._pairs = pairs
        self.history = torch.stack([entry["amax_history"] for _, entry in pairs], 1)
        self.scales = torch.stack([entry["scale"] for _, entry in pairs])

    def update_op(self, skip: torch.Tensor | None) -> Op:
        """Gives the scales for the next cast."""
        weight = self._pairs[0][0]
        assert weight.rule
        rule = {"format": weight.rule.format, "margin": weight.options.margin}
        return op("update_scales", x=self.history, scale=self.scales, skip=skip, **rule)

    def store(self) -> None:
        held = [entry[name] for name in ("amax_history", "scale") for _, entry in self._pairs]
        torch._foreach_copy_(held, [*self.history.unbind(1), *self.scales.unbind()])


class SharedCast:
    """Finds amaxes, which the ranks then reduce, and casts by those. Every rank derives the scales
    of all tiles that it knows of, and casts the elements that it owns."""

    def __init__(self, pairs: Pairs, device: torch.device) -> None:
        self._entries = dict(pairs)
        scales = parts_of(self._entries, "scale_inv")
        *offsets, total = accumulate((each.numel() for each in scales), initial=0)
        self.packed = torch.zeros(total + 1, dtype=torch.float32, device=device)
        """All amaxes, and one more element for the caller."""
        self._amaxes = {
            weight: self.packed[offset : offset + like.numel()].view(like.shape)
            for weight, like, offset in zip(self._entries, scales, offsets, strict=True)
        }

    def _masters(self, weights: list[Weight]) -> list[Any]:
        masters = operands([self._entries[weight] for weight in weights], "master")
        return [weight.placed(master) for weight, master in zip(weights, masters, strict=True)]

    def amax_ops(self) -> list[Op]:
        ops = []
        for kind, owned in grouped([w for w in self._entries if w.count], lambda w: w.kind).items():
            is_mx = kind.rule is not None and kind.rule.scaling == "mx"
            lists = {"x": self._masters(owned), "amax": [self._amaxes[w] for w in owned]}
            ops.append(
                op(
                    "amax",
                    **lists,
                    tile=kind.tile,
                    nan_is_inf=is_mx,
                    finite=not is_mx,
                    accumulate=True,
                )
            )
        return ops

    def reduce_over_meshes(self) -> None:
        """Raises the amax of each shard's tiles to that of the whole weight's tiles."""
        sharded = [weight for weight in self._entries if weight.tiling and weight.tiling.is_cut]
        for mesh, weights in by_mesh(sharded).items():
            tilings: list[Any] = [weight.tiling for weight in weights]
            *offsets, total = accumulate((each.whole_tiles for each in tilings), initial=0)
            places = [each.index + offset for each, offset in zip(tilings, offsets, strict=True)]
            index = torch.cat(places).to(self.packed.device, non_blocking=True)
            own = [self._amaxes[w].view(-1)[: len(p)] for w, p in zip(weights, places, strict=True)]
            whole = self.packed.new_zeros(total).scatter_reduce_(0, index, torch.cat(own), "amax")
            reduced = all_reduce(whole, dist.ReduceOp.MAX, mesh)[index]
            torch._foreach_copy_(own, reduced.split_with_sizes([len(each) for each in own]))

    def cast_ops(self) -> list[Op]:
        ops = []
        for kind, weights in grouped(self._entries, lambda weight: weight.kind).items():
            assert kind.rule
            inverses = parts_of(weights, "scale_inv")
            if kind.is_delayed:
                scales = [self._delayed_scale(weight) for weight in weights]
                ops.append(op("compute_scale", x=scales, scale_inv=inverses, from_scale=True))
            else:
                amaxes = [self._amaxes[weight] for weight in weights]
                scales = list(map(torch.empty_like, amaxes))
                rule = {"format": kind.rule.format, **kind.rule.options()}
                ops.append(
                    op("compute_scale", x=amaxes, scale_out=scales, scale_inv=inverses, **rule)
                )
            if kind.is_owned:
                codes = [weight.placed(weight.own(weight.quantized.data)) for weight in weights]
                masters = self._masters(weights)
                keep_inf = kind.rule.scaling != "mx" and not kind.is_delayed
                ops.append(
                    op(
                        "quantize",
                        x=masters,
                        out=codes,
                        scale=scales,
                        tile=kind.tile,
                        keep_inf=keep_inf,
                    )
                )
        return ops

    def _delayed_scale(self, weight: Weight) -> torch.Tensor:
        """Records the amax. A weight with no scale yet takes the one that an update would give."""
        entry, amax = self._entries[weight], self._amaxes[weight]
        newest, scale = entry["amax_history"][0], entry["scale"]
        torch.maximum(newest, amax, out=newest)
        largest = torch.finfo(weight.quantized.data.dtype).max * 2.0**-weight.options.margin
        first = (torch.full_like(amax, largest) / amax).nan_to_num(posinf=1.0)
        result: torch.Tensor = scale.copy_(torch.where(scale == 0, first, scale))
        return result


def by_mesh(weights: Sequence[Weight]) -> dict[Any, list[Weight]]:
    """The weights that are DTensors."""
    return grouped([weight for weight in weights if weight.placement], attrgetter("placement.mesh"))


def share_newest_amaxes(pairs: Pairs) -> None:
    """Makes the histories of sharded weights the same on all ranks."""
    entries = dict(pairs)
    for mesh, weights in by_mesh(list(entries)).items():
        newest = [entries[weight]["amax_history"][0] for weight in weights]
        torch._foreach_copy_(
            newest, all_reduce(torch.stack(newest), dist.ReduceOp.MAX, mesh).unbind()
        )
