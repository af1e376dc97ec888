"""The entries of `optimizer.state`, which a program may clear, replace or edit between steps."""

import weakref
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from .._boxes import is_dtensor, local_of
from .._client import Client
from ._fields import FIELDS, FP8_MOMENTS, MASTERS, MOMENTS, convert
from ._layout import Weight, zeros
from ._options import describe, is_dense
from ._resident import ResidentTensor, plain, resident_zeros

Entry = dict[str, Any]
"""The state of one parameter: PyTorch's `step`, some of FIELDS, and for delayed scaling HISTORY.

One rank's share also has `first`, its first element; `shape`, that of the whole parameter; and
`gather`, the number of its bucket.
"""
PLACEMENT = ("first", "shape", "gather", "bucket")
HISTORY = ("amax_history", "scale")
_Source = Callable[[], torch.Tensor] | None
"""Gives the values of a new tensor of the state; None stands for zeros."""


def is_ready(weight: Weight, entry: Entry) -> bool:
    """Whether the entry still holds the tensors that `prepare` left in it."""
    for name, reference in weight.checked:
        if entry.get(name, weight) is not reference():  # a dead reference gives None
            return False
    # The same tensor can have other memory, as after `step.data = step.data.cuda()`.
    return bool(weight.checked) and entry["step"].data_ptr() == weight.step_address


def is_share(weight: Weight, entry: Entry, name: str) -> bool:
    """Whether a tensor of the entry can be what a rank held of this parameter."""
    shape, total = tuple(weight.param.shape), weight.param.numel()
    if "first" not in entry or tuple(entry.get("shape", shape)) != shape or weight.placement:
        return False
    held = FIELDS[name].elements(entry[name])
    is_flat = entry[name].shape == FIELDS[name].shape((held,))
    return bool(is_flat and held < total and 0 <= entry["first"] <= total - held)


def _is_count(step: Any) -> bool:
    """The value of one on a GPU is taken on trust, since the host would have to wait for it."""
    count = step if isinstance(step, torch.Tensor) else torch.as_tensor(step, device="cpu")
    return bool(count.numel() == 1 and (count.is_cuda or count >= 0))


def check(weight: Weight, entry: Entry) -> None:
    """Raises unless the entry is new, or is the state of this parameter or a share of it."""
    needed = ("step", *(FP8_MOMENTS if any(name in entry for name in FP8_MOMENTS) else MOMENTS))
    missing = [name for name in needed if name not in entry]
    if 0 < len(missing) < len(needed):
        raise ValueError(f"{weight.label}: the state lacks {' and '.join(missing)}")
    if not missing and not _is_count(entry["step"]):
        raise ValueError(f"{weight.label}: step is {entry['step']}, but must be a count")
    for name, field in FIELDS.items():
        if name not in entry:
            continue
        value: Any = entry[name]
        if not isinstance(value, torch.Tensor) or value.is_complex() or value.is_meta:
            raise TypeError(f"{weight.label}: {name} must be a tensor of real numbers")
        if is_dtensor(value) and value.device_mesh != getattr(weight.placement, "mesh", None):
            raise ValueError(
                f"{weight.label}: {name} is a DTensor, but the parameter is not one on that mesh: "
                "load a full_state_dict(), or go through torch.distributed.checkpoint"
            )
        if value.shape != field.shape(weight.param.shape) and not is_share(weight, entry, name):
            shape = entry.get("shape") if value.ndim == 1 else None  # a share is flat
            other = shape if shape and tuple(shape) != weight.param.shape else value.shape
            raise ValueError(
                f"{weight.label}: {name} has shape {list(other)}, "
                f"but the parameter has shape {list(weight.param.shape)}"
            )


def check_operands(weight: Weight, entry: Entry) -> None:
    """Raises for a tensor that `is_ready` accepts, though `.data =` has made it unfit."""
    for name, dtype in weight.kind.fields.items() if is_ready(weight, entry) else ():
        value = local_of(entry[name])
        if value.dtype != dtype or value.shape != FIELDS[name].shape(weight.part_shape):
            raise ValueError(
                f"{weight.label}: {name} has become {describe(value)}; assign a new tensor to "
                "the state's entry, not to its .data"
            )


def own_part(weight: Weight, entry: Entry, name: str) -> torch.Tensor:
    """What this rank needs of a tensor of the entry."""
    value, field = entry[name], FIELDS[name]
    if weight.placement:
        return weight.placement.part(value, field)
    if value.shape == field.shape(weight.param.shape):
        if weight.is_whole:
            return value
        flat = value.reshape(-1)[field.length(weight.first) :][: field.length(weight.count)]
        return flat.view(field.shape(weight.part_shape))
    if (entry["first"], field.elements(value)) != (weight.first, weight.count):
        raise ValueError(
            f"{weight.label}: {name} has {field.elements(value)} elements from {entry['first']} "
            f"on, but this rank needs {weight.count} from {weight.first} on: load a "
            "full_state_dict(), or the state of every rank into as many ranks"
        )
    return value


def _fields_to_keep(weight: Weight, entry: Entry, loading: bool) -> dict[str, torch.dtype]:
    """A loaded master keeps its form until a step, since the model may be loaded after it."""
    fields = weight.kind.fields
    if not loading or not weight.kind.master:
        return fields
    moments = {name: dtype for name, dtype in fields.items() if name not in MASTERS}
    return moments | {name: dtype for name, dtype in MASTERS.items() if name in entry}


class Store:
    """Decides where the state lies: in this process, or with `resident` in the engine."""

    def __init__(
        self, client: Client, device: torch.device, resident: bool, on_device: bool
    ) -> None:
        self.client, self.device, self.resident = client, device, resident
        self._counts_on_device = on_device

    def prepare(self, entries: Sequence[tuple[Weight, Entry]], *, loading: bool = False) -> None:
        """Makes the entries fit for a step. If it raises, they are as they were.

        Tensors that are missing are made, and those in another form or place are replaced. When
        `loading`, all are copied, and a missing master waits for a step.
        """
        sources: dict[tuple[str, torch.dtype], dict[Weight, _Source]] = {}
        for weight, entry in entries:
            check(weight, entry)
            for name, dtype in _fields_to_keep(weight, entry, loading).items():
                if loading or name not in entry or not self._serves(weight, entry, name):
                    sources.setdefault((name, dtype), {})[weight] = self._source(
                        weight, entry, name
                    )
        made = [(name, self._make(name, dtype, each)) for (name, dtype), each in sources.items()]
        histories = [self._history(weight, entry) for weight, entry in entries]
        for (weight, entry), history in zip(entries, histories, strict=True):
            kept = _fields_to_keep(weight, entry, loading)
            for name in (*PLACEMENT, *HISTORY, *(name for name in FIELDS if name not in kept)):
                entry.pop(name, None)
            step = entry.get("step", 0)
            if not isinstance(step, torch.Tensor) or step.data_ptr() != weight.step_address:
                entry["step"] = self._new_count(weight, step)
                weight.step_address = entry["step"].data_ptr()
            entry.update({name: tensors[weight] for name, tensors in made if weight in tensors})
            entry.update(history)
            if weight.bucket:
                shape = tuple(weight.param.shape)
                entry.update(first=weight.first, shape=shape, gather=weight.gather)
            names = ("step", *weight.kind.fields, *history)
            complete = kept.keys() == weight.kind.fields.keys()
            weight.checked = [(name, weakref.ref(entry[name])) for name in names if complete]
            weight.master_version = -1
            if weight.kind.moments != "f32":
                weight.keep_noise(self.device)

    def _new_count(self, weight: Weight, step: Any) -> torch.Tensor:
        """Sets `weight.steps`, and returns another tensor in the same memory."""
        if not self._counts_on_device:
            weight.steps = array("f", (float(step),))
            return torch.frombuffer(weight.steps, dtype=torch.float32).view(()).data
        weight.steps = torch.empty((), dtype=torch.float32, device=self.device)
        if getattr(step, "is_cuda", False):
            return weight.steps.copy_(step.reshape(())).data
        return weight.steps.fill_(float(step)).data

    def _history(self, weight: Weight, entry: Entry) -> Entry:
        """A history of another length starts anew. A scale of 0 stands for none yet."""
        if not weight.kind.is_delayed:
            return {}
        history = torch.zeros(weight.options.amax_history, dtype=torch.float32, device=self.device)
        scale = history.new_zeros(())
        if "scale" in entry:
            scale.copy_(entry["scale"])
        if "amax_history" in entry and entry["amax_history"].shape == history.shape:
            history.copy_(entry["amax_history"])
        return {"amax_history": history, "scale": scale}

    def _serves(self, weight: Weight, entry: Entry, name: str) -> bool:
        tensor = entry[name]
        if any(known == name and tensor is reference() for known, reference in weight.checked):
            return True
        part = own_part(weight, entry, name)
        if (
            (self.resident and weight.count)
            or part is not local_of(tensor)
            or bool(weight.placement) != is_dtensor(tensor)
        ):
            return False
        fits = part.dtype == weight.kind.fields[name] and part.device == self.device
        return fits and is_dense(part) and part.is_contiguous() and not part.is_inference()

    def _source(self, weight: Weight, entry: Entry, name: str) -> _Source:
        if name in entry:
            return partial(plain, own_part(weight, entry, name))
        relatives = MASTERS if name in MASTERS else (*MOMENTS, *FP8_MOMENTS)
        held = {other: own_part(weight, entry, other) for other in relatives if other in entry}
        if not held and name != "master":
            return None
        return lambda: convert(
            self.client,
            name,
            {key: plain(part) for key, part in held.items()},
            weight.own(weight.values()),
        )

    def _make(
        self, name: str, dtype: torch.dtype, sources: dict[Weight, _Source]
    ) -> dict[Weight, torch.Tensor]:
        field = FIELDS[name]
        remote = [weight for weight in sources if self.resident and weight.count]
        local = [weight for weight in sources if not (self.resident and weight.count)]
        shapes = [field.shape(weight.part_shape) for weight in local]
        made = dict(zip(local, zeros(self.client, shapes, dtype, self.device), strict=True))
        if remote:
            tensors = resident_zeros(self.client, remote, name, dtype, self.device)
            made.update(zip(remote, tensors, strict=True))
        for weight, source in sources.items():
            target = made[weight]
            if source and isinstance(target, ResidentTensor):
                target.held.write(source().to(self.device, dtype).contiguous())
            elif source and weight.count:
                target.copy_(source())
            if weight.placement:
                made[weight] = weight.placement.spread(target, field.shape(weight.param.shape))
        return made


def operands(entries: Sequence[Entry], name: str) -> list[Any]:
    """The tensors `name` of prepared entries of one kind, as the engine takes them."""
    tensors = [entry[name] for entry in entries]
    if tensors and is_dtensor(tensors[0]):
        tensors = [tensor._local_tensor for tensor in tensors]
    if tensors and type(tensors[0]) is ResidentTensor:
        return [tensor.held.operand for tensor in tensors]
    field = FIELDS[name]
    return list(map(field.operand, tensors)) if field.content else tensors
