"""What reaches for a Float8Tensor's memory, and what copies it to a file or another process."""

import copy
import io
import pickle

import numpy as np
import pytest

import fp8d
from support import SCALINGS, run_python

torch = pytest.importorskip("torch")

from float8_support import assert_holds_cast, float8_linear, held, random_float8  # noqa: E402

Float8Tensor = fp8d.Float8Tensor

REACHES = """
import io, torch
from float8_support import random_float8

t = random_float8()[1:]
for call in [
    t.data_ptr,
    t.numpy,
    lambda: torch.Tensor.data_ptr(t),
    lambda: torch.from_dlpack(t).sum(),
    lambda: torch.utils.dlpack.to_dlpack(t),
    lambda: t.apply_(abs),
    lambda: t.untyped_storage().data_ptr(),
    lambda: t.untyped_storage().clone(),
    lambda: t.storage()[0],
    lambda: torch.save(t.untyped_storage(), io.BytesIO()),
    lambda: t.untyped_storage().share_memory_(),
    lambda: torch.empty(0).set_(t.untyped_storage()).sum(),
]:
    try:
        print("gave", call())
    except (RuntimeError, TypeError, BufferError):
        print("raised")
"""


AS_WITHOUT_CUDA = "import torch; vars(torch._C).pop('_set_storage_data_ptr_access_error_msg', 0)"


@pytest.mark.parametrize("prologue", ["", AS_WITHOUT_CUDA], ids=["as built", "as without CUDA"])
def test_addresses_are_refused(prologue):
    """In a process of its own, which would die of following one."""
    assert run_python("-c", prologue + REACHES).split() == 12 * ["raised"]


def test_the_cuda_array_interface_is_absent(device):
    assert not hasattr(random_float8(device=device), "__cuda_array_interface__")


def test_numpy_gets_a_copy():
    t = random_float8().T
    values = t.dequantize().numpy()
    assert np.array_equal(t.numpy(force=True), values)
    assert np.array_equal(np.asarray(t, np.float64), values)
    assert np.array_equal(torch.from_dlpack(t.__dlpack__(copy=True)), values)
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(t)[0] = 1
    with pytest.raises(ValueError, match="no memory holds"):
        t.__array__(copy=False)


def through_torch_save(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


COPIES = {
    "pickle": lambda value: pickle.loads(pickle.dumps(value)),
    "torch.save": through_torch_save,
    "deepcopy": copy.deepcopy,
}


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("how", COPIES)
def test_copies_are_whole_and_apart(device, scaling, how):
    weight = float8_linear(scaling, torch.bfloat16, device, heuristic="performance").weight
    weight.note = "decays"
    before = held(weight)
    other, column = COPIES[how]([weight, weight.detach()[:, 3]])
    assert held(other) == before and torch.equal(column, weight[:, 3])
    assert (other.dtype, other.heuristic, other.note) == (torch.bfloat16, "performance", "decays")
    assert isinstance(other, torch.nn.Parameter) and other.requires_grad
    ones = torch.ones(8, 64, device=device)
    assert_holds_cast(other.quantize_(ones), ones)
    assert held(weight) == before


@pytest.mark.parametrize("how", ["torch.save", "deepcopy"])
def test_copied_views_share_one_storage(how):
    t = random_float8()
    whole, top, bottom = COPIES[how]([t, t[:4], t[4:]])
    whole.heuristic = "performance"
    torch._foreach_neg_([top, bottom])
    assert_holds_cast(whole, -t.dequantize())


def test_a_deep_copy_has_the_gradient_and_a_shallow_one_the_codes():
    t = random_float8().requires_grad_()
    t.square().sum().backward()
    assert torch.equal(copy.deepcopy(t).grad, t.grad)
    copy.copy(t).data.zero_()
    assert t.count_nonzero() == 0


def test_a_saved_mx_rule_loses_its_epsilon():
    rebuild, (tensors, rule, *rest) = random_float8("mx").__reduce_ex__(2)
    t, ones = rebuild(tensors, (*rule[:3], 1e-3), *rest), torch.ones(8, 64)
    assert_holds_cast(t.copy_(ones), ones)


def fill_weight(layer):
    layer.weight.data.fill_(3)


def test_another_process_writes_a_shared_module():
    layer = float8_linear(heuristic="performance")
    assert not layer.weight.is_shared()
    assert layer.share_memory().weight.is_shared()
    child = torch.multiprocessing.get_context("spawn").Process(target=fill_weight, args=[layer])
    child.start()
    child.join(300)
    assert child.exitcode == 0
    assert_holds_cast(layer.weight, torch.full((8, 64), 3.0))
    with pytest.raises(ValueError, match="other processes"):
        layer.weight.heuristic = "memory"
