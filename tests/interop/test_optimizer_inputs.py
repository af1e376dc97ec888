"""The inputs with which the installed PyTorch tests its own AdamW, run against ours."""

import copy
import os
import warnings

import pytest

import support

os.environ["FP8D_LIBRARY"] = support.LIBRARY
torch = pytest.importorskip("torch")
from torch.testing._internal.common_optimizers import optim_db  # noqa: E402 - it needs PyTorch

from fp8d.optim import AdamW  # noqa: E402 - it needs FP8D_LIBRARY

(INFO,) = (info for info in optim_db if info.optim_cls is torch.optim.AdamW)
# The list for CUDA adds options, such as tensors for lr and betas, that also work on the host.
INPUTS = INFO.optim_inputs_func("cuda")
ERRORS = INFO.optim_error_inputs_func("cpu", torch.float32)
UNSUPPORTED = ("amsgrad", "differentiable")


def state_of(optimizer, param):
    """With the whole master, of which ours may keep only a remainder."""
    state = {name: value for name, value in optimizer.state[param].items() if name != "remainder"}
    master = optimizer.master(param) if isinstance(optimizer, AdamW) else param.detach()
    return state | {"master": master}


def run(kind, options, dtype, held_as):
    """Ten steps, with a save and a load half way. Values and gradients are those of `dtype`."""
    torch.manual_seed(0)
    shapes = [(17, 33), (5,), (), (2, 3, 4), (0,)]
    params = [torch.nn.Parameter(torch.randn(shape).to(dtype).to(held_as)) for shape in shapes]
    optimizer = kind(params, **copy.deepcopy(options))
    for step in range(10):
        for param in params:
            param.grad = torch.randn(param.shape).to(dtype).to(held_as)
        optimizer.step()
        if step == 4:
            saved, optimizer = optimizer.state_dict(), kind(params)
            optimizer.load_state_dict(saved)
    return [state_of(optimizer, param) for param in params]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("hint", [{}, {"foreach": True}, {"fused": True}], ids=str)
@pytest.mark.parametrize("case", INPUTS, ids=lambda case: case.desc)
def test_inputs(case, hint, dtype):
    """An option that ours lacks is refused by name, and the case then runs without it."""
    options = dict(case.kwargs)
    for name in UNSUPPORTED:
        if options.pop(name, False):
            with pytest.raises(ValueError, match=f"does not support {name}"):
                AdamW([torch.zeros(1)], **options, **{name: True})
    # On the host, only ours is capturable.
    on_host = {name: value for name, value in options.items() if name != "capturable"}
    if "foreach" in hint and torch.is_tensor(options.get("lr")) and not options.get("capturable"):
        for kind in (AdamW, torch.optim.AdamW):
            with pytest.raises(ValueError, match="lr as a Tensor is not supported"):
                kind([torch.zeros(1)], **options, **hint)
        return
    wanted = run(torch.optim.AdamW, on_host, dtype, torch.float32)
    torch.testing.assert_close(run(AdamW, options | hint, dtype, dtype), wanted)


@pytest.mark.parametrize("case", ERRORS, ids=lambda case: case.optimizer_error_input.desc)
def test_error_inputs(case):
    given = case.optimizer_error_input
    params = [torch.nn.Parameter(torch.ones(1))] if given.params is None else given.params
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(case.error_type, match=case.error_regex):
            AdamW(copy.deepcopy(params), **given.kwargs).step()
