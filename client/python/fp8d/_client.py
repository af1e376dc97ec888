"""The client and its calls on arrays."""

import contextlib
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

from ._cuda import engine_device, stream_for_state, takes_torch_memory
from ._dtypes import NUMBERS, DType, is_fp4
from ._errors import make_error
from ._library import native
from ._memory import allocate, as_integer, as_scalar, new_like, shape_of
from ._operands import (
    Array,
    Op,
    Quantized,
    Resident,
    Scaling,
    Shard,
    Temp,
    is_nv,
    op,
    scale_dtype_of,
    scale_shape,
    swapped,
    tile_of,
)
from ._plan import Plan
from ._staging import Staging, check_has_memory, is_torch
from ._state import StateCalls, milliseconds

if TYPE_CHECKING:
    from typing_extensions import Self

native.setup(NUMBERS, Staging, make_error, stream_for_state)


def _as_list(tensors: Any) -> Any:
    """Generators and dict views as a list; a tensor or a list as it is."""
    single = is_torch(tensors) or hasattr(tensors, "shape") or isinstance(tensors, str)
    return tensors if single else list(tensors)


def _as_amax(value: Any) -> Any:
    if isinstance(value, int | float) and not 0 <= value < math.inf:
        raise ValueError(f"global_amax is {value}, but must be finite and not negative")
    return as_scalar(value)


def _refuse_skip(fields: dict[str, Any]) -> None:
    if fields.get("skip") is not None:
        raise ValueError(
            "a call that is skipped would leave a new result unwritten: "
            "give an earlier result as `out`, or use `run`"
        )


class Client(StateCalls):
    """One link to an engine, from `connect`. Threads may share it; its calls take turns.

    Methods that take `**fields` hand them to their operation, as in `fp8d.op`.
    """

    def __init__(self, link: Any, timeout: float | None) -> None:
        self._link = link
        self._timeout_ms = milliseconds(timeout)
        self.default_dtype, self.default_format = link.defaults()

    def close(self) -> None:
        """Ends the link, once the arrays from `empty` are gone too."""
        self._link.close()

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("an fp8d client cannot be copied or pickled: connect again instead")

    def plan(self, ops: Op | Iterable[Op]) -> Plan:
        """Checks and compiles a batch once, to run it often. It refuses what `run` would."""
        return Plan(self._link, ops, self._timeout_ms)

    def empty(self, shape: int | Sequence[int], dtype: DType = None, device: Any = "cpu") -> Array:
        """An array of zeros that a local daemon uses with no copy.

        A PyTorch dtype gives a tensor and a NumPy dtype an array. A name gives a tensor if the
        program has imported PyTorch. `device` is the CPU or a GPU that the engine serves.
        """
        lengths = shape if isinstance(shape, Iterable) else (shape,)
        chosen = self.default_dtype if dtype is None else dtype
        return allocate(self._link, tuple(map(int, lengths)), chosen, str(device))

    @contextlib.contextmanager
    def registered(self, tensor: Array) -> Iterator[None]:
        """Keeps a CUDA tensor's allocation open in a local daemon, in place of once per call."""
        check_has_memory(tensor)
        address = tensor.data_ptr()
        self._link.set_registered(address, True)
        try:
            yield
        finally:
            self._link.set_registered(address, False)

    def quantize(
        self,
        x: Array,
        format: DType = None,
        scaling: Scaling | None = None,
        out: Quantized | Array | None = None,
        *,
        transpose: bool = False,
        swizzle: bool = False,
        **fields: Any,
    ) -> Quantized:
        """Casts `x` to FP8 or e2m1, by scales from its amax unless `scale` or `recipe` gives them.

        `out` is an earlier result to overwrite, whose format and scaling then hold, or an
        array for the codes. With `seed`, a number or an i64 tensor, it rounds stochastically.
        e2m1 has "nv" scaling by default, and also takes `search` and `global_amax`.
        """
        if type(out) is not Quantized or format or scaling or transpose or swizzle:
            if not isinstance(out, Quantized) or (transpose and out.transposed is None):
                _refuse_skip(fields)
            if fields.get("scale") is not None and is_fp4(format) and type(out) is not Quantized:
                scaling = tile_of(scaling) if scaling else "tensor"  # their inverses are f32
            out = self._quantized(x, format, scaling, out, transpose, swizzle)
        if out.swizzled or out.global_scale_inv is not None:
            fields.update(swizzle=out.swizzled, global_scale_inv=out.global_scale_inv)
        if not fields and out.transposed is None:  # a small call has no time to build a dict
            self._link.run(
                self._timeout_ms,
                kind="quantize",
                x=x,
                out=out.data,
                scale_inv=out.scale_inv,
                tile=out.scaling,
            )
            return out
        fields.update(out=out.data, scale_inv=out.scale_inv, scale=as_scalar(fields.get("scale")))
        fields.update(transposed=out.transposed, transposed_scale_inv=out.transposed_scale_inv)
        fields["seed"] = as_integer(fields.get("seed"))
        fields["global_amax"] = _as_amax(fields.get("global_amax"))
        self.run(op("quantize", x=x, tile=out.scaling, **fields))
        return out

    def _quantized(
        self,
        x: Array,
        format: DType,
        scaling: Scaling | None,
        out: Any,
        transpose: bool,
        swizzle: bool,
    ) -> Quantized:
        """The result that a quantize will fill."""
        if isinstance(out, Quantized):
            if scaling and native.scaling(scaling) != native.scaling(out.scaling):
                raise ValueError(f"the scaling is {scaling}, but that of out is {out.scaling}")
            if swizzle and not out.swizzled:
                raise ValueError("the scales of out are not swizzled")
            result = out
        else:
            if not hasattr(x, "dtype") or isinstance(x, Resident | Temp):
                raise TypeError(f"x must be a tensor or an array, not {type(x).__name__}")
            whole = shape_of(x)
            if out is None:
                out = self._new(x, whole, format or self.default_format)
            scaling = scaling or ("nv" if is_fp4(getattr(out, "dtype", None)) else "tensor")
            shape = scale_shape(whole, scaling, swizzled=swizzle)
            scales = self._new(x, shape, scale_dtype_of(scaling))
            result = Quantized(out, scales, scaling, x.dtype, swizzled=swizzle)
            if is_nv(scaling):
                result.global_scale_inv = new_like(x, (), "f32")
        data = result.data
        if format and NUMBERS[format] != NUMBERS[data.dtype]:
            raise ValueError(f"the format is {format}, but that of out is {data.dtype}")
        if transpose and is_fp4(data.dtype):
            raise ValueError("e2m1 has no transpose: quantize x.T, which by nv2d has equal values")
        if transpose and result.transposed is None:
            scales = result.scale_inv
            result.transposed = self._new(data, swapped(data.shape), data.dtype)
            shape = swapped(scales.shape) if scales.ndim else ()
            result.transposed_scale_inv = self._new(scales, shape, scales.dtype)
        return result

    def dequantize(self, q: Quantized, dtype: DType = None, out: Array = None) -> Array:
        """The values that `q` stands for; without a dtype, in the one that it was made from."""
        if out is None:
            out = self._new(q.data, shape_of(q.data), dtype or q.dtype or self.default_dtype)
        elif dtype and NUMBERS[dtype] != NUMBERS[out.dtype]:
            raise ValueError(f"the dtype is {dtype}, but that of out is {out.dtype}")
        if q.swizzled or q.global_scale_inv is not None:
            more = {"swizzle": q.swizzled, "global_scale_inv": q.global_scale_inv}
            self.run(
                op("dequantize", x=q.data, out=out, scale_inv=q.scale_inv, tile=q.scaling, **more)
            )
            return out
        self._link.run(
            self._timeout_ms,
            kind="dequantize",
            x=q.data,
            out=out,
            scale_inv=q.scale_inv,
            tile=q.scaling,
        )
        return out

    def convert(
        self, q: Quantized, format: DType = None, scaling: Scaling | None = None, **fields: Any
    ) -> Quantized:
        """`q` in another format or scaling. Between FP8 and e2m1, only mx scaling carries over."""
        _refuse_skip(fields)
        format = format or q.data.dtype
        if is_fp4(format) == is_fp4(q.data.dtype) or q.scaling == "mx":
            scaling = scaling or q.scaling
        if is_fp4(format) or is_fp4(q.data.dtype) or q.swizzled or fields.get("swizzle"):
            out = self.quantize(self.dequantize(q, "f32"), format, scaling, **fields)
            out.dtype = q.dtype
            return out
        out = self._quantized(q.data, format, scaling, None, False, False)
        out.dtype = q.dtype
        fields.update(out=out.data, scale_inv=out.scale_inv, tile=out.scaling)
        fields["seed"] = as_integer(fields.get("seed"))
        self.run(op("convert", x=q.data, unscale=q.scale_inv, x_tile=q.scaling, **fields))
        return out

    def transpose(self, x: Array, out: Array = None) -> Array:
        """`x`, of 1 or 4 bytes an element, with its last two dimensions swapped."""
        if out is None:
            out = self._new(x, swapped(shape_of(x)), x.dtype)
        self.run(op("transpose", x=x, transposed=out))
        return out

    def amax(
        self, x: Array | Shard, scaling: Scaling = "tensor", out: Array = None, **fields: Any
    ) -> Array:
        """The largest magnitude in each tile. The tiles that a shard does not touch get 0.

        With `finite=True` it leaves out Inf, as the amax of a derived scale does.
        """
        if out is None:
            like = x.data if isinstance(x, Shard) else x
            out = new_like(like, scale_shape(shape_of(x), scaling), "f32")
            if is_torch(out):
                out.zero_()  # to assign a number, PyTorch may wait for the GPU
            else:
                out.fill(0)
        fields.setdefault("nan_is_inf", scale_dtype_of(scaling) != "f32")
        self.run(op("amax", x=x, amax=out, tile=scaling, **fields))
        return out

    def compute_scale(
        self, amax: Array, format: DType = None, *, mx: bool = False, **fields: Any
    ) -> tuple[Array, Array]:
        """The scale and the scale_inv of each amax. With `global_amax`, they are nv scales."""
        _refuse_skip(fields)
        scale = new_like(amax, shape_of(amax), "f32")
        shared = fields["global_amax"] = _as_amax(fields.get("global_amax"))
        inverse = new_like(
            amax, amax.shape, "e8m0" if mx else "f32" if shared is None else "e4m3fn"
        )
        self.run(
            op("compute_scale", x=amax, scale_out=scale, scale_inv=inverse, format=format, **fields)
        )
        return scale, inverse

    def l2norm(self, tensors: Array | Iterable[Array], **fields: Any) -> float:
        """The norm of all the tensors together. `each` takes theirs, and `flag` is raised."""
        x = tensors if type(tensors) is list else _as_list(tensors)
        if fields:
            fields["unscale"] = as_scalar(fields.get("unscale"))
            return float(self.run(op("l2norm", x=x, total=float, **fields)))
        norm: float = self._link.run(self._timeout_ms, kind="l2norm", x=x, total=float)
        return norm

    def mean(self, tensors: Array | Iterable[Array], **fields: Any) -> float:
        """The mean of all the tensors' elements. `each` takes that of each tensor."""
        return float(self.run(op("mean", x=_as_list(tensors), total=float, **fields)))

    def scale(
        self,
        tensors: Array | Iterable[Array],
        factor: float | Array,
        out: Any = None,
        **fields: Any,
    ) -> None:
        """Multiplies the tensors by `factor`, in place unless `out` is given."""
        x = _as_list(tensors)
        out = x if out is None else _as_list(out)
        self.run(op("scale", x=x, out=out, scale=as_scalar(factor), **fields))

    def clip(self, tensors: Array | Iterable[Array], max_norm: float) -> float:
        """Scales the tensors in place to at most `max_norm`, and returns the norm that they had.

        If that is not finite, they stay as they are.
        """
        x, flag = _as_list(tensors), Temp(0, dtype="i32")
        measure = op("l2norm", x=x, total=float, flag=flag)
        clip = op("clip", x=x, total=float, max_norm=max_norm, skip=flag)
        return float(self.run([measure, clip]))

    def adam(
        self,
        masters: Any,
        grads: Any,
        m: Any,
        v: Any,
        step: Any,
        *,
        lr: float | Array = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        **fields: Any,
    ) -> None:
        """One AdamW step on lists of f32 master weights. `step` (i64) counts the steps so far.

        An `lr` that is a CUDA tensor is read on the GPU.
        """
        for name, keyword in (("beta1", "betas"), ("beta2", "betas"), ("adam_epsilon", "eps")):
            if name in fields:
                raise TypeError(f"adam() takes {keyword}, not {name}")
        if getattr(lr, "is_cuda", False):
            fields["lr_tensor"] = cast(Array, lr).float()
        elif fields.get("lr_tensor") is None:
            fields["lr"] = lr
        fields.update(beta1=betas[0], beta2=betas[1], adam_epsilon=eps)
        fields["seed"] = as_integer(fields.get("seed"))
        self.run(op("adam", x=masters, grad=grads, m=m, v=v, step=step, **fields))


def connect(
    address: str | None = None,
    threads: int | None = None,
    *,
    device: Any = None,
    timeout: float | None = None,
    connect_timeout: float | None = None,
    default_dtype: DType = None,
    default_format: DType = None,
    tls_ca: str | os.PathLike[str] | None = None,
    tls_cert: str | os.PathLike[str] | None = None,
    tls_key: str | os.PathLike[str] | None = None,
    token: str | None = None,
) -> Client:
    """Opens "embedded", "local", "unix:PATH" or "HOST:PORT"; None means FP8D_SERVER or embedded.

    `threads` and `device` (a name or a torch.device) are for an embedded engine. `timeout` bounds
    each call, in seconds.
    """
    device_name = engine_device(device) if device else None
    link = native.Link(
        address,
        threads or 0,
        device_name,
        milliseconds(connect_timeout),
        NUMBERS[default_dtype],
        NUMBERS[default_format],
        *(path and os.fspath(path) for path in (tls_ca, tls_cert, tls_key)),
        token,
        takes_torch_memory(device_name),
    )
    return Client(link, timeout)
