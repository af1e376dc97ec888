"""The optimizer on a rank that owns all that it holds: whole parameters, or shards of DTensors.

With whole parameters alone, a step is one batch.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.distributed as dist

from .._client import Client
from .._dtypes import torch_dtype
from .._operands import Op, op
from .._storage import load_ops
from ._casts import Histories, SharedCast, by_mesh, share_newest_amaxes
from ._edits import reconcile_ops
from ._entries import Entry, operands
from ._layout import Weight, zeros
from ._mesh import all_reduce
from ._offload import Offload
from ._steps import Pairs, Run, Step, dequantize_op, grouped, in_order, parts_of


class LoneRank:
    """Has the methods of `Ranks`, which says what each is for. `device` is that of the state."""

    def __init__(self, client: Client, device: torch.device, offload: Offload | None) -> None:
        self.client, self.device, self._offload = client, device, offload

    def together(self) -> AbstractContextManager[None]:
        return nullcontext()

    def attempt(self, work: Callable[[], object]) -> None:
        work()

    def lay_out(self, weights: list[Weight]) -> None:
        fp8 = [(weight, weight.rule.format) for weight in weights if weight.rule]
        shapes = [weight.data.shape for weight, _ in fp8]
        memory = zeros(self.client, shapes, torch.uint8, self.device)
        for (weight, format), codes in zip(fp8, memory, strict=True):
            weight.keep_codes(codes.view(torch_dtype(format)))

    def exchange_state(self, entries: Pairs, *, whole: Sequence[str] = ()) -> Iterator[Entry]:
        return (entry for _, entry in entries)

    def recast(self, entries: Pairs) -> None:
        ops, shared = [], []
        for kind, alike in grouped(entries, lambda pair: pair[0].kind).items():
            if kind.is_cut or kind.is_delayed:
                shared += alike
            elif kind.is_owned:
                masters = operands([entry for _, entry in alike], "master")
                ops.append(op("quantize", x=masters, **_cast_fields([w for w, _ in alike])))
        self.client.run(ops)
        self._cast_together(sorted(shared, key=lambda pair: pair[0].number))

    def _cast_together(self, pairs: Pairs) -> None:
        if pairs:
            cast = SharedCast(pairs, self.device)
            self.client.run(cast.amax_ops())
            cast.reduce_over_meshes()
            self.client.run(cast.cast_ops())

    def step(self, step: Step, stale: Pairs) -> None:
        if stale:
            self.recast(stale)
        measure = self._measure_ops(step)
        if not self._offload:
            self._update(step, step.runs, measure)
        else:
            self.client.run([*step.prelude, *measure])
            if step.flag:
                return
            self._offload.update(step.runs, lambda run: self._update(step, [run], []))
        moved = [run for run in step.runs if run.kind.is_on_mesh and not run.rests]
        share_newest_amaxes(in_order(run for run in moved if run.kind.is_delayed))
        self._cast_and_publish(step, [run for run in moved if run.kind.is_cut])

    def _measure_ops(self, step: Step) -> list[Op]:
        """The operations that are still needed for the step's norm and flag."""
        results = {"total": step.norm, "flag": step.flag}
        if not any(run.kind.is_on_mesh for run in step.runs):
            grads = [grad for run in step.runs for grad in run.grads]
            return [op("l2norm", x=grads, unscale=step.unscale, **results)]
        return [op("finish_sums", x=self._sum_over_meshes(step), **results)]

    def _sum_over_meshes(self, step: Step) -> torch.Tensor:
        """The squares of each mesh's gradients, and last those of the plain ones.

        Those are taken to be the same on all ranks. An Inf raises the flag also on a replica that
        is not counted.
        """
        grads = {
            w: grad for run in step.runs for w, grad in zip(run.weights, run.grads, strict=True)
        }
        meshes = by_mesh(sorted(grads, key=lambda weight: weight.number))
        squares = step.norm.new_zeros(len(meshes) + 1, dtype=torch.float64)
        copies = {
            weight for weight in grads if weight.placement and not weight.placement.is_counted
        }
        lists = [*meshes.values(), [weight for weight in grads if not weight.placement]]
        measure = op("l2norm", unscale=step.unscale, flag=step.flag)
        ops = [*step.prelude, measure | {"x": [grads[weight] for weight in copies]}]
        for weights, total in zip(lists, squares, strict=True):
            ops.append(
                measure | {"x": [grads[w] for w in weights if w not in copies], "sum": total}
            )
        self.client.run(ops)
        for mesh, total in zip(meshes, squares, strict=False):
            summed, flags = all_reduce(
                torch.stack([total, step.flag.double()]), dist.ReduceOp.SUM, mesh
            )
            total.copy_(summed)
            step.flag.copy_(flags.bool())
        return squares

    def _update(self, step: Step, runs: Sequence[Run], first: list[Op]) -> None:
        ops, histories = [*step.prelude, *first], []
        for run in runs:
            delayed = None
            if run.kind.is_delayed and not run.rests:
                delayed = Histories(list(zip(run.weights, run.entries, strict=True)))
                histories.append(delayed)
            ops += _update_ops(step, run, delayed, publishes=not self._offload)
        self.client.run(ops)
        for each in histories:
            each.store()

    def _cast_and_publish(self, step: Step, runs: Sequence[Run]) -> None:
        self._cast_together(in_order(runs))
        for run in runs:
            if run.kind.is_owned and self._offload:
                self._offload.publish(run.weights)
            elif run.kind.is_owned:
                skip, ops = step.skip_of(run)
                self.client.run([*ops, dequantize_op(run.weights, skip)])


def _update_ops(step: Step, run: Run, delayed: Histories | None, *, publishes: bool) -> list[Op]:
    """Unless it `publishes`, FP8 weights are cast but do not reach their parameters."""
    kind, weights = run.kind, run.weights
    params = [weight.data for weight in weights]
    skip, ops = step.skip_of(run)
    if delayed:
        ops.append(delayed.update_op(skip))
    if not kind.is_owned:
        return [*ops, step.advance(run)]
    if kind.master != "master":
        return [step.adam(run, params, run.grads)]
    masters = operands(run.entries, "master")
    if not kind.rule:
        return [step.adam(run, masters, run.grads, out=params, reconcile=True)]
    if run.rests:
        return [step.adam(run, masters, run.grads)]

    ops += reconcile_ops(weights, masters, skip, step.on_device)
    if kind.is_cut:
        return [*ops, step.adam(run, masters, run.grads)]
    fields = _cast_fields(weights)
    if delayed:
        fields.update(scale=delayed.scales, amax=delayed.history[0], finite=True)
    publish = _publish_ops(weights, fields, may_transpose=skip is step.flag) if publishes else []
    ops.append(step.adam(run, masters, run.grads, **fields))
    return ops + [each | {"skip": skip} for each in publish]


def _publish_ops(weights: list[Weight], cast: dict[str, Any], *, may_transpose: bool) -> list[Op]:
    """Gives the parameters their new codes. Where it may, `cast` writes their transposes."""
    if not weights[0].kind.is_float8:
        return [dequantize_op(weights)]
    parts = [weight.data._storage.parts for weight in weights]
    if not may_transpose or any(each.transposed is None for each in parts):
        return load_ops([(weight.data._storage, weight.quantized) for weight in weights])
    cast["transposed"] = [each.transposed for each in parts]
    cast["transposed_scale_inv"] = [each.transposed_scale_inv for each in parts]
    out = [each.data for each in parts] + [each.scale_inv for each in parts]
    return [op("copy", x=cast["out"] + cast["scale_inv"], out=out)]


def _cast_fields(weights: list[Weight]) -> dict[str, Any]:
    kind = weights[0].kind
    assert kind.rule
    lists = {"out": parts_of(weights, "data"), "scale_inv": parts_of(weights, "scale_inv")}
    return {"tile": kind.tile, **lists, **kind.rule.options()}
