"""Times PyTorch on the cases of speed_cases.c, and writes the seconds of each as JSON.

The file is rewritten after every case, so a run that is stopped early still counts.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

FP8 = torch.float8_e4m3fn
MAXIMUM = 448.0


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


def adam(p: Tensor, g: Tensor, m: Tensor, v: Tensor, step: Tensor) -> None:
    m.copy_(0.9 * m + 0.1 * g)
    v.copy_(0.999 * v + 0.001 * g * g)
    update = (m / (1 - 0.9**step)) / ((v / (1 - 0.999**step)).sqrt() + 1e-8)
    p.sub_(1e-3 * (update + 1e-3 * p))


def cases(device: str, small: bool) -> Iterator[tuple[str, Callable[[], object]]]:
    size, cols, count = (1 << 18, 512, 10) if small else (1 << 30, 8192, 1000)
    x = torch.randn(size // 2 // cols, cols, dtype=torch.bfloat16, device=device)
    one = torch.ones((), device=device)

    def compiled(function: Callable[..., object], *arguments: object) -> Callable[[], object]:
        torch.compiler.reset()
        return partial(function if small else torch.compile(function, dynamic=False), *arguments)

    lengths = (256 ** (i * 377 % count / (count - 1) - 1) * size / 1024 for i in range(count))
    tensors = [x.view(-1)[: int(length)].clone() for length in lengths]
    yield "list quantize", lambda: [quantize(tensor, (0,)) for tensor in tensors]
    yield "list l2norm", partial(torch._foreach_norm, tensors, 2)

    yield "quantize given scale", compiled(cast, x, one)
    yield "quantize tensor", compiled(quantize, x, (0, 1))
    yield "quantize row", compiled(quantize, x, (1,))
    yield "quantize column", compiled(quantize, x, (0,))
    yield "quantize group", compiled(quantize, x.view(-1, 128), (1,))
    yield "quantize block", compiled(quantize, x.view(-1, 128, cols // 128, 128), (1, 3))
    yield "quantize mx", compiled(quantize_mx, x.view(-1, 32))
    yield "cast and transpose", compiled(cast_and_transpose, x, one)
    codes, scale_inv = quantize(x, (1,))
    yield "dequantize row", compiled(lambda q, s: (q.float() * s).bfloat16(), codes, scale_inv)
    yield "transpose", compiled(lambda q: q.t().contiguous(), x.view(torch.uint8).view(-1, cols))
    yield "amax", compiled(lambda t: t.abs().amax(), x)
    yield "l2norm", compiled(lambda t: t.float().square().sum().sqrt(), x)
    yield "mean", compiled(lambda t: t.float().mean(), x)
    yield "scale", compiled(lambda t: t * 0.5, x)
    yield "adam", compiled(adam, *(torch.rand(size // 4, device=device) for _ in range(4)), one)

    for height, width in (("N", 3072), ("N", 5120), ("N", 11008), ("4096", 4096)):
        rows = x.numel() // width // 128 * 128 if height == "N" else int(height)
        w = torch.randn(128 if small else rows, width, dtype=torch.bfloat16, device=device)
        shape, blocks = f"{height}x{width}", w.view(-1, 128, width // 128, 128)
        yield f"quantize row {shape}", compiled(quantize, w, (1,))
        yield f"quantize group {shape}", compiled(quantize, w.view(-1, 128), (1,))
        yield f"quantize block {shape}", compiled(quantize, blocks, (1, 3))
        yield f"quantize mx {shape}", compiled(quantize_mx, w.view(-1, 32))


def seconds_of(work: Callable[[], object], device: str) -> float:
    if device == "cpu":
        began = time.perf_counter()
        work()
        return time.perf_counter() - began
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--small", action="store_true", help="only try the formulas, on the CPU")
    options = parser.parse_args()
    device = "cpu" if options.small else "cuda"
    results = {}
    for name, work in cases(device, options.small):
        results[name] = statistics.median([seconds_of(work, device) for _ in range(13)][2:])
        unfinished = options.output.with_suffix(".new")
        unfinished.write_text(json.dumps(results))
        unfinished.replace(options.output)


if __name__ == "__main__":
    main()
