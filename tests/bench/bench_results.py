"""The default call, which makes its own result, against the same call with `out=` given.

`out=` is the best case each time: input and output come from `client.empty`, on the same client.
A daemon is started for the run, with the same number of threads.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

import fp8d

Call = Callable[[], Any]


@contextmanager
def daemon(program: str, threads: int) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "fp8d.sock")
        options = ["--socket", str(socket), "--threads", str(threads), "--device", "cpu"]
        quiet = subprocess.DEVNULL
        with subprocess.Popen([program, *options], stdout=quiet, stderr=quiet) as process:
            try:
                while not socket.exists() and process.poll() is None:
                    time.sleep(0.01)
                yield f"unix:{socket}"
            finally:
                process.terminate()


def medians(calls: list[Call], runs: int) -> list[float]:
    """The calls take turns. As in `q = quantize(x)`, a result lives until the next is made."""
    times: list[list[float]] = [[] for _ in calls]
    results: list[Any] = [None] * len(calls)
    for _ in range(runs + 2):
        for index, call in enumerate(calls):
            start = time.perf_counter()
            results[index] = call()
            times[index].append(time.perf_counter() - start)
    return [statistics.median(seconds[2:]) for seconds in times]


def rows(client: Any, plain: torch.Tensor) -> Iterator[tuple[str, Call, Call]]:
    x = client.empty(plain.shape, plain.dtype).copy_(plain)
    out = fp8d.Quantized(client.empty(x.shape, "e4m3fn"), client.empty((len(x), 1), "f32"), "row")
    into_out = partial(client.quantize, x, out=out)
    yield "quantize, input from empty", partial(client.quantize, x, scaling="row"), into_out
    yield "quantize, ordinary input", partial(client.quantize, plain, scaling="row"), into_out
    back = partial(client.dequantize, client.quantize(x, scaling="row"))
    yield "dequantize", back, partial(back, out=client.empty(x.shape, x.dtype))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fp8d", default="build/bin/fp8d", help="the daemon's program")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--size", type=int, default=8192, help="the side of the bf16 matrix")
    parser.add_argument("--runs", type=int, default=21)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    plain = (torch.randn(arguments.size, arguments.size) * 0.02).bfloat16()
    with daemon(arguments.fp8d, arguments.threads) as local:
        for where, address in (("embedded", "embedded"), ("local daemon", local)):
            with fp8d.connect(address, threads=arguments.threads) as client:
                for name, default, given in rows(client, plain):
                    new, out = medians([default, given], arguments.runs)
                    print(
                        f"{where:13} {name:27} {new * 1e3:7.2f} ms, with out= {out * 1e3:7.2f} ms:"
                        f" {out / new:.0%}"
                    )


if __name__ == "__main__":
    main()
