"""The optimizer on one of several ranks, each with the state of a share of the weights."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, count
from typing import Any

import torch
import torch.distributed as dist

from .._client import Client
from .._errors import Error, make_error
from .._operands import Op, op
from .._storage import CastRule, load_ops
from ._edits import reconcile_ops
from ._entries import Entry, operands
from ._layout import Bucket, Weight
from ._shares import exchange_state
from ._steps import Run, Step, dequantize_op, grouped, parts_of

_Masters = dict[Weight, Any]
"""FP8 weights, each with this rank's part of its master as an operand, or None if it has none."""


class Ranks:
    """Every rank must make the same calls. When one fails it still joins the collectives, which
    carry that news, so that every rank raises and none is left waiting."""

    def __init__(self, client: Client, device: torch.device, group: Any) -> None:
        self.client, self.device, self.group = client, device, group
        self.rank, self.world = dist.get_rank(group), dist.get_world_size(group)
        self._failure: Exception | None = None
        self._positions = count()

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
            weight.position = next(self._positions)
        for members in grouped(weights, lambda weight: weight.gather).values():
            self.attempt(partial(Bucket, self.client, members, self.rank, self.world))
        # The largest of a number and of its negative cancel only if all ranks have that number.
        sizes = tuple((w.gather, w.param.numel(), w.param.itemsize, not w.rule) for w in weights)
        digest = hash(sizes) % 2**48
        packed = torch.tensor([digest, -digest, 0], dtype=torch.float64, device=self.device)
        self._all_reduce(packed, dist.ReduceOp.MAX, changed=False)
        if packed.sum().item():
            raise ValueError(
                "the ranks differ in their parameters, in their options, or in which parameters "
                "have a gradient or a saved state"
            )

    def exchange_state(
        self, entries: Sequence[tuple[Weight, Entry]], *, whole: Sequence[str] = ()
    ) -> Iterator[Entry]:
        """The entries with this rank's part of each tensor, or with all of those named `whole`."""
        return exchange_state(entries, whole, self.group, self.device)

    def recast(self, entries: Sequence[tuple[Weight, Entry]]) -> None:
        """Makes `quantized` of these FP8 weights from their masters."""
        masters = _masters(entries)
        self._cast(masters, self._reduce_amaxes(masters, changed=False))
        self._all_gather([weight for weight, _ in entries], changed=False)

    def step(self, step: Step, stale: Sequence[tuple[Weight, Entry]]) -> None:
        """Takes a step. `stale` are the FP8 weights whose masters this rank must cast anew."""
        packed = torch.zeros(4, dtype=torch.float64, device=self.device)
        squares = packed[:1]
        self.attempt(lambda: self.client.run(_measure_ops(step, squares)))
        packed[1], packed[2] = step.flag, bool(stale)
        self._all_reduce(packed, dist.ReduceOp.SUM, changed=False)
        step.flag.copy_(packed[1].bool())
        if packed[2].item():
            self.recast([pair for pair in _in_order(step.runs) if pair[0].rule])

        def update() -> None:
            finish = op("finish_sums", x=squares, total=step.norm, flag=step.flag)
            updates = [each for run in step.runs for each in _update_ops(step, run)]
            self.client.run([*step.prelude, finish, *updates])

        self.attempt(update)
        moved = _in_order([run for run in step.runs if not run.rests])
        masters = _masters([pair for pair in moved if pair[0].rule])
        amaxes = self._reduce_amaxes(masters, changed=True)
        if step.flag.item():
            return
        self._cast(masters, amaxes)
        weights = [weight for weight, _ in moved if weight.param.numel()]
        self._all_gather(weights, changed=True)
        self.attempt(lambda: self.client.run(_publish_ops(weights)))
        self._agree(changed=True)

    def _reduce_amaxes(self, masters: _Masters, *, changed: bool) -> dict[Weight, torch.Tensor]:
        scales = parts_of(masters, "scale_inv")
        *offsets, total = accumulate((each.numel() for each in scales), initial=0)
        packed = torch.zeros(total + 1, dtype=torch.float32, device=self.device)
        amaxes = {
            weight: packed[offset : offset + like.numel()].view(like.shape)
            for weight, like, offset in zip(masters, scales, offsets, strict=True)
        }
        ops = [
            op(
                "amax",
                x=[weight.placed(masters[weight]) for weight in owned],
                amax=[amaxes[weight] for weight in owned],
                tile=rule.scaling,
                nan_is_inf=rule.scaling == "mx",
                finite=rule.scaling != "mx",
                accumulate=True,
            )
            for rule, owned in _by_rule([weight for weight in masters if weight.count])
        ]
        self.attempt(lambda: self.client.run(ops))
        self._all_reduce(packed, dist.ReduceOp.MAX, changed=changed)
        return amaxes

    def _cast(self, masters: _Masters, amaxes: dict[Weight, torch.Tensor]) -> None:
        """Every rank derives all scales, and casts the parts that it owns."""
        ops = []
        for rule, weights in _by_rule(list(masters)):
            scales = {weight: torch.empty_like(amaxes[weight]) for weight in weights}
            derive = op(
                "compute_scale",
                x=[amaxes[weight] for weight in weights],
                scale_out=list(scales.values()),
                scale_inv=parts_of(weights, "scale_inv"),
                format=rule.format,
                **rule.options(),
            )
            owned = [weight for weight in weights if weight.count]
            cast = op(
                "quantize",
                x=[weight.placed(masters[weight]) for weight in owned],
                out=[weight.placed(weight.own(weight.gathered)) for weight in owned],
                scale=[scales[weight] for weight in owned],
                tile=rule.scaling,
                keep_inf=rule.scaling != "mx",
            )
            ops += [derive, cast] if owned else [derive]
        self.attempt(lambda: self.client.run(ops))

    def _all_gather(self, weights: list[Weight], *, changed: bool) -> None:
        for bucket in dict.fromkeys(weight.bucket for weight in weights):
            assert bucket
            dist.all_gather_into_tensor(bucket.buffer, bucket.own_bytes, self.group)
        # Nobody takes the bytes until all ranks are known to have made theirs.
        self._agree(changed=changed)


def _in_order(runs: Sequence[Run]) -> list[tuple[Weight, Entry]]:
    """Runs differ from rank to rank, with what each owns, but collectives need one order."""
    pairs = (pair for run in runs for pair in zip(run.weights, run.entries, strict=True))
    return sorted(pairs, key=lambda pair: pair[0].position)


def _masters(entries: Sequence[tuple[Weight, Entry]]) -> _Masters:
    return {w: operands([entry], "master")[0] if w.count else None for w, entry in entries}


def _by_rule(weights: list[Weight]) -> list[tuple[CastRule, list[Weight]]]:
    return [(rule, alike) for rule, alike in grouped(weights, lambda w: w.rule).items() if rule]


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
        return [*edits, step.adam(run, masters, grads)]
    params = [weight.own(weight.param) for weight in weights]
    outgoing = [weight.own(weight.gathered) for weight in weights]
    if not kind.has_master:
        return [op("copy", x=params, out=outgoing), step.adam(run, outgoing, grads)]
    masters = operands(run.entries, "master")
    reconcile = op("reconcile", x=masters, weight=params, out=masters, skip=step.flag)
    return [reconcile, step.adam(run, masters, grads, out=outgoing)]


def _publish_ops(weights: list[Weight]) -> list[Op]:
    """Gives the parameters what the ranks have exchanged."""
    uncast = [weight for weight in weights if not weight.rule]
    ops = [op("copy", x=[w.gathered for w in uncast], out=[w.param for w in uncast])]
    ops += load_ops([(w.param._storage, w.quantized) for w in weights if w.kind.is_float8])
    rounded = _by_rule([weight for weight in weights if not weight.kind.is_float8])
    return ops + [dequantize_op(alike) for _, alike in rounded]
