"""As much of PyTorch as the binding needs to pass it f32 and i64 tensors on a simulated GPU."""

import ctypes
import os
import sys
from array import array
from types import SimpleNamespace

Pointer = ctypes.c_void_p
LIBRARY = os.environ["LD_PRELOAD"]
_library = ctypes.CDLL(LIBRARY)


def _function(name, result, *arguments):
    return ctypes.CFUNCTYPE(result, *arguments)((f"stand_in_{name}", _library))


live, made, contexts = (_function(name, ctypes.c_int) for name in ("live", "made", "contexts"))
latest_stream, new_stream = (_function(name, Pointer) for name in ("latest_stream", "new_stream"))
set_full = _function("set_full", None, ctypes.c_bool)
hold = _function("hold", None, Pointer, ctypes.c_bool)
begin_capture = _function("begin_capture", None, Pointer)
end_capture = _function("end_capture", Pointer, Pointer)
replay = _function("replay", None, Pointer, Pointer)
_new_memory = _function("new_memory", Pointer, ctypes.c_int, ctypes.c_size_t)
_copy = _function("copy", None, Pointer, Pointer, ctypes.c_size_t, ctypes.c_int, Pointer)

streams = {0: 0, 1: 0}
"""The current stream of each GPU."""


class Tensor:
    __torch_dispatch__ = None
    layout, is_nested, is_cpu, is_cuda = "strided", False, False, True

    def __init__(self, values, dtype="f32", device=0):
        self.dtype, self.shape, self.device = dtype, (len(values),), device
        self._host = array({"f32": "f", "i64": "q"}[dtype], values)
        self._bytes = len(values) * self._host.itemsize
        self._address = _new_memory(device, self._bytes)
        self.set(values)

    def _copy(self, to, source):
        _copy(to, source, self._bytes, self.device, streams[self.device])

    def set(self, values):
        self._host[:] = array(self._host.typecode, values)
        self._copy(self._address, self._host.buffer_info()[0])

    def tolist(self):
        self._copy(self._host.buffer_info()[0], self._address)
        return self._host.tolist()

    def data_ptr(self):
        return self._address

    def get_device(self):
        return self.device

    def element_size(self):
        return self._host.itemsize

    def stride(self):
        return (1,)

    def float(self):
        return self

    def is_contiguous(self):
        return True

    def storage_offset(self):
        return 0

    is_neg = _is_zerotensor = storage_offset


def install():
    """Acts as `import torch`."""
    sys.modules["torch._C"] = extension = SimpleNamespace(
        __file__=LIBRARY, _increment_version=len, _cuda_getCurrentRawStream=streams.get
    )
    sys.modules["torch"] = SimpleNamespace(
        _C=extension,
        Tensor=Tensor,
        strided="strided",
        nn=SimpleNamespace(Parameter=Tensor),
        autograd=SimpleNamespace(graph=SimpleNamespace(increment_version=len)),
        cuda=SimpleNamespace(is_initialized=contexts, current_device=lambda: 0),
    )
