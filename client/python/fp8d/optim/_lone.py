"""The optimizer on a rank that owns every weight whole, so that a step is one batch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from .._client import Client
from .._dtypes import torch_dtype
from .._operands import Op, op
from .._storage import load_ops
from ._edits import reconcile_ops
from ._entries import Entry, operands
from ._layout import Weight, zeros
from ._steps import Run, Step, dequantize_op, grouped, parts_of


class LoneRank:
    """Has the methods of `Ranks`, which says what each is for."""

    def __init__(self, client: Client, device: torch.device) -> None:
        self.client, self.device = client, device

    def together(self) -> AbstractContextManager[None]:
        return nullcontext()

    def attempt(self, work: Callable[[], object]) -> None:
        work()

    def lay_out(self, weights: list[Weight]) -> None:
        fp8 = [(weight, weight.rule.format) for weight in weights if weight.rule]
        shapes = [weight.param.shape for weight, _ in fp8]
        memory = zeros(self.client, shapes, torch.uint8, self.device)
        for (weight, format), codes in zip(fp8, memory, strict=True):
            weight.keep_codes(codes.view(torch_dtype(format)))

    def exchange_state(
        self, entries: Sequence[tuple[Weight, Entry]], *, whole: Sequence[str] = ()
    ) -> Iterator[Entry]:
        return (entry for _, entry in entries)

    def recast(self, entries: Sequence[tuple[Weight, Entry]]) -> None:
        ops = []
        for alike in grouped(entries, lambda pair: pair[0].rule).values():
            masters = operands([entry for _, entry in alike], "master")
            ops.append(op("quantize", x=masters, **_cast_fields([weight for weight, _ in alike])))
        self.client.run(ops)

    def step(self, step: Step, stale: Sequence[tuple[Weight, Entry]]) -> None:
        if stale:
            self.recast(stale)
        grads = [grad for run in step.runs for grad in run.grads]
        measure = op("l2norm", x=grads, unscale=step.unscale, total=step.norm, flag=step.flag)
        ops = [*step.prelude, measure]
        for run in step.runs:
            ops += _update_ops(step, run)
        self.client.run(ops)


def _update_ops(step: Step, run: Run) -> list[Op]:
    kind, weights = run.kind, run.weights
    if not kind.is_owned:
        return [step.advance(run)]
    params = [weight.param for weight in weights]
    if not kind.has_master:
        return [step.adam(run, params, run.grads)]
    masters = operands(run.entries, "master")
    if not kind.rule:
        return [step.adam(run, masters, run.grads, out=params, reconcile=True)]
    if run.rests:
        return [step.adam(run, masters, run.grads)]

    # `skip` is for all that reads or writes a parameter. At a rate of 0 the masters stay as they
    # are, so their cast changes nothing, as long as it does not reach the parameters.
    skip, ops, fields = step.flag, [], _cast_fields(weights)
    if run.lr_tensor is not None:
        skip, complete = step.rest_flag(run.lr_tensor)
        ops.append(complete)
    ops += reconcile_ops(weights, masters, skip, step.on_device)
    if not kind.is_float8:
        adam = step.adam(run, masters, run.grads, **fields)
        return [*ops, adam, dequantize_op(weights, skip)]

    parts = [param._storage.parts for param in params]
    # Where it may, the cast writes the parameters' transposes too.
    if skip is step.flag and all(each.transposed is not None for each in parts):
        fields["transposed"] = [each.transposed for each in parts]
        fields["transposed_scale_inv"] = [each.transposed_scale_inv for each in parts]
        out = [each.data for each in parts] + [each.scale_inv for each in parts]
        publish = [op("copy", x=fields["out"] + fields["scale_inv"], out=out)]
    else:
        publish = load_ops([(weight.param._storage, weight.quantized) for weight in weights])
    ops.append(step.adam(run, masters, run.grads, **fields))
    return ops + [each | {"skip": skip} for each in publish]


def _cast_fields(weights: list[Weight]) -> dict[str, Any]:
    rule = weights[0].rule
    assert rule
    lists = {"out": parts_of(weights, "data"), "scale_inv": parts_of(weights, "scale_inv")}
    return {"tile": rule.scaling, **lists, **rule.options()}
