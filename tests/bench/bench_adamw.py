"""Times a clipped step on GPT-2's parameters in bf16, against its memory floor and against peers.

It needs a build with the tests: scripts/build --tests. A peer that is not installed is left out.
"""

import argparse
import ctypes
import importlib.util
import os
from collections.abc import Callable
from functools import partial
from itertools import product

import torch
from bench_optimizer import BUILD, fp8d, gpt2_shapes, interleaved

MOMENT_BYTES = {"f32": 4, "bf16": 2, "fp8": 1}
FLOOR_WAYS = range(0, 24, 2)  # of bench_floor_way, less those that differ in stores to new arrays
Step = Callable[[], object]


def parameters(shapes: list, device: str = "cpu") -> list:
    torch.manual_seed(0)
    params = [
        torch.nn.Parameter((torch.randn(shape, device=device) * 0.02).bfloat16())
        for shape in shapes
    ]
    for param in params:
        param.grad = torch.randn_like(param) * 1e-3
    return params


def floors(client: fp8d.Client, count: int, threads: int) -> dict[str, Step]:
    run = ctypes.CDLL(str(BUILD / "bench" / "libstep_floor.so")).fp8_step_floor
    run.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int]
    run.restype = ctypes.c_bool
    arrays = [client.empty(count * size, torch.uint8).fill_(1) for size in (2, 2, 2, 4, 4)]

    def floor(way: int, size: int) -> None:
        assert run(
            threads, way, (ctypes.c_void_p * 5)(*(each.data_ptr() for each in arrays)), count, size
        )

    return {
        f"floor {moments} {way}": partial(floor, way, size)
        for moments, size in MOMENT_BYTES.items()
        for way in FLOOR_WAYS
    }


def with_masters(params: list, make_step: Callable[[list], Callable[[torch.Tensor], None]]) -> Step:
    """A peer that clips as it steps. Flat f32 masters spare it all work for each tensor."""
    master = torch.nn.Parameter(torch.nn.utils.parameters_to_vector(params).detach().float())
    master.grad = torch.empty_like(master)
    sizes = [param.numel() for param in params]
    flat, grads = [p.detach().view(-1) for p in params], [p.grad.view(-1) for p in params]
    masters, wide_grads, update = (
        master.detach().split(sizes),
        master.grad.split(sizes),
        make_step([master]),
    )

    def step() -> None:
        torch._foreach_copy_(wide_grads, grads)
        update(master.grad.dot(master.grad).sqrt().clamp(min=1))
        torch._foreach_copy_(flat, masters)

    return step


def fused_adamw(masters: list) -> Callable[[torch.Tensor], None]:
    optimizer = torch.optim.AdamW(masters, fused=True)

    def update(divisor: torch.Tensor) -> None:
        optimizer.grad_scale, optimizer.found_inf = divisor, divisor.new_zeros(())
        optimizer.step()

    return update


def cpu_adam(masters: list) -> Callable[[torch.Tensor], None]:
    optimizer = importlib.import_module("deepspeed.ops.adam").DeepSpeedCPUAdam(
        masters, weight_decay=0.01
    )
    return lambda divisor: optimizer.step(grad_scale=1 / divisor.item())


def torchao_adamw(name: str, params: list) -> Step:
    """It keeps no master weights."""
    optimizer = getattr(importlib.import_module("torchao.optim"), name)(params)
    return lambda: (torch.nn.utils.clip_grad_norm_(params, 1.0, foreach=True), optimizer.step())


def peers(shapes: list) -> dict[str, Step]:
    found = {"fused AdamW": with_masters(parameters(shapes), fused_adamw)}
    if importlib.util.find_spec("deepspeed"):
        found["DeepSpeed's CPUAdam"] = with_masters(parameters(shapes), cpu_adam)
    for name in ("AdamW8bit", "AdamWFp8") if importlib.util.find_spec("torchao") else ():
        found[f"torchao's {name}"] = torchao_adamw(name, parameters(shapes))
    return found


def with_offloading(shapes: list, device: str, rounds: int) -> None:
    """Steps with the state on the device and on the host, each until the device has finished."""
    steps = {"fused AdamW": with_masters(parameters(shapes, device), fused_adamw)}
    for moments, offload in product(MOMENT_BYTES, (False, True)):
        options = {"max_norm": 1.0, "moments": moments, "offload": offload}
        steps[f"{moments} moments, {offload=}"] = fp8d.optim.AdamW(
            parameters(shapes, device), **options
        ).step
    wait = getattr(torch, device).synchronize
    seconds = interleaved(
        {name: lambda step=step: (step(), wait()) for name, step in steps.items()}, rounds
    )
    for name, taken in seconds.items():
        print(f"{name:28} {taken * 1e3:7.1f} ms, {seconds['fused AdamW'] / taken:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument(
        "--offload", choices=["cpu", "cuda"], help="time offloading from there instead"
    )
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--small", action="store_true", help="a tiny model, to try the benchmark")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    shapes = gpt2_shapes(*((128, 2, 1000) if arguments.small else (768, 12, 50257)))
    if arguments.offload:
        with_offloading(shapes, arguments.offload, arguments.rounds)
        return
    count, client = (
        sum(torch.Size(s).numel() for s in shapes),
        fp8d.connect(threads=arguments.threads),
    )
    others = {} if arguments.no_peers else peers(shapes)
    runs = others | floors(client, count, arguments.threads)
    for moments in MOMENT_BYTES:
        runs[moments] = fp8d.optim.AdamW(
            parameters(shapes), max_norm=1.0, moments=moments, client=client
        ).step
    seconds = interleaved(runs, arguments.rounds)
    print(f"{count / 1e6:.0f}M bf16 parameters, {arguments.threads} threads")
    for moments in MOMENT_BYTES:
        ours, floor = seconds[moments], min(seconds[f"floor {moments} {way}"] for way in FLOOR_WAYS)
        print(f"{moments} moments: {ours * 1e3:.1f} ms, {floor / ours:.0%} of the floor")
        for name in others:
            print(f"  {name:22} {seconds[name] * 1e3:7.1f} ms, {seconds[name] / ours:.2f}x")


if __name__ == "__main__":
    main()
