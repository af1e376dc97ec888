"""A step on the host for parameters on a GPU.

While the CPU updates one batch of weights, the next one's parameters and gradients come down and
the last one's new weights go up. Parameters come down too, since they hold the upper half of bf16
masters, and any edits.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch

from .._client import Client
from .._operands import Quantized, op
from .._storage import Storage, load_ops
from ..tensor import Float8Tensor
from ._layout import Weight
from ._steps import Run

BATCH_ELEMENTS = 2**24
"""A batch ends with the weight that takes it past this many elements."""


@dataclass
class _Batch:
    run: Run
    """With the gradients' copies on the host."""
    mirrors: list[torch.Tensor]
    arrived: Any


def _cut(runs: Sequence[Run]) -> Iterator[Run]:
    for run in runs:
        start = elements = 0
        for end, weight in enumerate(run.weights, 1):
            elements += weight.count
            if elements >= BATCH_ELEMENTS or end == len(run.weights):
                names = ("weights", "entries", "grads", "counts")
                yield replace(run, **{name: getattr(run, name)[start:end] for name in names})
                start, elements = end, 0


def _to_host(tensor: torch.Tensor) -> torch.Tensor:
    """From a GPU, this takes pinned memory from PyTorch's cache, which reuses it once idle."""
    if isinstance(tensor, Float8Tensor):
        storage = tensor._storage
        parts = map(_to_host, storage.tensors()[:2])
        return Float8Tensor(Storage.from_tensors(parts, storage.rule), tensor.dtype)
    return tensor.to("cpu", non_blocking=True, copy=True, memory_format=torch.contiguous_format)


class Offload:
    """On the CPU it makes the same copies, with no streams."""

    def __init__(self, client: Client, device: torch.device) -> None:
        self.client, self.device = client, device
        on_gpu = device.type == "cuda"
        self._down, self._up = (torch.cuda.Stream(device) if on_gpu else None for _ in range(2))

    def update(self, runs: Sequence[Run], update: Callable[[Run], None]) -> None:
        """`update` steps a run on the host, and casts but does not publish its FP8 weights."""
        if self._down and self._up:
            for stream in (self._down, self._up):
                stream.wait_stream(torch.cuda.current_stream(self.device))
        try:
            batches = map(self._download, _cut(runs))
            batch = next(batches, None)
            while batch:
                following = next(batches, None)
                self._step(batch, update)
                batch = following
        finally:
            for used in filter(None, (self._down, self._up)):
                torch.cuda.current_stream(self.device).wait_stream(used)

    def _download(self, run: Run) -> _Batch:
        with _on(self._down):
            mirrors = [_to_host(weight.data) for weight in run.weights]
            on_host = replace(run, grads=list(map(_to_host, run.grads)))
        return _Batch(on_host, mirrors, self._down and self._down.record_event())

    def _step(self, batch: _Batch, update: Callable[[Run], None]) -> None:
        run, kind = batch.run, batch.run.kind
        if batch.arrived:
            batch.arrived.synchronize()
        params = [weight.data for weight in run.weights]
        _point_at(run.weights, batch.mirrors)
        try:
            update(run)
        finally:
            _point_at(run.weights, params)
        with _on(self._up):
            if not kind.rule:
                for param, mirror in zip(params, batch.mirrors, strict=True):
                    param.copy_(mirror, non_blocking=True)
            elif kind.is_owned and not kind.is_cut and not run.rests:
                self.publish(run.weights)

    def publish(self, weights: Sequence[Weight]) -> None:
        """Sends FP8 weights up as codes."""
        for weight in weights:
            cast = weight.quantized
            data, scale_inv = (
                each.to(self.device, non_blocking=True) for each in (cast.data, cast.scale_inv)
            )
            if weight.kind.is_float8:
                self.client.run(load_ops([(weight.data._storage, Quantized(data, scale_inv))]))
            else:
                self.client.run(
                    op(
                        "dequantize",
                        x=data,
                        scale_inv=scale_inv,
                        out=weight.data,
                        tile=cast.scaling,
                    )
                )


def _on(stream: Any) -> AbstractContextManager[Any]:
    return torch.cuda.stream(stream) if stream else nullcontext()


def _point_at(weights: Sequence[Weight], tensors: Sequence[torch.Tensor]) -> None:
    for weight, tensor in zip(weights, tensors, strict=True):
        weight.data = tensor
