"""The optimizer on one of several ranks, each with the state of a share of the weights."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from .._client import Client
from .._errors import Error, make_error
from .._operands import Op, op
from .._storage import load_ops
from ._casts import Histories, SharedCast
from ._edits import reconcile_ops
from ._entries import Entry, operands
from ._exchange import exchange_state
from ._layout import Bucket, Weight
from ._steps import Pairs, Run, Step, dequantize_op, grouped, in_order


class Ranks:
    """Every rank must make the same calls. When one fails it still joins the collectives, which
    carry that news, so that every rank raises and none is left waiting."""

    def __init__(self, client: Client, device: torch.device, group: Any) -> None:
        self.client, self.device, self.group = client, device, group
        self.rank, self.world = dist.get_rank(group), dist.get_world_size(group)
        self._failure: Exception | None = None

    @contextmanager
    def together(self) -> Iterator[None]:
        """A block with no collectives that raises on every rank if it raises on any."""
        try:
            yield
        except Exception as error:
            self._failure = error
        self._agree(changed=False)

    def attempt(self, work: Callable[[], object]) -> None:
        """Does local work. If it fails, the next collective raises on every rank."""
        if self._failure is None:
            try:
                work()
            except Exception as error:
                self._failure = error

    def _all_reduce(self, packed: torch.Tensor, how: Any, *, changed: bool) -> None:
        """The last element tells of a failure. `changed` says if the state has changed by now."""
        failure, self._failure = self._failure, None
        packed[-1] = failure is not None
        dist.all_reduce(packed, how, self.group)
        if packed[-1].item():
            message = "fp8d failed on another rank, whose exception says why"
            failure = failure or make_error("unavailable", False, message)
            if isinstance(failure, Error):
                failure.outcome_unknown |= changed
            raise failure

    def _agree(self, *, changed: bool) -> None:
        self._all_reduce(torch.zeros(1, device=self.device), dist.ReduceOp.MAX, changed=changed)

    def lay_out(self, weights: list[Weight]) -> None:
        """Decides which part of new weights this rank owns, and gives them their buffers."""
        for weight in weights:
            if weight.placement:
                raise ValueError(
                    f"{weight.label} is a DTensor, whose mesh already shards its state: "
                    "leave out process_group"
                )
        for members in grouped(weights, lambda weight: weight.gather).values():
            self.attempt(partial(Bucket, self.client, members, self.rank, self.world))
        # The largest of a number and of its negative cancel only if all ranks have that number.
        sizes = [(w.gather, w.param.numel(), w.param.itemsize, w.rule, w.options) for w in weights]
        digest = zlib.crc32(repr(sizes).encode())
        packed = torch.tensor([digest, -digest, 0], dtype=torch.float64, device=self.device)
        self._all_reduce(packed, dist.ReduceOp.MAX, changed=False)
        if packed.sum().item():
            raise ValueError(
                "the ranks differ in their parameters, in their options, or in which parameters "
                "have a gradient or a saved state"
            )

    def exchange_state(self, entries: Pairs, *, whole: Sequence[str] = ()) -> Iterator[Entry]:
        """The entries with this rank's part of each tensor, or with all of those named `whole`."""
        return exchange_state(entries, whole, self.group, self.device)

    def recast(self, entries: Pairs) -> None:
        """Makes `quantized` of these FP8 weights from their masters."""
        self._cast(self._reduce_amaxes(entries, changed=False))
        self._all_gather([weight for weight, _ in entries], changed=False)

    def step(self, step: Step, stale: Pairs) -> None:
        """Takes a step. `stale` are the FP8 weights whose masters this rank must cast anew."""
        packed = torch.zeros(4, dtype=torch.float64, device=self.device)
        squares = packed[:1]
        self.attempt(lambda: self.client.run(_measure_ops(step, squares)))
        packed[1], packed[2] = step.flag, bool(stale)
        self._all_reduce(packed, dist.ReduceOp.SUM, changed=False)
        step.flag.copy_(packed[1].bool())
        if packed[2].item():
            self.recast([pair for pair in in_order(step.runs) if pair[0].rule])

        def update() -> None:
            finish = op("finish_sums", x=squares, total=step.norm, flag=step.flag)
            updates = [each for run in step.runs for each in _update_ops(step, run)]
            delayed = [run for run in step.runs if run.kind.is_delayed and not run.rests]
            histories = [Histories(in_order([run])) for run in delayed]
            updates += [each.update_op(step.flag) for each in histories]
            self.client.run([*step.prelude, finish, *updates])
            for each in histories:
                each.store()

        self.attempt(update)
        moved = in_order(run for run in step.runs if not run.rests)
        cast = self._reduce_amaxes([pair for pair in moved if pair[0].rule], changed=True)
        if step.flag.item():
            return
        self._cast(cast)
        weights = [weight for weight, _ in moved if weight.param.numel()]
        self._all_gather(weights, changed=True)
        self.attempt(lambda: self.client.run(_publish_ops(weights)))
        self._agree(changed=True)

    def _reduce_amaxes(self, pairs: Pairs, *, changed: bool) -> SharedCast:
        cast = SharedCast(pairs, self.device)
        self.attempt(lambda: self.client.run(cast.amax_ops()))
        self._all_reduce(cast.packed, dist.ReduceOp.MAX, changed=changed)
        return cast

    def _cast(self, cast: SharedCast) -> None:
        self.attempt(lambda: self.client.run(cast.cast_ops()))

    def _all_gather(self, weights: list[Weight], *, changed: bool) -> None:
        for bucket in dict.fromkeys(weight.bucket for weight in weights):
            assert bucket
            dist.all_gather_into_tensor(bucket.buffer, bucket.own_bytes, self.group)
        # Nobody takes the bytes until all ranks are known to have made theirs.
        self._agree(changed=changed)


def _measure_ops(step: Step, squares: torch.Tensor) -> list[Op]:
    pairs = [pair for run in step.runs for pair in zip(run.weights, run.grads, strict=True)]
    own = [weight.own(grad) for weight, grad in pairs if weight.count]
    # An Inf counts wherever it is, also in a part that another rank owns.
    rest = [part for weight, grad in pairs for part in weight.others(grad)]
    return [
        *step.prelude,
        op("l2norm", x=own, unscale=step.unscale, sum=squares, flag=step.flag),
        op("l2norm", x=rest, unscale=step.unscale, flag=step.flag),
    ]


def _update_ops(step: Step, run: Run) -> list[Op]:
    """Updates this rank's part. No parameter changes before all ranks have succeeded."""
    kind, weights = run.kind, run.weights
    if not kind.is_owned:
        return [step.advance(run)]
    grads = [weight.own(grad) for weight, grad in zip(weights, run.grads, strict=True)]
    if kind.rule:
        masters = operands(run.entries, "master")
        on_gpu = step.flag.is_cuda
        edits = [] if run.rests else reconcile_ops(weights, masters, step.flag, on_gpu)
        return [*edits, step.adam(run, _placed(weights, masters), grads)]
    params = [weight.own(weight.param) for weight in weights]
    outgoing = [weight.own(weight.gathered) for weight in weights]
    if kind.master != "master":
        return [
            op("copy", x=params, out=outgoing),
            step.adam(run, _placed(weights, outgoing), grads),
        ]
    masters = operands(run.entries, "master")
    reconcile = op("reconcile", x=masters, weight=params, out=masters, skip=step.flag)
    return [reconcile, step.adam(run, _placed(weights, masters), grads, out=outgoing)]


def _placed(weights: list[Weight], parts: list[Any]) -> list[Any]:
    """An element's place in its weight decides how its moments round."""
    return [weight.placed(part) for weight, part in zip(weights, parts, strict=True)]


def _publish_ops(weights: list[Weight]) -> list[Op]:
    """Gives the parameters what the ranks have exchanged."""
    uncast = [weight for weight in weights if not weight.rule]
    ops = [op("copy", x=[w.gathered for w in uncast], out=[w.param for w in uncast])]
    ops += load_ops([(w.param._storage, w.quantized) for w in weights if w.kind.is_float8])
    rounded = [weight for weight in weights if weight.rule and not weight.kind.is_float8]
    return ops + [dequantize_op(alike) for alike in grouped(rounded, lambda w: w.kind).values()]
