"""Casts that round stochastically."""

import ml_dtypes
import numpy as np
import pytest

import fp8d


@pytest.mark.parametrize("value", [1.03, -300.0, 0.003, 1e-4])
def test_the_mean_is_the_value_and_each_result_a_neighbour(client, value):
    q = client.quantize(np.full(2**18, value, np.float32), "e4m3fn", scale=1.0, seed=1)
    results = q.data.astype(np.float64)
    low, high = np.unique(results)
    grid = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype(np.float64)
    assert low < value < high and not ((low < grid) & (grid < high)).any()
    assert abs(results.mean() - value) < 4 * (high - low) / 2 / 2**9


def test_neighbours_and_seeds_are_independent():
    client, x = fp8d.connect(), np.full(2**18, 1.0625, np.float32)
    ups = [
        client.quantize(x, "e4m3fn", scale=1.0, seed=seed).data.view(np.uint8) % 2
        for seed in (0, 1)
    ]
    others = [ups[1], *(np.roll(ups[0], lag) for lag in (1, 2, 32, 768, 4096, 2**16))]
    assert all(abs(np.corrcoef(ups[0], other)[0, 1]) < 4 / 2**9 for other in others)


def test_shards_and_resident_tensors_round_as_the_whole(client):
    x = np.random.default_rng(0).standard_normal((40, 300), np.float32)
    whole, seed = client.quantize(x, "e5m2", "row", seed=-3), np.int64([-3])
    codes, inverses = np.empty(20 * 300, whole.data.dtype), np.empty((40, 1), np.float32)
    part = {"x": fp8d.Shard(x[20:], x.shape, 6000), "out": fp8d.Shard(codes, x.shape, 6000)}
    client.run(fp8d.op("quantize", **part, scale_inv=inverses, tile="row", seed=seed))
    assert codes.tobytes() == whole.data[20:].tobytes()
    client.create("noisy", x.shape, "e5m2", scaling="row")
    client.run(fp8d.op("quantize", x=x, out="noisy", seed=seed))
    held = np.empty_like(whole.data)
    client.run([fp8d.op("read", x="noisy", out=held), fp8d.op("free", x="noisy")])
    assert (
        held.tobytes() == whole.data.tobytes() != client.quantize(x, "e5m2", "row").data.tobytes()
    )
