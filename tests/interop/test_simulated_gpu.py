"""The binding's streams and allocator, on the GPU simulator. PyTorch cannot run there, so each case
runs in a process of its own, with a stand-in for it."""

import subprocess
import sys
from array import array

import pytest

import support

CASES = []


def case(function):
    CASES.append(function.__name__)
    return function


def norm_of(x):
    """An operation that needs temporaries, and the tensor that it writes."""
    total = gpu.Tensor([0], device=x.device)
    return fp8d.op("l2norm", x=x, total=total), total


def client_on_a_side_stream():
    """The default client, with its GPU open. It connects before PyTorch is imported."""
    client = fp8d.default_client()
    gpu.install()
    gpu.streams[0] = gpu.new_stream()
    client.run(norm_of(gpu.Tensor([1]))[0])
    return client


@case
def calls_and_plans_are_queued_on_the_current_stream():
    client, x = client_on_a_side_stream(), gpu.Tensor([3, 4])
    measure, total = norm_of(x)
    plan = client.plan(measure)
    plan.run()
    gpu.hold(gpu.streams[0], True)
    client.scale(x, 2.0)
    plan.run()
    gpu.hold(gpu.streams[0], False)
    assert total.tolist() == [10]
    assert client.l2norm(x) == 10


@case
def a_call_on_state_alone_is_queued_too():
    client, amax = client_on_a_side_stream(), gpu.Tensor([7])
    client.create_recipe("r", 1, history=2)
    scale = fp8d.Resident("r", part="scale")
    client.run(fp8d.op("copy", x=amax, out=fp8d.Resident("r", part="amax")))
    gpu.hold(gpu.streams[0], True)
    client.update_recipe("r")
    client.run(fp8d.op("scale", x=scale, out=scale, factor=0.5))
    client.run(fp8d.op("copy", x=scale, out=amax))
    gpu.hold(gpu.streams[0], False)
    assert amax.tolist() == [448 / 7 / 2]


@case
def memory_comes_from_pytorch_and_goes_back():
    client, x = client_on_a_side_stream(), gpu.Tensor([3, 4])
    live, made = gpu.live(), gpu.made()
    assert live > 0
    measure, total = norm_of(x)
    client.run(measure)
    assert gpu.made() > made and gpu.live() == live
    assert gpu.latest_stream() == gpu.streams[0]
    gpu.set_full(True)
    with pytest.raises(fp8d.Error) as refusal:
        client.run(measure)
    assert refusal.value.status == "no_memory" and total.tolist() == [5]
    client.close()
    assert gpu.live() == 0


@case
def an_engine_that_opens_its_gpu_at_once_uses_pytorch_if_it_is_there():
    before = fp8d.connect(device="cuda:0")
    gpu.install()
    assert before.l2norm(gpu.Tensor([3, 4])) == 5 and gpu.made() == 0
    assert fp8d.connect(device="cuda:0").l2norm(gpu.Tensor([3, 4])) == 5 and gpu.made() > 0


@case
def a_replay_reads_the_learning_rate_anew():
    client = client_on_a_side_stream()
    stream = gpu.streams[0]
    weights, grad, m, v, lr = (gpu.Tensor([value]) for value in (1, 2, 0, 0, 9))
    step = gpu.Tensor([0], "i64")
    measure, _ = norm_of(grad)
    gpu.begin_capture(stream)
    client.run(measure)
    client.adam(weights, grad, m, v, step, lr=lr, betas=(0, 0), eps=0)
    graph = gpu.end_capture(stream)
    for rate in (0.5, 0.125):
        lr.set([rate])
        gpu.replay(graph, stream)
    assert (weights.tolist(), step.tolist()) == ([0.375], [2])


@case
def the_default_client_serves_the_cpu_without_cuda_and_then_any_gpu():
    gpu.install()
    client = fp8d.default_client()
    client.create_recipe("r", 1)
    client.update_recipe("r")
    assert client.l2norm([Floats("f", [3, 4])]) == 5 and gpu.contexts() == 0
    for device in (1, 0):
        measure, total = norm_of(gpu.Tensor([3, 4], device=device))
        fp8d.default_client(f"cuda:{device}").run(measure)
        assert total.tolist() == [5]


class Floats(array):
    dtype = "f32"


@pytest.mark.parametrize("name", CASES)
def test_case(name, build_dir):
    library = build_dir / "tests" / "libfp8d_stand_in.so"
    if not library.exists():
        pytest.skip("this build has no simulator")
    environment = support.environment() | {"LD_PRELOAD": str(library), "FP8D_SIM_DEVICES": "01"}
    command = [sys.executable, __file__, name]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr


if __name__ == "__main__":
    import stand_in_torch as gpu

    import fp8d

    globals()[sys.argv[1]]()
