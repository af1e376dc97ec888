"""The entries of `optimizer.state`, which a program may clear, replace or edit between steps."""

import weakref
from array import array
from collections.abc import Sequence
from typing import Any

import torch

from .._client import Client
from .._operands import op
from ._layout import Weight, zeros
from ._options import describe, is_dense
from ._resident import ResidentTensor, plain, resident_zeros

Entry = dict[str, Any]
"""The state of one parameter: PyTorch's `step`, `exp_avg` and `exp_avg_sq`, and perhaps `master`.

One rank's share also has `first`, its first element; `shape`, that of the whole parameter; and
`gather`, the number of its bucket.
"""
MOMENTS = ("exp_avg", "exp_avg_sq")
TENSORS = (*MOMENTS, "master")
PLACEMENT = ("first", "shape", "gather", "bucket")


def is_ready(weight: Weight, entry: Entry) -> bool:
    """Whether the entry still holds the tensors that `prepare` left in it."""
    for name, reference in weight.checked:
        if entry.get(name, weight) is not reference():  # a dead reference gives None
            return False
    # The same tensor can have other memory, as after `step.data = step.data.cuda()`.
    return bool(weight.checked) and entry["step"].data_ptr() == weight.step_address


def is_share(weight: Weight, entry: Entry, name: str) -> bool:
    """Whether a tensor of the entry can be what a rank held of this parameter."""
    tensor, shape, total = entry[name], tuple(weight.param.shape), weight.param.numel()
    if "first" not in entry or tuple(entry.get("shape", shape)) != shape or tensor.ndim != 1:
        return False
    return bool(tensor.numel() < total and 0 <= entry["first"] <= total - tensor.numel())


def _is_count(step: Any) -> bool:
    """The value of one on a GPU is taken on trust, since the host would have to wait for it."""
    count = step if isinstance(step, torch.Tensor) else torch.as_tensor(step, device="cpu")
    return bool(count.numel() == 1 and (count.is_cuda or count >= 0))


def check(weight: Weight, entry: Entry) -> None:
    """Raises unless the entry is new, or is the state of this parameter or a share of it."""
    needed = ("step", *MOMENTS)
    missing = [name for name in needed if name not in entry]
    if 0 < len(missing) < len(needed):
        raise ValueError(f"{weight.label}: the state lacks {' and '.join(missing)}")
    if not missing and not _is_count(entry["step"]):
        raise ValueError(f"{weight.label}: step is {entry['step']}, but must be a count")
    for name in TENSORS:
        if name not in entry:
            continue
        value: Any = entry[name]
        if not isinstance(value, torch.Tensor) or value.is_complex() or value.is_meta:
            raise TypeError(f"{weight.label}: {name} must be a tensor of real numbers")
        if value.shape != weight.param.shape and not is_share(weight, entry, name):
            shape = entry.get("shape") if value.ndim == 1 else None  # a share is flat
            other = shape if shape and tuple(shape) != weight.param.shape else value.shape
            raise ValueError(
                f"{weight.label}: {name} has shape {list(other)}, "
                f"but the parameter has shape {list(weight.param.shape)}"
            )


def check_operands(weight: Weight, entry: Entry) -> None:
    """Raises for a tensor that `is_ready` accepts, though `.data =` has made it unfit."""
    for name in TENSORS if is_ready(weight, entry) else ():
        if name not in entry:
            continue
        value = entry[name]
        if value.dtype != torch.float32 or value.shape != weight.part_shape:
            raise ValueError(
                f"{weight.label}: {name} has become {describe(value)}; assign a new tensor to "
                "the state's entry, not to its .data"
            )


def _own_part(weight: Weight, entry: Entry, name: str) -> torch.Tensor:
    value = entry[name]
    if value.shape == weight.param.shape:
        return weight.own(value)
    if (entry["first"], value.numel()) != (weight.first, weight.count):
        raise ValueError(
            f"{weight.label}: {name} has {value.numel()} elements from {entry['first']} on, but "
            f"this rank needs {weight.count} from {weight.first} on: load a full_state_dict(), or "
            "the state of every rank into as many ranks"
        )
    return value


class Store:
    """Decides where the state lies: in this process, or with `resident` in the engine."""

    def __init__(
        self, client: Client, device: torch.device, resident: bool, on_device: bool
    ) -> None:
        self.client, self.device, self.resident = client, device, resident
        self._counts_on_device = on_device

    def prepare(self, entries: Sequence[tuple[Weight, Entry]], *, loading: bool = False) -> None:
        """Makes the entries fit for a step. If it raises, they are as they were.

        Tensors that are missing are made, and those in another dtype or place are replaced. When
        `loading`, all are copied, and a missing master waits for a step, since the model may be
        loaded after the optimizer.
        """
        for weight, entry in entries:
            check(weight, entry)
        made = [(name, self._make(entries, name, loading)) for name in TENSORS]
        for weight, entry in entries:
            step = entry.get("step", 0)
            if not isinstance(step, torch.Tensor) or step.data_ptr() != weight.step_address:
                entry["step"] = self._new_count(weight, step)
                weight.step_address = entry["step"].data_ptr()
            entry.update({name: tensors[weight] for name, tensors in made if weight in tensors})
            for name in PLACEMENT if weight.kind.has_master else (*PLACEMENT, "master"):
                entry.pop(name, None)
            if weight.bucket:
                shape = tuple(weight.param.shape)
                entry.update(first=weight.first, shape=shape, gather=weight.gather)
            names = ("step", *(TENSORS if weight.kind.has_master else MOMENTS))
            complete = all(name in entry for name in names)
            weight.checked = [(name, weakref.ref(entry[name])) for name in names if complete]
            weight.master_version = -1

    def _new_count(self, weight: Weight, step: Any) -> torch.Tensor:
        """Sets `weight.steps`, and returns another tensor in the same memory."""
        if not self._counts_on_device:
            weight.steps = array("f", (float(step),))
            return torch.frombuffer(weight.steps, dtype=torch.float32).view(()).data
        weight.steps = torch.empty((), dtype=torch.float32, device=self.device)
        if getattr(step, "is_cuda", False):
            return weight.steps.copy_(step.reshape(())).data
        return weight.steps.fill_(float(step)).data

    def _make(
        self, entries: Sequence[tuple[Weight, Entry]], name: str, loading: bool
    ) -> dict[Weight, torch.Tensor]:
        """New tensors for the entries whose `name` cannot serve as it is."""
        sources: dict[Weight, torch.Tensor | None] = {}
        for weight, entry in entries:
            if name == "master" and not weight.kind.has_master:
                continue
            if name in entry:
                part = _own_part(weight, entry, name)
                if loading or part is not entry[name] or not self._serves(weight, name, part):
                    sources[weight] = part
            elif name != "master":
                sources[weight] = None
            elif not loading:
                sources[weight] = weight.param

        remote = [weight for weight in sources if self.resident and weight.count]
        local = [weight for weight in sources if not (self.resident and weight.count)]
        shapes = [weight.part_shape for weight in local]
        made = dict(zip(local, zeros(self.client, shapes, torch.float32, self.device), strict=True))
        if remote:
            made.update(zip(remote, resident_zeros(self.client, remote, name), strict=True))
        for weight, source in sources.items():
            if source is None or not weight.count:
                continue
            values = weight.own(weight.values()) if source is weight.param else plain(source)
            target = made[weight]
            if isinstance(target, ResidentTensor):
                values = values.to(self.device, torch.float32)
                self.client.run(op("copy", x=values, out=target.held.operand))
            else:
                target.copy_(values)
        return made

    def _serves(self, weight: Weight, name: str, tensor: torch.Tensor) -> bool:
        if self.resident and weight.count:
            return any(known == name and tensor is ref() for known, ref in weight.checked)
        fits = tensor.dtype == torch.float32 and tensor.device == self.device
        return fits and is_dense(tensor) and tensor.is_contiguous() and not tensor.is_inference()


def operands(entries: Sequence[Entry], name: str) -> list[Any]:
    """The tensors `name` of prepared entries, which are either all resident or all local."""
    tensors = [entry[name] for entry in entries]
    if tensors and type(tensors[0]) is ResidentTensor:
        return [tensor.held.operand for tensor in tensors]
    return tensors
