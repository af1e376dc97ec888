"""fp8d beside PyTorch, torch.compile, torchao, ml_dtypes and NumKong, on the same data and threads.

Every peer's result is first compared with fp8d's. Then all contenders of a row take turns, and
the table gives each peer's median time as a multiple of fp8d's. fp8d's quantize and dequantize are
the default calls, which make their own results.
"""

import argparse
import ctypes
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ml_dtypes
import numkong
import numpy as np
import torch
from torchao.float8.config import ScalingGranularity
from torchao.float8.float8_scaling_utils import hp_tensor_to_float8_dynamic
from torchao.float8.float8_training_tensor import LinearMMConfig
from torchao.prototype.mx_formats.mx_tensor import ScaleCalculationMode, to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale

import fp8d

FP8 = torch.float8_e4m3fn
MAXIMUM = 448.0
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
SCALINGS = ("tensor", "row", "column", "group", "block", "mx")
Call = Callable[[], Any]


@dataclass
class Row:
    """`agree` takes fp8d's result and a peer's."""

    own: Call
    agree: Callable[[Any, Any], bool]
    peers: dict[str, Call] = field(default_factory=dict)


def keep_freed_memory() -> None:
    """Lets the peers reuse their temporaries, or page faults would be most of their time."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    trim_threshold, mmap_max = -1, -4
    if mallopt:
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, -1)


def tiled(x: Any, scaling: str) -> Any:
    """A view whose dimensions 1 and 3 run within a tile."""
    rows, cols = x.shape
    tiles = {"tensor": (rows, cols), "row": (1, cols), "column": (rows, 1), "group": (1, 128)}
    height, width = {**tiles, "block": (128, 128), "mx": (1, 32)}[scaling]
    return x.reshape(rows // height, height, cols // width, width)


def torch_quantize(x: torch.Tensor, scaling: str) -> torch.Tensor:
    tiles = tiled(x, scaling)
    amax = tiles.abs().amax((1, 3), keepdim=True).float()
    if scaling == "mx":
        exponent = (amax.view(torch.int32) + 0x1FFFFF >> 23) - 8  # 448 is 1.75 * 2^8
        scale = (254 - exponent << 23).view(torch.float32)
    else:
        scale = torch.full_like(amax, MAXIMUM) / amax
    return (tiles.float() * scale).clamp(-MAXIMUM, MAXIMUM).to(FP8).reshape(x.shape)


def numpy_quantize(x: Any, scaling: str) -> torch.Tensor:
    tiles = tiled(x, scaling).astype(np.float32)
    tiles *= np.float32(MAXIMUM) / np.abs(tiles).max((1, 3), keepdims=True)
    codes = tiles.clip(-MAXIMUM, MAXIMUM, out=tiles).astype(ml_dtypes.float8_e4m3fn)
    return torch.from_numpy(codes.view(np.uint8)).view(FP8).reshape(x.shape)


def torchao_quantize(x: torch.Tensor, scaling: str) -> torch.Tensor:
    if scaling == "mx":
        return to_mx(x, FP8, 32, ScaleCalculationMode.RCEIL)[1]
    axis = {"tensor": None, "row": -1, "column": 0, "group": -1}[scaling]
    return hp_tensor_to_float8_dynamic(
        x.view(-1, 128) if scaling == "group" else x,
        FP8,
        LinearMMConfig(),
        scaling_granularity=(
            ScalingGranularity.TENSORWISE if axis is None else ScalingGranularity.AXISWISE
        ),
        axiswise_dim=axis,
    )._data.view(x.shape)


def torch_dequantize(codes: torch.Tensor, inverses: torch.Tensor, dtype: Any) -> torch.Tensor:
    rows, cols = inverses.shape if inverses.ndim else (1, 1)
    tiles = codes.view(rows, len(codes) // rows, cols, -1).float()
    return (tiles * inverses.view(rows, 1, cols, 1)).to(dtype).view(codes.shape)


def same_bytes(a: torch.Tensor, b: torch.Tensor) -> bool:
    return torch.equal(a.view(torch.uint8), b.view(torch.uint8))


def all_close(a: Any, b: Any, tolerance: float) -> bool:
    return all(
        torch.allclose(x.float(), y.float(), rtol=tolerance, atol=1e-6)
        for x, y in zip(a, b, strict=True)
    )


def compiled(function: Callable[..., Any], *arguments: Any) -> Call:
    torch.compiler.reset()  # or it stops compiling after a few variants of one function
    return partial(torch.compile(function, dynamic=False), *arguments)


def quantize_row(client: Any, x: torch.Tensor, scaling: str) -> Row:
    row = Row(lambda: client.quantize(x, scaling=scaling).data, same_bytes)
    row.peers["torch"] = partial(torch_quantize, x, scaling)
    row.peers["torch.compile"] = compiled(torch_quantize, x, scaling)
    if scaling != "block" and (scaling != "mx" or x.dtype != torch.float16):
        row.peers["torchao"] = partial(torchao_quantize, x, scaling)
    if scaling != "mx":
        is_bf16 = x.dtype == torch.bfloat16
        array = x.view(torch.int16).numpy().view(ml_dtypes.bfloat16) if is_bf16 else x.numpy()
        row.peers["ml_dtypes"] = partial(numpy_quantize, array, scaling)
    return row


def numkong_cast(x: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    def view(tensor: torch.Tensor) -> Any:
        name = "e4m3" if tensor.dtype == FP8 else str(tensor.dtype).removeprefix("torch.")
        return numkong.from_pointer(tensor.data_ptr(), tuple(tensor.shape), name)

    numkong.astype(view(x), view(out).dtype, out=view(out))
    return out


def cast_row(client: Any, x: torch.Tensor) -> Row:
    """With no scale, which is all that NumKong has. It gets an output to write to."""
    x = x * 4096
    row = Row(lambda: client.quantize(x, scale=1.0).data, same_bytes)
    row.peers["torch"] = partial(x.to, FP8)
    row.peers["torch.compile"] = compiled(lambda values: values.to(FP8), x)
    row.peers["NumKong"] = partial(numkong_cast, x, torch.empty_like(x, dtype=FP8))
    return row


def cast_back_row(client: Any, x: torch.Tensor) -> Row:
    q = client.quantize(x * 4096, scale=1.0)
    row = Row(partial(client.dequantize, q), same_bytes)
    row.peers["torch"] = partial(q.data.to, x.dtype)
    row.peers["torch.compile"] = compiled(lambda codes: codes.to(x.dtype), q.data)
    row.peers["NumKong"] = partial(numkong_cast, q.data, torch.empty_like(x))
    return row


def torchao_fp4(x: torch.Tensor, scaling: str) -> torch.Tensor:
    if scaling == "mx":
        return to_mx(x, torch.float4_e2m1fn_x2, 32, ScaleCalculationMode.RCEIL)[1]
    return nvfp4_quantize(x, 16, per_tensor_amax_to_scale(x.abs().amax()))[1]


def fp4_row(client: Any, x: torch.Tensor, scaling: str, search: bool) -> Row:
    """torchao has no search, so its codes are held against our plain ones."""
    x = x.clone()
    x[0, 0] = 2688 / 2**14  # its order of roundings gives our bytes under a tensor scale of 2^n
    plain = client.quantize(x, "e2m1", scaling)
    row = Row(
        partial(client.quantize, x, "e2m1", scaling, search=search),
        lambda _, theirs: same_bytes(plain.data, theirs),
    )
    row.peers["torchao"] = partial(torchao_fp4, x, scaling)
    row.peers["torch.compile"] = compiled(torchao_fp4, x, scaling)
    return row


def dequantize_row(client: Any, x: torch.Tensor, scaling: str) -> Row:
    q = client.quantize(x, scaling=scaling)
    inverses = q.scale_inv.float()
    row = Row(partial(client.dequantize, q), same_bytes)
    row.peers["torch"] = partial(torch_dequantize, q.data, inverses, x.dtype)
    row.peers["torch.compile"] = compiled(torch_dequantize, q.data, inverses, x.dtype)
    return row


def parts_of(x: torch.Tensor) -> list[torch.Tensor]:
    """The multi-tensor rows take copies of the matrix's bands as a list."""
    return [part.clone() for part in x.chunk(64)]


def amax_row(client: Any, x: torch.Tensor) -> Row:
    def by_extremes() -> torch.Tensor:
        low, high = torch.aminmax(x)
        return torch.maximum(-low, high)

    row = Row(partial(client.amax, x), lambda a, b: float(a) == float(b))
    row.peers["torch"] = by_extremes
    row.peers["torch._foreach"] = lambda: torch._foreach_norm([x], float("inf"))[0]
    return row


def l2norm_row(client: Any, x: torch.Tensor) -> Row:
    parts = parts_of(x)
    # PyTorch sums in f32, and rounds each tensor's norm to the tensor's dtype.
    row = Row(partial(client.l2norm, parts), lambda a, b: abs(a - float(b)) <= 0.01 * a)
    row.peers["torch._foreach"] = lambda: torch.stack(torch._foreach_norm(parts)).float().norm()
    return row


def scale_row(client: Any, x: torch.Tensor) -> Row:
    def in_place(multiply: Callable[..., Any], parts: list[torch.Tensor]) -> list[torch.Tensor]:
        multiply(parts, -0.875)
        return parts

    row = Row(partial(in_place, client.scale, parts_of(x)), partial(all_close, tolerance=0))
    row.peers["torch._foreach"] = partial(in_place, torch._foreach_mul_, parts_of(x))
    return row


def adam_row(client: Any, x: torch.Tensor) -> Row:
    grads = parts_of(x[: len(x) // 4].float())
    weights, theirs = ([grad.flip(0) for grad in grads] for _ in range(2))
    m, v = ([torch.zeros_like(grad) for grad in grads] for _ in range(2))
    steps = torch.zeros(len(grads), dtype=torch.int64)
    for weight, grad in zip(theirs, grads, strict=True):
        weight.grad = grad
    optimizer = torch.optim.AdamW(theirs, lr=1e-3, weight_decay=0.01, fused=True)

    def own() -> list[torch.Tensor]:
        client.adam(weights, grads, m, v, steps, lr=1e-3, weight_decay=0.01)
        return weights

    def fused() -> list[torch.Tensor]:
        optimizer.step()
        return theirs

    return Row(own, partial(all_close, tolerance=1e-5), {"fused AdamW": fused})


def row_makers(dtype: str) -> Iterator[tuple[str, Callable[[Any, torch.Tensor], Row]]]:
    for scaling in SCALINGS:
        yield f"quantize/{dtype}/{scaling}", partial(quantize_row, scaling=scaling)
    for scaling in ("nv", "mx") if dtype == "bf16" else ():
        yield f"{scaling}fp4/{dtype}", partial(fp4_row, scaling=scaling, search=False)
        yield f"{scaling}fp4/{dtype}/search", partial(fp4_row, scaling=scaling, search=True)
    for scaling in SCALINGS:
        yield f"dequantize/{dtype}/{scaling}", partial(dequantize_row, scaling=scaling)
    yield f"cast/{dtype}", cast_row
    yield f"cast-back/{dtype}", cast_back_row
    yield f"amax/{dtype}", amax_row
    yield f"l2norm/{dtype}", l2norm_row
    yield f"scale/{dtype}", scale_row
    if dtype == "f32":
        yield "adam/f32", adam_row


def drop_dissenters(row: Row) -> list[str]:
    """Takes out the peers whose result differs from fp8d's, and names them."""
    result = row.own()
    dissenters = [peer for peer, call in row.peers.items() if not row.agree(result, call())]
    for peer in dissenters:
        del row.peers[peer]
    return dissenters


def measure(row: Row, runs: int) -> dict[str, float]:
    """The median seconds of each contender."""
    calls = {"fp8d": row.own, **row.peers}
    times: dict[str, list[float]] = {contender: [] for contender in calls}
    for _ in range(runs):
        for contender, call in calls.items():
            time.sleep(0.03)  # the previous contender's threads stop spinning
            start = time.perf_counter()
            call()
            times[contender].append(time.perf_counter() - start)
    return {contender: statistics.median(seconds) for contender, seconds in times.items()}


def show(name: str, seconds: dict[str, float]) -> None:
    own = seconds["fp8d"]
    peers = sorted((taken, peer) for peer, taken in seconds.items() if peer != "fp8d")
    multiples = ", ".join(f"{peer} {taken / own:.2f}x" for taken, peer in peers)
    print(f"{name:24} {own * 1e3:8.2f} ms   {multiples}", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="embedded")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--size", type=int, default=8192, help="the side of the matrix")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--filter", default="bf16,f32", help="parts of row names, with commas")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if arguments.size < 128 or arguments.size % 128 or min(arguments.runs, arguments.threads) < 1:
        parser.error("--size must be a multiple of 128, and --runs and --threads at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    keep_freed_memory()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    client = fp8d.connect(arguments.server, threads=arguments.threads)
    values = torch.randn(arguments.size, arguments.size) * 0.02
    results = {}
    differences: list[str] = []
    for dtype_name, dtype in DTYPES.items():
        x = client.empty(values.shape, dtype).copy_(values)
        for name, make_row in row_makers(dtype_name):
            if not any(part in name for part in arguments.filter.split(",")):
                continue
            row = make_row(client, x)
            if arguments.no_compile:
                row.peers.pop("torch.compile", None)
            differences += [f"{peer} in {name}" for peer in drop_dissenters(row)]
            results[name] = measure(row, arguments.runs)
            if not arguments.json:
                show(name, results[name])
    if not results:
        sys.exit(f"no row matches {arguments.filter!r}; they have names like quantize/bf16/row")
    if arguments.json:
        setting = {"size": arguments.size, "threads": arguments.threads, "torch": torch.__version__}
        print(json.dumps({**setting, "seconds": results}))
    if differences:
        sys.exit(f"not timed, since the result differs from fp8d's: {', '.join(differences)}")


if __name__ == "__main__":
    main()
