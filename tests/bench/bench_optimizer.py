"""Times the optimizer's step against PyTorch's, and small calls against the same calls from C.

It needs a build with the tests: scripts/build --tests.
"""

import argparse
import ctypes
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FP8D_BUILD_DIR", ROOT / "build")).resolve()
os.environ["FP8D_LIBRARY"] = str(BUILD / "lib" / "libfp8d.so")
sys.path.insert(0, str(ROOT / "client" / "python"))
import fp8d  # noqa: E402 - it needs the two lines above

CALLS = 200
OP_KINDS = {"quantize": 1, "dequantize": 2, "l2norm": 4}


def interleaved(runs: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each run's median time in seconds, after one round to warm up."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds + 1):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: median(seconds[1:]) for name, seconds in times.items()}


def gpt2_shapes(width: int, layers: int, vocabulary: int) -> list[tuple[int, ...]]:
    matrices = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    block = [*matrices, *((cols,) for _, cols in matrices), *[(width,)] * 4]
    return [(vocabulary, width), (1024, width), *block * layers, (width,), (width,)]


def gpt2_parameters(*size: int, fp8: bool = False) -> list:
    params = []
    for shape in gpt2_shapes(*size):
        values = torch.randn(shape) * 0.02
        stored = fp8d.Float8Tensor.quantize(values) if fp8 and len(shape) > 1 else values
        params.append(torch.nn.Parameter(stored))
        params[-1].grad = torch.randn(shape)
    return params


def pytorch_step(params: list, *, cast: bool) -> Callable[[], None]:
    """In its fastest eager form: no allocation, and a cast that needs no clamp."""
    optimizer = torch.optim.AdamW(params, fused=True)
    grads, found_inf = [param.grad for param in params], torch.zeros(())
    matrices = [param.detach() for param in params if cast and param.ndim > 1]
    codes = [torch.empty_like(matrix, dtype=torch.float8_e4m3fn) for matrix in matrices]
    scratch = torch.empty(max((matrix.numel() for matrix in matrices), default=0))
    # Any other factor would drive gradients that are rewritten each step to 0 or Inf.
    inv_scale = torch.tensor(-1.0)

    def step() -> None:
        torch._amp_foreach_non_finite_check_and_unscale_(grads, found_inf, inv_scale)
        torch.nn.utils.clip_grad_norm_(params, 1.0, foreach=True)
        optimizer.step()
        for matrix, out in zip(matrices, codes, strict=True):
            low, high = matrix.aminmax()
            scaled = scratch[: matrix.numel()].view_as(matrix)
            out.copy_(torch.mul(matrix, 448 / torch.maximum(-low, high), out=scaled))

    return step


def bench_step(size: tuple[int, int, int], threads: int, rounds: int) -> None:
    torch.set_num_threads(threads)
    client = fp8d.connect(threads=threads)
    print(f"one step on {threads} threads (target: at least 1.5x)")
    for name, fp8, format in (
        ("f32 weights, no cast", False, None),
        ("Float8Tensor weights", True, None),
        ("plain weights, dequantized too", False, "e4m3fn"),
    ):
        params = gpt2_parameters(*size, fp8=fp8)
        optimizer = fp8d.optim.AdamW(params, max_norm=1.0, format=format, client=client)
        runs = {
            "torch": pytorch_step(gpt2_parameters(*size), cast=fp8 or format is not None),
            "fp8d": lambda optimizer=optimizer: optimizer.step(inv_scale=-1.0),
        }
        theirs, ours = interleaved(runs, rounds).values()
        assert not optimizer.skipped
        millions = sum(param.numel() for param in params) / 1e6
        print(
            f"  {name:31} {millions:.0f}M parameters: PyTorch {theirs * 1e3:.1f} ms, "
            f"fp8d {ours * 1e3:.1f} ms, {theirs / ours:.2f}x"
        )
        del params, optimizer, runs


def repeated(statement: str, **names: object) -> Callable[[], None]:
    """A loop around the statement itself, with no call of a lambda in between."""
    exec(f"def loop():\n for _ in range({CALLS}): {statement}", names)
    return names["loop"]


def bench_small_calls(length: int, rounds: int) -> None:
    from_c = ctypes.CDLL(str(BUILD / "bench" / "libsmall_calls.so")).fp8_repeat_small_call
    from_c.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64]
    from_c.restype = ctypes.c_bool
    bare = repeated("call()", call=ctypes.CDLL(os.environ["FP8D_LIBRARY"]).fp8d_version)
    client, tensor = fp8d.connect(), torch.randn(length)
    parts = client.quantize(tensor)
    buffers = (ctypes.c_void_p * 3)(*(t.data_ptr() for t in (tensor, parts.data, parts.scale_inv)))
    statements = {
        "quantize": "client.quantize(x, out=q)",
        "dequantize": "client.dequantize(q, out=x)",
        "l2norm": "client.l2norm([x])",
    }
    print(f"a call on {length} values, against a bare ctypes call plus C (target: under 2x)")
    for library, x in (("PyTorch", tensor), ("NumPy", tensor.numpy())):
        for name, statement in statements.items():
            assert from_c(OP_KINDS[name], buffers, length, 1)
            runs = {
                "binding": repeated(statement, client=client, x=x, q=client.quantize(x)),
                "c": lambda name=name: from_c(OP_KINDS[name], buffers, length, CALLS),
                "ctypes": bare,
            }
            ours, c, call = (
                seconds / CALLS * 1e6 for seconds in interleaved(runs, rounds).values()
            )
            print(
                f"  {library:7} {name:10} {ours:.2f} us; C {c:.2f} us, ctypes {call:.2f} us: "
                f"{ours / (c + call):.2f}x"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--length", type=int, default=256, help="of the small tensor")
    parser.add_argument("--small", action="store_true", help="a tiny model, to try the benchmark")
    arguments = parser.parse_args()
    bench_small_calls(arguments.length, 300)
    bench_step((128, 2, 1000) if arguments.small else (768, 12, 50257), arguments.threads, 7)


if __name__ == "__main__":
    main()
