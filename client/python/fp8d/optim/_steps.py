"""What one step works on, and the operations that a lone rank and several ranks have in common."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from .._memory import as_scalar
from .._operands import Op, Temp, op
from ._entries import Entry, operands
from ._fields import FIELDS
from ._layout import Kind, Weight
from ._options import Group, rate_of

_Item = TypeVar("_Item")
_Key = TypeVar("_Key")
Pairs = list[tuple[Weight, Entry]]


@dataclass
class Run:
    """The weights of one group and kind that have a gradient."""

    group: Group
    kind: Kind
    weights: list[Weight] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    grads: list[torch.Tensor] = field(default_factory=list)
    counts: Any = None
    """Their step counts, as the engine takes them."""
    lr_tensor: torch.Tensor | None = None
    """Their learning rate, if only the device knows it."""

    @property
    def rests(self) -> bool:
        """Whether these are FP8 weights at a learning rate of 0, which must not be rounded anew.

        torch.distributed.checkpoint takes such a step to create the state. With `lr_tensor`, it is
        `Step.skip_of` that tells.
        """
        return self.kind.rule is not None and self.lr_tensor is None and not rate_of(self.group)


class Step:
    """The runs of one step, and what they share. With `on_device`, the host reads no result."""

    def __init__(
        self, runs: list[Run], max_norm: float | None, device: torch.device, on_device: bool
    ) -> None:
        self.runs, self.max_norm, self.on_device = runs, max_norm, on_device
        self.norm = torch.zeros((), dtype=torch.float32, device=device)
        self.flag = torch.zeros((), dtype=torch.int32, device=device)
        self.prelude: list[Op] = []
        """The operations with which a batch must start to use the two multipliers below."""
        self.unscale: Any = None
        self._negated: Any = None
        self._counts: torch.Tensor | None = None
        if on_device:
            self._take_tensor_rates(device)

    def _take_tensor_rates(self, device: torch.device) -> None:
        for runs in grouped(self.runs, lambda run: id(run.group["lr"])).values():
            lr = runs[0].group["lr"]
            if isinstance(lr, torch.Tensor) and lr.device.type == device.type:
                rate = lr.reshape(()).to(device, torch.float32).clamp(min=0)
                for run in runs:
                    run.lr_tensor = rate

    def skip_of(self, run: Run) -> tuple[torch.Tensor, list[Op]]:
        """The `skip` for all that reads or writes a run's FP8 parameters, and what completes it.

        It is also set at a rate of 0. The masters then stay as they are, so their cast changes
        nothing, as long as it does not reach the parameters.
        """
        if run.lr_tensor is None or not run.kind.rule:
            return self.flag, []
        is_zero = (run.lr_tensor == 0).to(torch.int32)
        rests = is_zero.clone()
        return rests, [op("copy", x=self.flag, out=rests, skip=is_zero)]

    def set_scale(self, inv_scale: Any, loss_scale: torch.Tensor | None) -> None:
        """Sets the gradients' multiplier, and its negative for the groups that maximize."""
        if loss_scale is not None:
            if inv_scale is not None:
                raise ValueError("a GradScaler brings its own scale: leave out inv_scale")
            inv_scale = Temp(0, loss_scale.shape)
            invert = op("compute_scale", x=loss_scale, scale_inv=inv_scale, from_scale=True)
            self.prelude.append(invert)
        self.unscale = as_scalar(inv_scale)
        if not any(run.group.get("maximize") for run in self.runs):
            return
        if inv_scale is None:
            self._negated = as_scalar(-1.0)
        else:
            self._negated = Temp(1, getattr(self.unscale, "shape", (1,)))
            self.prelude.append(op("scale", x=self.unscale, out=self._negated, factor=-1.0))

    def read_counts(self) -> None:
        """The state has PyTorch's f32 counts, and the engine advances i64 ones."""
        held = self._held_counts()
        if self.on_device:
            self._counts = torch.stack(held).to(torch.int64)
        else:
            counts = [int(each[0]) for each in held]
            self._counts = torch.tensor(counts, dtype=torch.int64, device=self.flag.device)
        parts = self._counts.split_with_sizes([len(run.weights) for run in self.runs])
        for run, part in zip(self.runs, parts, strict=True):
            run.counts = part

    def write_counts(self) -> None:
        """Stores the counts as the engine left them, which is right however the step ended."""
        if self._counts is None:
            return
        if self.on_device:
            torch._foreach_copy_(self._held_counts(), self._counts.to(torch.float32).unbind())
        else:
            for held, count in zip(self._held_counts(), self._counts.tolist(), strict=True):
                held[0] = count

    def _held_counts(self) -> list[Any]:
        return [weight.steps for run in self.runs for weight in run.weights]

    def adam(self, run: Run, masters: list[Any], grads: list[Any], **fields: Any) -> Op:
        """`masters` are bf16 weights, if the run has remainders."""
        group, kind = run.group, run.kind
        fields |= {
            FIELDS[name].role: operands(run.entries, name)
            for name in kind.fields
            if name != "master"
        }
        if kind.moments != "f32":
            fields["seed"] = [weight.seed for weight in run.weights]
            fields["numbering"] = [w.numbering for w in run.weights] if kind.is_on_mesh else None
        return op(
            "adam",
            x=masters,
            grad=grads,
            step=run.counts,
            lr=rate_of(group) if run.lr_tensor is None else None,
            lr_tensor=run.lr_tensor,
            beta1=float(group["betas"][0]),
            beta2=float(group["betas"][1]),
            adam_epsilon=float(group["eps"]),
            weight_decay=float(group["weight_decay"]),
            unscale=self._negated if group.get("maximize") else self.unscale,
            total=None if self.max_norm is None else self.norm,
            max_norm=self.max_norm,
            skip=self.flag,
            **fields,
        )

    def advance(self, run: Run) -> Op:
        """All that a step does to weights of which this rank owns nothing."""
        return op("advance", x=run.counts, skip=self.flag)


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups: dict[_Key, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def in_order(runs: Iterable[Run]) -> Pairs:
    """Runs differ from rank to rank, with what each owns, but collectives need one order."""
    pairs = (pair for run in runs for pair in zip(run.weights, run.entries, strict=True))
    return sorted(pairs, key=lambda pair: pair[0].number)


def parts_of(weights: Iterable[Weight], name: str) -> list[Any]:
    return [getattr(weight.quantized, name) for weight in weights]


def dequantize_op(weights: Sequence[Weight], skip: Any = None) -> Op:
    """Gives plain parameters of one kind the values of their FP8 codes."""
    return op(
        "dequantize",
        x=parts_of(weights, "data"),
        scale_inv=parts_of(weights, "scale_inv"),
        out=[weight.data for weight in weights],
        tile=weights[0].kind.tile,
        skip=skip,
    )
