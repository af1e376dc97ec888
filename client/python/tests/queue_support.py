"""Ways to show on the CPU what a GPU would need: that the host reads no result, and that a step can
be replayed without running Python."""

from contextlib import contextmanager
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import fp8d
from fp8d._memory import Scalar

aten = torch.ops.aten
_READS = (aten._local_scalar_dense, aten.item, aten.equal, aten.is_nonzero, aten.allclose)
_READ_ONLY_LISTS = ("unscale", "scale", "x")
"""Where a number of the host's may stand: the engine never writes one that is there."""


class _WatchedLink:
    """Shows each batch to `watch` before it runs."""

    def __init__(self, link, watch):
        self._link, self._watch = link, watch

    def __getattr__(self, name):
        return getattr(self._link, name)

    def run(self, timeout_ms, *ops, **fields):
        batch = ops[0] if ops else fields
        batch = [batch] if isinstance(batch, dict) else batch
        self._watch(batch)
        return self._link.run(timeout_ms, batch)


def _watching_batches(watch):
    client = fp8d.default_client()
    return mock.patch.object(client, "_link", _WatchedLink(client._link, watch))


def _check_has_no_host_output(batch):
    for op in batch:
        for name, field in op.items():
            for value in field if isinstance(field, list | tuple) else (field,):
                assert value is not float, f"{op['kind']} gives its {name} to the host"
                assert not hasattr(value, "__array_interface__"), f"{name} is an array"
                assert not isinstance(value, Scalar) or name in _READ_ONLY_LISTS


class _NoReads(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert func.overloadpacket not in _READS, f"{func} reads a result on the host"
        assert torch.Tag.dynamic_output_shape not in func.tags, f"{func} has to wait for a length"
        assert func is not aten.lift_fresh.default, "a tensor is copied from the host"
        return func(*args, **(kwargs or {}))


@contextmanager
def no_host_reads(allowed=lambda tensor: False):
    """Fails on what would wait for a GPU. A tensor that is not made on its inputs' device lands on
    the meta device, which the client refuses."""

    def tolist(tensor, original=torch.Tensor.tolist):
        assert allowed(tensor), "tolist reads a result on the host"
        return original(tensor)

    with (
        mock.patch.object(torch.Tensor, "tolist", tolist),
        _watching_batches(_check_has_no_host_output),
        torch.device("meta"),
        _NoReads(),
    ):
        yield


class Graph(TorchDispatchMode):
    """As a CUDA graph, it repeats operators and batches on the same memory, with the same numbers.

    Unlike one, it also runs them as it records them.
    """

    def __init__(self):
        super().__init__()
        self._nodes = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))

        def again():
            fresh = func(*args, **(kwargs or {}))
            if not func._schema.is_mutable:
                for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                    old.copy_(new)

        if func.namespace == "aten" and not func.is_view:
            self._nodes.append(again)
        return result

    @contextmanager
    def capture(self):
        def record(batch):
            self._nodes.append(lambda: fp8d.default_client().run(batch))

        capturing = mock.patch("fp8d.optim._adamw._is_capturing", lambda: True)
        with capturing, _watching_batches(record), self:
            yield

    def replay(self):
        with torch.no_grad():
            for node in self._nodes:
                node()
