"""Times PyTorch and torchao on the cases of speed_cases.c, and fp8d's small calls from Python.

Writes JSON: under "pytorch" and "torchao", the elements a second of each case; under
"host_seconds", the time of a small call and of a kept plan. The file is rewritten after every
figure, so a run that is stopped early still counts.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

FP8 = torch.float8_e4m3fn
MAXIMUM = 448.0
WIDTHS = (3072, 5120, 7168, 11008, 14336)
WARM_UPS, RUNS, BURST_CALLS = 2, 11, 100

Work = Callable[[], object]


class Case(NamedTuple):
    table: str
    names: list[str]  # several if the work is the same at every width
    elements: int
    work: Work


def cast(x: Tensor, scale: Tensor) -> Tensor:
    return (x.float() * scale).clamp(-MAXIMUM, MAXIMUM).to(FP8)


def quantize(x: Tensor, dims: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    amax = x.abs().amax(dims, keepdim=True).float()
    scale = torch.where(amax > 0, MAXIMUM / amax, 1.0)
    return cast(x, scale), 1 / scale


def quantize_mx(x: Tensor) -> tuple[Tensor, Tensor]:
    exponent = (x.abs().amax(-1, keepdim=True).float() / MAXIMUM).log2().ceil().clamp(min=-127)
    return cast(x, torch.exp2(-exponent)), (exponent + 127).to(torch.uint8)


def cast_and_transpose(x: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    codes = cast(x, scale)
    return codes, codes.t().contiguous()


def dequantize(codes: Tensor, scale_inv: Tensor) -> Tensor:
    return (codes.float() * scale_inv).bfloat16()


def adam(p: Tensor, g: Tensor, m: Tensor, v: Tensor, step: Tensor) -> None:
    m.copy_(0.9 * m + 0.1 * g)
    v.copy_(0.999 * v + 0.001 * g * g)
    update = (m / (1 - 0.9**step)) / ((v / (1 - 0.999**step)).sqrt() + 1e-8)
    p.sub_(1e-3 * (update + 1e-3 * p))


def compiled(names: list[str], function: Callable[..., object], *tensors: Tensor) -> Case:
    """The first of the tensors gives the elements. The CPU only tries the formula."""
    if tensors[0].is_cuda:
        torch.compiler.reset()
        function = torch.compile(function, dynamic=False)
    return Case("pytorch", names, tensors[0].numel(), partial(function, *tensors))


def named(operation: str, shapes: list[str]) -> list[str]:
    return [f"{operation} {shape}" for shape in shapes]


def list_cases(x: Tensor, count: int) -> Iterator[Case]:
    lengths = (256 ** (i * 377 % count / (count - 1) - 1) * x.nbytes / 1024 for i in range(count))
    tensors = [x[: int(length)].clone() for length in lengths]
    elements = sum(tensor.numel() for tensor in tensors)
    yield Case("pytorch", ["list quantize"], elements, lambda: [quantize(t, (0,)) for t in tensors])
    yield Case("pytorch", ["list l2norm"], elements, partial(torch._foreach_norm, tensors, 2))


def flat_scalings(x: Tensor, shapes: list[str]) -> Iterator[Case]:
    """The scalings whose formula does not see the width."""
    yield compiled(named("quantize given scale", shapes), cast, x, x.new_ones(()).float())
    yield compiled(named("quantize tensor", shapes), partial(quantize, dims=(0,)), x.view(-1))
    yield compiled(named("quantize group", shapes), partial(quantize, dims=(1,)), x.view(-1, 128))
    yield compiled(named("quantize mx", shapes), quantize_mx, x.view(-1, 32))


def flat_operations(x: Tensor, shapes: list[str]) -> Iterator[Case]:
    yield compiled(named("amax", shapes), lambda t: t.abs().amax(), x)
    yield compiled(named("l2norm", shapes), lambda t: t.float().square().sum().sqrt(), x)
    yield compiled(named("mean", shapes), lambda t: t.float().mean(), x)
    yield compiled(named("scale", shapes), lambda t: t * 0.5, x)
    state = (torch.rand(x.nbytes // 4, device=x.device) for _ in range(4))
    yield compiled(named("adam", shapes), adam, *state, x.new_ones(()).float())


def matrix_scalings(w: Tensor, shape: str) -> Iterator[Case]:
    blocks = w.view(-1, 128, w.shape[1] // 128, 128)
    yield compiled([f"quantize row {shape}"], partial(quantize, dims=(1,)), w)
    yield compiled([f"quantize column {shape}"], partial(quantize, dims=(0,)), w)
    yield compiled([f"quantize block {shape}"], partial(quantize, dims=(1, 3)), blocks)


def matrix_operations(w: Tensor, shape: str) -> Iterator[Case]:
    codes, scale_inv = quantize(w, (1,))
    as_bytes = w.view(torch.uint8).view(-1, w.shape[1])
    yield compiled([f"cast and transpose {shape}"], cast_and_transpose, w, w.new_ones(()).float())
    yield compiled([f"dequantize row {shape}"], dequantize, codes, scale_inv)
    yield compiled([f"transpose {shape}"], lambda q: q.t().contiguous(), as_bytes)


def torchao_scalings(w: Tensor, shape: str) -> Iterator[Case]:
    """As torchao runs by itself. Compiled, these are the formulas above."""
    from torchao.prototype.mx_formats.mx_tensor import to_mx  # noqa: PLC0415
    from torchao.quantization.quant_primitives import (  # noqa: PLC0415
        _choose_scale_float8,
        _quantize_affine_float8,
    )

    def by_tile(tile: list[int]) -> object:
        return _quantize_affine_float8(w, _choose_scale_float8(w, tile, FP8), FP8)

    rows, cols = w.shape
    tiles = {"tensor": [rows, cols], "row": [1, cols], "column": [rows, 1], "group": [1, 128]}
    for scaling, tile in (tiles | {"block": [128, 128]}).items():
        yield Case("torchao", [f"quantize {scaling} {shape}"], w.numel(), partial(by_tile, tile))
    yield Case("torchao", [f"quantize mx {shape}"], w.numel(), partial(to_mx, w, FP8, 32))


@contextmanager
def optional(package: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        print(f"{package} is not timed: {error}")


def cases(x: Tensor) -> Iterator[Case]:
    """Those that need no compiling come first."""

    def matrix(rows: int, cols: int) -> Tensor:
        return x.new_empty(rows // 128 * 128 if x.is_cuda else 128, cols).normal_()

    sizes = {f"Nx{width}": (x.numel() // width, width) for width in WIDTHS}
    all_sizes = {"4096x4096": (4096, 4096)} | sizes
    yield from list_cases(x, 1000 if x.is_cuda else 10)
    with optional("torchao"):
        for shape, size in all_sizes.items():
            yield from torchao_scalings(matrix(*size), shape)
    yield from flat_scalings(x, list(sizes))
    yield from flat_operations(x, list(sizes))
    yield from flat_scalings(matrix(4096, 4096), ["4096x4096"])
    for shape, size in all_sizes.items():
        yield from matrix_scalings(matrix(*size), shape)
    for shape, size in sizes.items():
        yield from matrix_operations(matrix(*size), shape)


def small_calls(device: torch.device) -> dict[str, Work]:
    import fp8d  # noqa: PLC0415

    client = fp8d.connect("embedded", device=device)
    x = torch.randn(4, 1024, dtype=torch.bfloat16, device=device)
    q = client.quantize(x, "e4m3fn", "row")
    plan = client.plan([fp8d.op("quantize", x=x, out=q.data, scale_inv=q.scale_inv, tile="row")])
    return {"call": partial(client.quantize, x, out=q), "plan": plan.run}


def host_seconds(work: Work, calls: int) -> float:
    began = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - began) / calls


def burst_seconds(work: Work, x: Tensor) -> float:
    if x.is_cuda:
        torch.cuda.synchronize()
    return host_seconds(work, BURST_CALLS)


def device_seconds(work: Work, x: Tensor) -> float:
    """As in gpu_speed.c, the work is queued behind a copy of `x`, which also empties the cache."""
    if not x.is_cuda:
        return host_seconds(work, 1)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    x.clone()
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000


def median_of(timer: Callable[[Work, Tensor], float], work: Work, x: Tensor) -> float:
    if not x.is_cuda:
        return timer(work, x)
    return statistics.median([timer(work, x) for _ in range(WARM_UPS + RUNS)][WARM_UPS:])


def figures(x: Tensor) -> Iterator[tuple[str, dict[str, float]]]:
    """A table, and entries for it."""
    with optional("fp8d"):
        for name, work in small_calls(x.device).items():
            yield "host_seconds", {name: median_of(burst_seconds, work, x)}
    for case in cases(x):
        rate = case.elements / median_of(device_seconds, case.work, x)
        yield case.table, dict.fromkeys(case.names, rate)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--small", action="store_true", help="only try the formulas, on the CPU")
    options = parser.parse_args()
    size, device = (1 << 18, "cpu") if options.small else (1 << 30, "cuda")
    tables: dict[str, dict[str, float]] = {}
    for table, entries in figures(torch.randn(size // 2, dtype=torch.bfloat16, device=device)):
        tables.setdefault(table, {}).update(entries)
        unfinished = options.output.with_suffix(".new")
        unfinished.write_text(json.dumps(tables))
        unfinished.replace(options.output)


if __name__ == "__main__":
    main()
