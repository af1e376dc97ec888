"""Times a kept plan over many small tensors against one tensor of as many elements."""

import argparse
import os

import ml_dtypes
import torch
from bench_optimizer import fp8d, interleaved


def batches(x: list, scales: object) -> dict[str, dict]:
    codes = [torch.empty_like(torch.as_tensor(each), dtype=torch.float8_e4m3fn) for each in x]
    if not torch.is_tensor(x[0]):
        codes = [each.view(torch.uint8).numpy().view(ml_dtypes.float8_e4m3fn) for each in codes]
    return {
        "l2norm": fp8d.op("l2norm", x=x, total=float),
        "quantize": fp8d.op("quantize", x=x, out=codes, scale_inv=scales),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--tensors", type=int, default=10_000)
    parser.add_argument("--length", type=int, default=1024, help="of each small tensor")
    parser.add_argument("--rounds", type=int, default=31)
    arguments = parser.parse_args()
    count, length = arguments.tensors, arguments.length
    client = fp8d.connect(threads=arguments.threads)
    print(f"{count} tensors of {length} on {arguments.threads} threads (target: a plan at 80%)")
    for library, wrap in (("PyTorch", torch.as_tensor), ("NumPy", torch.Tensor.numpy)):
        one = batches([wrap(torch.randn(count * length))], wrap(torch.empty(1)))
        many = batches([wrap(torch.randn(length)) for _ in range(count)], wrap(torch.empty(count)))
        for name, op in many.items():
            with client.plan(one[name]) as whole, client.plan(op) as plan:
                runs = {"one": whole.run, "plan": plan.run, "call": lambda op=op: client.run(op)}
                best, planned, called = interleaved(runs, arguments.rounds).values()
            print(
                f"  {library:7} {name:8} one tensor {best * 1e3:.2f} ms; "
                f"plan {planned * 1e3:.2f} ms, {best / planned:.0%}; "
                f"call {called * 1e3:.2f} ms, {best / called:.0%}"
            )


if __name__ == "__main__":
    main()
