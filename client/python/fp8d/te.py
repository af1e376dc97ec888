"""Transformer Engine's multi-tensor functions, with its arguments and results, on any device.

As there, `noop_flag` is an int32 tensor. Scaling and norms raise it on Inf or NaN; SGD and the
capturable Adams do nothing if it is set; the others ignore it. `chunk_size` changes nothing.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from ._boxes import local_of
from ._default import default_client
from ._dtypes import torch_dtype
from ._memory import as_integer, as_scalar
from ._operands import Op, op

__all__ = [
    "MultiTensorApply",
    "multi_tensor_adam",
    "multi_tensor_adam_capturable",
    "multi_tensor_adam_capturable_master",
    "multi_tensor_adam_fp8",
    "multi_tensor_adam_param_remainder",
    "multi_tensor_applier",
    "multi_tensor_compute_scale_and_scale_inv",
    "multi_tensor_compute_scale_inv_e8m0",
    "multi_tensor_l2norm",
    "multi_tensor_scale",
    "multi_tensor_scale_tensor",
    "multi_tensor_sgd",
    "multi_tensor_unscale_l2norm",
]

TensorLists = Sequence[Sequence[torch.Tensor]]
_Result = TypeVar("_Result")
_ADAM_LISTS = ("grads", "params", "exp_avgs", "exp_avg_sqs")
_FORMATS = {7: "e4m3fn", 8: "e5m2"}
"""By the numbers of Transformer Engine's DType."""
_UNCORRECTED = 2**62
"""A step at which every beta's power is 0, and so both bias corrections are 1."""


def _lists(tensor_lists: TensorLists, *names: str) -> TensorLists:
    if len(tensor_lists) != len(names):
        raise ValueError(
            f"tensor_lists must be [{', '.join(names)}], but has {len(tensor_lists)} lists"
        )
    return tensor_lists


def multi_tensor_scale(
    chunk_size: int, noop_flag: torch.Tensor, tensor_lists: TensorLists, scale: float | torch.Tensor
) -> None:
    """Writes inputs times `scale` to outputs, which may be the inputs or have another dtype."""
    x, out = _lists(tensor_lists, "inputs", "outputs")
    if isinstance(scale, torch.Tensor) and scale.is_cuda:
        default_client().run(op("scale", x=x, out=out, scale=scale.float(), flag=noop_flag))
    else:
        default_client().run(op("scale", x=x, out=out, factor=scale, flag=noop_flag))


def multi_tensor_scale_tensor(
    chunk_size: int, is_infinite: torch.Tensor, tensor_lists: TensorLists, scale: torch.Tensor
) -> None:
    """As `multi_tensor_scale`. A `scale` on a GPU is read there."""
    multi_tensor_scale(chunk_size, is_infinite, tensor_lists, scale)


def multi_tensor_unscale_l2norm(
    chunk_size: int,
    noop_flag: torch.Tensor,
    tensor_lists: TensorLists,
    inv_scale: torch.Tensor | None,
    per_tensor: bool | None = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    """As `multi_tensor_l2norm`, of the tensors times `inv_scale`. They stay as they are."""
    (x,) = _lists(tensor_lists, "inputs")
    like = x[0] if x else noop_flag
    total = like.new_empty(1, dtype=torch.float32)
    each = like.new_empty(len(x) if per_tensor else 0, dtype=torch.float32)
    wanted = each if per_tensor else None
    default_client().run(
        op("l2norm", x=x, unscale=inv_scale, total=total, each=wanted, flag=noop_flag)
    )
    return total, each


def multi_tensor_l2norm(
    chunk_size: int,
    noop_flag: torch.Tensor,
    tensor_lists: TensorLists,
    per_tensor: bool | None = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The norm of all tensors, of shape [1], and their own norms: [n] if asked for, else [0]."""
    return multi_tensor_unscale_l2norm(chunk_size, noop_flag, tensor_lists, None, per_tensor)


def multi_tensor_compute_scale_and_scale_inv(
    chunk_size: int,
    noop_flag: torch.Tensor,
    tensor_lists: TensorLists,
    max_fp8: float,
    force_pow_2_scales: bool,
    epsilon: float,
) -> None:
    """Writes the scale and the scale_inv of every amax."""
    amax, scale, scale_inv = _lists(tensor_lists, "amaxes", "scales", "scale_invs")
    if not max_fp8 > 0:
        raise ValueError(f"max_fp8 is {max_fp8}, but must be above 0")
    rule = {"maximum": max_fp8, "pow2": force_pow_2_scales, "epsilon": epsilon}
    default_client().run(op("compute_scale", x=amax, scale_out=scale, scale_inv=scale_inv, **rule))


def multi_tensor_compute_scale_inv_e8m0(
    chunk_size: int, dummy: object, tensor_lists: TensorLists
) -> None:
    """Writes the mx scale byte of every amax, for e4m3fn. Inf gets the largest, 254."""
    amaxes, scale_invs = _lists(tensor_lists, "amaxes", "scale_invs")
    wide = [amax.float() for amax in amaxes]
    out = [each.view(torch.float8_e8m0fnu) for each in scale_invs]
    default_client().run(op("compute_scale", x=wide, scale_inv=out, format="e4m3fn"))
    for amax, byte in zip(amaxes, scale_invs, strict=True):
        byte.view(torch.uint8).masked_fill_(amax.isinf().view(byte.shape), 254)


def _adam(
    lists: TensorLists,
    lr: float | torch.Tensor,
    beta1: float,
    beta2: float,
    epsilon: float,
    step: int | torch.Tensor,
    mode: int,
    bias_correction: int,
    weight_decay: float,
) -> Op:
    """A step on the parameters themselves. `step` counts this one too."""
    if mode not in (0, 1):
        raise ValueError(f"mode is {mode}, but must be 0 for L2 regularization or 1 for AdamW")
    if not bias_correction:
        taken = as_integer(_UNCORRECTED)
    elif isinstance(step, torch.Tensor):
        taken = step.to(torch.int64) - 1
    elif step >= 1:
        taken = as_integer(int(step) - 1)
    else:
        raise ValueError(f"step is {step}, but the first step is 1")
    rate = {"lr_tensor": lr.float()} if isinstance(lr, torch.Tensor) else {"lr": lr}
    grad, x, m, v = lists[:4]
    settings = {
        "beta1": beta1,
        "beta2": beta2,
        "adam_epsilon": epsilon,
        "weight_decay": weight_decay,
    }
    return op(
        "adam",
        x=x,
        grad=grad,
        m=m,
        v=v,
        step=taken,
        keep_step=True,
        l2_decay=not mode,
        **rate,
        **settings,
    )


def _on_masters(adam: Op, masters: Sequence[torch.Tensor]) -> list[Op]:
    """That step on master weights, from which it then sets the parameters."""
    params = adam["x"]
    if all(param.itemsize == 2 for param in params):
        return [adam | {"x": masters, "out": params}]
    return [adam | {"x": masters}, op("scale", x=masters, out=params, factor=1.0)]


def multi_tensor_adam(
    chunk_size: int,
    noop_flag: torch.Tensor,
    tensor_lists: TensorLists,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    step: int,
    mode: int,
    bias_correction: int,
    weight_decay: float,
) -> None:
    """One step of Adam (mode 0) or AdamW (mode 1). A fifth list has f32 master weights."""
    has_masters = len(tensor_lists) > len(_ADAM_LISTS)
    lists = _lists(tensor_lists, *_ADAM_LISTS, *["masters"] * has_masters)
    adam = _adam(lists, lr, beta1, beta2, epsilon, step, mode, bias_correction, weight_decay)
    default_client().run(_on_masters(adam, lists[4]) if has_masters else adam)


def multi_tensor_adam_param_remainder(
    chunk_size: int,
    noop_flag: torch.Tensor,
    tensor_lists: TensorLists,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    step: int,
    mode: int,
    bias_correction: int,
    weight_decay: float,
) -> None:
    """A step on bf16 parameters, whose fifth list has the low bits of their masters as int16."""
    lists = _lists(tensor_lists, *_ADAM_LISTS, "remainders")
    adam = _adam(lists, lr, beta1, beta2, epsilon, step, mode, bias_correction, weight_decay)
    default_client().run(adam | {"remainder": lists[4]})


def multi_tensor_adam_fp8(
    chunk_size: int,
    noop_flag: torch.Tensor,
    tensor_lists: TensorLists,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    step: int,
    mode: int,
    bias_correction: int,
    weight_decay: float,
    fp8_dtype: Any,
) -> None:
    """A step that casts the masters to the parameters' bytes by `scales`, raises `amaxes` and
    writes `scale_invs`. `fp8_dtype` is a DType of Transformer Engine's, or a format as fp8d takes
    it."""
    lists = _lists(tensor_lists, *_ADAM_LISTS, "masters", "scales", "amaxes", "scale_invs")
    format = _FORMATS.get(getattr(fp8_dtype, "value", fp8_dtype), fp8_dtype)
    adam = _adam(lists, lr, beta1, beta2, epsilon, step, mode, bias_correction, weight_decay)
    if any(param.dtype not in (torch.uint8, torch_dtype(format)) for param in lists[1]):
        raise TypeError(f"the parameters must be uint8 or {torch_dtype(format)}")
    codes = [param.view(torch_dtype(format)) for param in lists[1]]
    cast = dict(zip(("x", "scale", "amax", "scale_inv"), lists[4:], strict=True))
    default_client().run(adam | cast | {"out": codes})


def _run_capturable(ops: list[Op], noop_flag: torch.Tensor, inv_scale: torch.Tensor) -> None:
    grads = ops[0]["grad"]
    ops[0]["unscale"] = inv_scale
    ops.append(op("scale", x=grads, out=grads, scale=inv_scale))
    default_client().run([each | {"skip": noop_flag} for each in ops])


def multi_tensor_adam_capturable(
    chunk_size: int,
    noop_flag: torch.Tensor,
    tensor_lists: TensorLists,
    lr: torch.Tensor,
    beta1: float,
    beta2: float,
    epsilon: float,
    step: torch.Tensor,
    mode: int,
    bias_correction: int,
    weight_decay: float,
    inv_scale: torch.Tensor,
) -> None:
    """A step that reads its rate and count on the device, and leaves the gradients unscaled."""
    lists = _lists(tensor_lists, *_ADAM_LISTS)
    adam = _adam(lists, lr, beta1, beta2, epsilon, step, mode, bias_correction, weight_decay)
    _run_capturable([adam], noop_flag, inv_scale)


def multi_tensor_adam_capturable_master(
    chunk_size: int,
    noop_flag: torch.Tensor,
    tensor_lists: TensorLists,
    lr: torch.Tensor,
    beta1: float,
    beta2: float,
    epsilon: float,
    step: torch.Tensor,
    mode: int,
    bias_correction: int,
    weight_decay: float,
    inv_scale: torch.Tensor,
) -> None:
    """As `multi_tensor_adam_capturable`, with f32 master weights in a fifth list."""
    lists = _lists(tensor_lists, *_ADAM_LISTS, "masters")
    adam = _adam(lists, lr, beta1, beta2, epsilon, step, mode, bias_correction, weight_decay)
    _run_capturable(_on_masters(adam, lists[4]), noop_flag, inv_scale)


def multi_tensor_sgd(
    chunk_size: int,
    noop_flag: torch.Tensor,
    tensor_lists: TensorLists,
    wd: float,
    momentum: float,
    dampening: float,
    lr: float,
    nesterov: bool,
    first_run: bool,
    wd_after_momentum: bool,
    scale: float,
) -> None:
    """One step on gradients times `scale`. A fourth list takes copies of the new weights."""
    has_copies = len(tensor_lists) > 3
    grad, x, m, *copies = _lists(
        tensor_lists, "grads", "weights", "momenta", *["copies"] * has_copies
    )
    sgd = op(
        "sgd",
        x=x,
        grad=grad,
        unscale=as_scalar(scale),
        lr=lr,
        weight_decay=wd,
        l2_decay=not wd_after_momentum,
    )
    ops = [sgd]
    if momentum:
        sgd.update(
            m=m, momentum=momentum, dampening=0 if first_run else dampening, nesterov=bool(nesterov)
        )
    if momentum and first_run:  # so the momentum starts as the gradient
        ops.insert(0, op("zero", x=m))
    ops += [op("scale", x=x, out=out, factor=1.0) for out in copies]
    default_client().run([each | {"skip": noop_flag} for each in ops])


class MultiTensorApply:
    """Calls one of these functions with a fixed chunk size, and on DTensors' local parts."""

    def __init__(self, chunk_size: int) -> None:
        self.chunk_size = chunk_size

    def __call__(
        self,
        op: Callable[..., _Result],
        noop_flag_buffer: torch.Tensor,
        tensor_lists: TensorLists,
        *args: Any,
    ) -> _Result:
        local = [[local_of(each) for each in row] for row in tensor_lists]
        return op(self.chunk_size, noop_flag_buffer, local, *args)


multi_tensor_applier = MultiTensorApply(65536)
