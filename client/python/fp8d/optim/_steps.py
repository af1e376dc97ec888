"""The batches of an optimizer step, on a lone rank and across ranks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from .._client import Client
from .._errors import Error, make_error
from .._operands import Op, Temp, op
from .._storage import CastRule, load_ops
from ..tensor import Float8Tensor
from ._layout import Bucket, Saved, Weight

_Key = TypeVar("_Key")


@dataclass
class Step:
    """The weights that have a gradient, by parameter group, and what their step shares."""

    groups: list[tuple[dict[str, Any], list[Weight]]]
    max_norm: float | None
    norm: torch.Tensor
    flag: torch.Tensor
    unscale: Any = None
    loss_scale: torch.Tensor | None = None

    @property
    def weights(self) -> list[Weight]:
        return [weight for _, weights in self.groups for weight in weights]

    def unscale_ops(self) -> tuple[Any, list[Op]]:
        """The gradients' multiplier, and the operations that a batch needs for it."""
        if self.loss_scale is None:
            return self.unscale, []
        inverse = Temp(0, self.loss_scale.shape)
        return inverse, [op("compute_scale", x=self.loss_scale, scale_inv=inverse, from_scale=True)]

    def adam(self, group: dict[str, Any], weights: list[Weight], **fields: Any) -> Op:
        return op(
            "adam",
            x=_states(weights, "master"),
            grad=[weight.own(_grad(weight)) for weight in weights],
            m=_states(weights, "exp_avg"),
            v=_states(weights, "exp_avg_sq"),
            step=_states(weights, "step"),
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            adam_epsilon=group["eps"],
            weight_decay=group["weight_decay"],
            total=None if self.max_norm is None else self.norm,
            max_norm=self.max_norm,
            skip=self.flag,
            **fields,
        )


def _grad(weight: Weight) -> torch.Tensor:
    assert weight.param.grad is not None
    return weight.param.grad


def _states(weights: list[Weight], name: str) -> list[Any]:
    return [weight.state[name] for weight in weights]


def _parts(weights: list[Weight], name: str) -> list[Any]:
    return [getattr(weight.quantized, name) for weight in weights]


def _grouped(weights: Iterable[Weight], key: Callable[[Weight], _Key]) -> dict[_Key, list[Weight]]:
    groups: dict[_Key, list[Weight]] = {}
    for weight in weights:
        groups.setdefault(key(weight), []).append(weight)
    return groups


def _by_rule(weights: Iterable[Weight]) -> dict[CastRule | None, list[Weight]]:
    return _grouped(weights, lambda weight: weight.rule)


def _cast_fields(rule: CastRule, weights: list[Weight]) -> dict[str, Any]:
    """Either all of the weights keep a transpose, or none does."""
    names = ["scale_inv"]
    if weights[0].quantized.transposed is not None:
        names += ["transposed", "transposed_scale_inv"]
    lists = {name: _parts(weights, name) for name in names}
    return {"out": _parts(weights, "data"), "tile": rule.scaling, **lists, **rule.options()}


def _by_cast(weights: Iterable[Weight]) -> Iterable[list[Weight]]:
    def key(weight: Weight) -> Any:
        if weight.rule:
            return weight.rule, weight.quantized.transposed is None
        return weight.param.dtype == torch.float32

    return _grouped(weights, key).values()


def _dequantize_ops(weights: Iterable[Weight], skip: Any = None) -> list[Op]:
    """Gives plain parameters the values of their FP8 codes."""
    plain = (weight for weight in weights if not isinstance(weight.param, Float8Tensor))
    return [
        op(
            "dequantize",
            x=_parts(alike, "data"),
            scale_inv=_parts(alike, "scale_inv"),
            out=[weight.param for weight in alike],
            tile=rule.scaling,
            skip=skip,
        )
        for rule, alike in _by_rule(plain).items()
        if rule
    ]


class LoneRank:
    """Owns every weight whole, so a step is one batch."""

    def __init__(self, client: Client) -> None:
        self.client = client

    def bucket(self, weights: list[Weight], resident: bool, saved: Saved) -> Bucket:
        return Bucket(self.client, weights, 0, 1, resident, saved)

    def step(self, step: Step, buckets: list[Bucket]) -> None:
        unscale, ops = step.unscale_ops()
        grads = [_grad(weight) for weight in step.weights]
        ops.append(op("l2norm", x=grads, unscale=unscale, total=step.norm, flag=step.flag))
        for group, weights in step.groups:
            for alike in _by_cast(weights):
                params, rule = [weight.param for weight in alike], alike[0].rule
                if rule:
                    ops.append(
                        step.adam(group, alike, unscale=unscale, **_cast_fields(rule, alike))
                    )
                elif params[0].dtype != torch.float32:
                    ops.append(step.adam(group, alike, unscale=unscale, out=params))
                else:
                    ops.append(step.adam(group, alike, unscale=unscale))
                    ops.append(op("copy", x=_states(alike, "master"), out=params, skip=step.flag))
        self.client.run(ops + _dequantize_ops(step.weights, step.flag))

    def recast(self, bucket: Bucket, *, publish: bool) -> None:
        """Makes the codes from the master weights, and with `publish` the parameters too."""
        ops = []
        wanted = (w for w in bucket.weights if publish or not isinstance(w.param, Float8Tensor))
        for alike in _by_cast(wanted):
            masters, rule = _states(alike, "master"), alike[0].rule
            if rule:
                ops.append(op("quantize", x=masters, **_cast_fields(rule, alike)))
            elif publish:
                ops.append(op("scale", x=masters, out=[w.param for w in alike], factor=1.0))
        self.client.run(ops + _dequantize_ops(bucket.weights if publish else ()))


class Ranks:
    """One of several ranks. When its engine fails it still joins the collectives, which carry
    that news, so that every rank raises and none is left waiting."""

    def __init__(self, client: Client, group: Any, device: torch.device) -> None:
        self.client, self.group, self.device = client, group, device
        self.rank, self.world = dist.get_rank(group), dist.get_world_size(group)
        self._failure: Exception | None = None

    def bucket(self, weights: list[Weight], resident: bool, saved: Saved) -> Bucket:
        try:
            bucket = Bucket(self.client, weights, self.rank, self.world, resident, saved)
        except (Error, ValueError) as error:
            self._failure = error
        self._agree(changed=False)
        return bucket

    def _run(self, ops: list[Op]) -> None:
        if self._failure is None:
            try:
                self.client.run(ops)
            except (Error, TypeError) as error:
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

    def step(self, step: Step, buckets: list[Bucket]) -> None:
        owned = [weight for weight in step.weights if weight.count]
        packed = torch.zeros(3, dtype=torch.float64, device=self.device)
        squares = packed[:1]
        unscale, prelude = step.unscale_ops()
        # An Inf counts wherever it is, also in a part that another rank owns.
        rest = [part for weight in step.weights for part in weight.others(_grad(weight))]
        own = [weight.own(_grad(weight)) for weight in owned]
        measure = op("l2norm", x=own, unscale=unscale, sum=squares, flag=step.flag)
        self._run([*prelude, measure, op("l2norm", x=rest, unscale=unscale, flag=step.flag)])
        packed[1] = step.flag
        self._all_reduce(packed, dist.ReduceOp.SUM, changed=False)
        step.flag.copy_(packed[1].bool())

        ops = [*prelude, op("finish_sums", x=squares, total=step.norm, flag=step.flag)]
        for group, weights in step.groups:
            ops.append(step.adam(group, [w for w in weights if w.count], unscale=unscale))
        self._run(ops)
        active = set(step.weights)
        touched = [bucket for bucket in buckets if not active.isdisjoint(bucket.weights)]
        self._exchange(touched, step.weights, publish=True, skip=step.flag)

    def recast(self, bucket: Bucket, *, publish: bool) -> None:
        """Makes the codes from the master weights, and with `publish` the parameters too."""
        self._exchange([bucket], bucket.weights, publish=publish)

    def _exchange(
        self, buckets: list[Bucket], weights: list[Weight], *, publish: bool, skip: Any = None
    ) -> None:
        by_rule = _by_rule(weights)
        amaxes = self._reduce_amaxes(by_rule)
        if skip is not None and skip.item():
            return
        ops = []
        for rule, alike in by_rule.items():
            ops += _shard_cast_ops(rule, alike, amaxes)
        self._run(ops)
        for bucket in buckets:
            dist.all_gather_into_tensor(bucket.buffer, bucket.own_bytes, self.group)
        # Nobody takes the bytes until all ranks are known to have cast theirs.
        self._agree(changed=True)
        if publish:
            self._run(_publish_ops(weights))
            self._agree(changed=True)

    def _agree(self, *, changed: bool) -> None:
        self._all_reduce(torch.zeros(1, device=self.device), dist.ReduceOp.MAX, changed=changed)

    def _reduce_amaxes(
        self, by_rule: dict[CastRule | None, list[Weight]]
    ) -> dict[Weight, torch.Tensor]:
        fp8 = {rule: alike for rule, alike in by_rule.items() if rule}
        scales = {w: w.quantized.scale_inv for alike in fp8.values() for w in alike}
        *offsets, total = accumulate((each.numel() for each in scales.values()), initial=0)
        packed = torch.zeros(total + 1, dtype=torch.float32, device=self.device)
        amaxes = {
            weight: packed[offset : offset + like.numel()].view(like.shape)
            for (weight, like), offset in zip(scales.items(), offsets, strict=True)
        }
        ops = []
        for rule, alike in fp8.items():
            owned = [weight for weight in alike if weight.count]
            masters = [weight.placed(weight.state["master"]) for weight in owned]
            options = {"tile": rule.scaling, "nan_is_inf": rule.scaling == "mx", "accumulate": True}
            ops.append(op("amax", x=masters, amax=[amaxes[w] for w in owned], **options))
        self._run(ops)
        self._all_reduce(packed, dist.ReduceOp.MAX, changed=True)
        return amaxes


def _shard_cast_ops(
    rule: CastRule | None, weights: list[Weight], amaxes: dict[Weight, torch.Tensor]
) -> list[Op]:
    """Every rank derives all scales, and casts the parts that it owns."""
    owned = [weight for weight in weights if weight.count]
    masters = [weight.placed(weight.state["master"]) for weight in owned]
    out = [weight.placed(weight.own(weight.gathered)) for weight in owned]
    if not rule:
        return [op("scale", x=masters, out=out, factor=1.0)]
    scales = {weight: torch.empty_like(amaxes[weight]) for weight in weights}
    derive = op(
        "compute_scale",
        x=[amaxes[weight] for weight in weights],
        scale_out=list(scales.values()),
        scale_inv=_parts(weights, "scale_inv"),
        format=rule.format,
        **rule.options(),
    )
    given = [scales[weight] for weight in owned]
    return [derive, op("quantize", x=masters, out=out, scale=given, tile=rule.scaling)]


def _publish_ops(weights: list[Weight]) -> list[Op]:
    plain = [weight for weight in weights if not weight.rule]
    ops = [op("copy", x=[w.gathered for w in plain], out=[w.param for w in plain])]
    pairs = [(w.param._storage, w.quantized) for w in weights if isinstance(w.param, Float8Tensor)]
    return ops + load_ops(pairs) + _dequantize_ops(weights)
