"""Collectives on Float8Tensors, between two processes. Run as a program, it is one of them."""

import datetime
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import support

os.environ["FP8D_LIBRARY"] = support.LIBRARY
os.environ.pop("FP8D_SERVER", None)
torch = pytest.importorskip("torch")

import torch.distributed as dist  # noqa: E402
import torch.distributed._functional_collectives as functional  # noqa: E402

from float8_support import (  # noqa: E402 - it needs FP8D_LIBRARY
    assert_holds_cast,
    float8_linear,
    held,
    random_float8,
)
from fp8d import Float8Tensor  # noqa: E402


def on_root(tensors):
    return tensors if dist.get_rank() == 0 else None


# Each takes three tensors of 8 rows.
COLLECTIVES = {
    "broadcast": lambda a, b, c: dist.broadcast(a, 1),
    "broadcast to a view": lambda a, b, c: dist.broadcast(a[2:4], 1),
    "all_reduce": lambda a, b, c: dist.all_reduce(a),
    "all_reduce, async": lambda a, b, c: dist.all_reduce(a, async_op=True).wait(),
    "all_reduce, future": lambda a, b, c: dist.all_reduce(a, async_op=True).get_future().wait(),
    "all_reduce, functional": lambda a, b, c: a.copy_(
        functional.wait_tensor(functional.all_reduce(b, "sum", dist.group.WORLD))
    ),
    "all_reduce, functional in place": lambda a, b, c: functional.wait_tensor(
        torch.ops._c10d_functional.all_reduce_(a, "sum", dist.group.WORLD.group_name)
    ),
    "all_reduce_coalesced": lambda a, b, c: dist.all_reduce_coalesced([a, b]),
    "reduce": lambda a, b, c: dist.reduce(a, 0),
    "all_gather": lambda a, b, c: dist.all_gather([a, b], c),
    "all_gather_into_tensor": lambda a, b, c: dist.all_gather_into_tensor(a, b[:4]),
    "reduce_scatter_tensor": lambda a, b, c: dist.reduce_scatter_tensor(a[:4], b),
    "gather": lambda a, b, c: dist.gather(a, on_root([b, c]), 0),
    "scatter": lambda a, b, c: dist.scatter(a, on_root([b, c]), 0),
    "all_to_all_single": lambda a, b, c: dist.all_to_all_single(a, b),
}


def check_collective(name, rank):
    ours = [random_float8(seed=4 * rank + index, heuristic="performance") for index in range(3)]
    plain, before = ([tensor.dequantize() for tensor in ours] for _ in range(2))
    COLLECTIVES[name](*ours)
    COLLECTIVES[name](*plain)
    for tensor, values, old in zip(ours, plain, before, strict=True):
        if torch.equal(values, old):
            torch.testing.assert_close(tensor.dequantize(), old, rtol=1e-6, atol=0)
        else:
            assert_holds_cast(tensor, values)


def check_send_and_receive(rank):
    sent, plain = random_float8(), torch.zeros(8, 64)
    if rank == 0:
        dist.send(sent, 1)
        return
    with pytest.raises(TypeError, match="receive into a plain tensor"):
        dist.recv(random_float8(seed=1), 0)
    dist.recv(plain, 0)
    assert torch.equal(plain, sent)


def check_data_parallel(rank, has_bias):
    """A lone weight is broadcast as it lies, and several tensors through a buffer."""
    layer = float8_linear(dtype=torch.bfloat16, seed=rank)
    if not has_bias:
        layer.bias = None
    model = torch.nn.parallel.DistributedDataParallel(layer)
    assert_holds_cast(layer.weight, random_float8(dtype=torch.bfloat16, seed=0).dequantize())
    model(torch.full((1, 64), 2.0 * rank, dtype=torch.bfloat16)).sum().backward()
    assert layer.weight.grad.unique().tolist() == [1]
    torch.optim.SGD(model.parameters(), lr=0.5).step()
    weights = [None, None]
    dist.all_gather_object(weights, layer.weight)
    assert isinstance(weights[0], Float8Tensor) and held(weights[0]) == held(weights[1])


def main(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    limit = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{store}", limit, world_size=2, rank=rank)
    for name in COLLECTIVES:
        print(name, flush=True)
        check_collective(name, rank)
    check_send_and_receive(rank)
    for has_bias in (False, True):
        check_data_parallel(rank, has_bias)
    dist.barrier()
    dist.destroy_process_group()


def test_two_ranks(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        ranks = [pool.submit(support.run_python, __file__, r, tmp_path / "store") for r in (0, 1)]
    assert [rank.result().splitlines()[-1] for rank in ranks] == 2 * [list(COLLECTIVES)[-1]]


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
