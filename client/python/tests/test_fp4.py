"""e2m1 and swizzled scales on arrays of either library, over every transport."""

import pytest

import fp8d

np = pytest.importorskip("numpy")
pytest.importorskip("ml_dtypes")


def gaussian(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def error(client, x, q):
    return np.linalg.norm(client.dequantize(q) - x) / np.linalg.norm(x)


def parts(q):
    held = [q.data, q.scale_inv, q.global_scale_inv]
    return [np.asarray(part).tobytes() for part in held if part is not None]


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    if not hasattr(module, "float4_e2m1fn_x2"):
        pytest.skip("this PyTorch has no FP4")
    return module


def test_worked_bytes(client):
    x = np.zeros(32, np.float32)
    x[:4], x[16:20] = [3, -1, 0.4, 0.1], [0.5, 0.3, -0.2, 0.05]
    nv, mx = client.quantize(x, "e2m1"), client.quantize(x, "e2m1", "mx")
    assert (nv.scaling, nv.data.shape, nv.global_scale_inv) == ("nv", (16,), np.float32(1 / 896))
    assert [part.hex() for part in parts(nv)[:2]] == [f"c702{0:012}671c{0:012}", "7e69"]
    assert [part.hex() for part in parts(mx)] == [f"c702{0:012}1209{0:012}", "7e"]


@pytest.mark.parametrize(
    ("scaling", "plain", "limit"), [("nv", 0.095, 0.082), ("mx", 0.116, 0.112)]
)
def test_the_search_lowers_the_error(client, scaling, plain, limit):
    x = gaussian(512, 1024)
    assert error(client, x, client.quantize(x, "e2m1", scaling)) == pytest.approx(plain, abs=0.003)
    assert error(client, x, client.quantize(x, "e2m1", scaling, search=True)) <= limit


def test_nv2d_gives_a_transpose_the_same_values(client):
    x = gaussian(48, 70)
    there, turned = (client.dequantize(client.quantize(y, "e2m1", "nv2d")) for y in (x, x.T))
    assert np.array_equal(there, turned.T)


def test_parts_share_a_tensor_scale(client):
    x = gaussian(8, 64)
    whole = client.quantize(x, "e2m1", search=True)
    for amax in (float(abs(x).max()), client.amax(x)):
        top = client.quantize(x[:2], "e2m1", search=True, global_amax=amax)
        assert np.array_equal(client.dequantize(top), client.dequantize(whole)[:2])


def test_shards_that_cut_tiles_give_the_bytes_of_the_whole(client):
    x = gaussian(4, 48)
    whole = client.quantize(x, "e2m1")
    shards = [fp8d.Shard(x.reshape(-1)[a:b], x.shape, a) for a, b in [(0, 70), (70, 192)]]
    amax = np.maximum(*(client.amax(shard, "nv") for shard in shards))
    scale, scale_inv = client.compute_scale(amax, "e2m1", global_amax=float(amax.max()))
    codes = np.empty_like(whole.data).reshape(-1)
    outs = [fp8d.Shard(codes[s.first // 2 :][: s.data.size // 2], x.shape, s.first) for s in shards]
    client.run(fp8d.op("quantize", x=shards, out=outs, scale=[scale, scale], tile="nv"))
    assert [codes.tobytes(), scale_inv.tobytes()] == parts(whole)[:2]
    assert parts(client.quantize(x, "e2m1", "nv", scale=scale))[0] == parts(whole)[0]


@pytest.mark.parametrize(("format", "scaling"), [("e2m1", "nv"), ("e2m1", "mx"), ("e4m3fn", "mx")])
def test_swizzled_scales_lie_in_blocks(client, format, scaling):
    x = gaussian(130, 160)
    plain, swizzled = (client.quantize(x, format, scaling, swizzle=s) for s in (False, True))
    scales = plain.scale_inv.view(np.uint8)
    padded = np.pad(scales, [(0, -scales.shape[0] % 128), (0, -scales.shape[1] % 4)])
    blocks = padded.reshape(2, 4, 32, -1, 4).transpose(0, 3, 2, 1, 4)
    assert swizzled.scale_inv.tobytes() == blocks.tobytes()
    assert np.array_equal(client.dequantize(swizzled), client.dequantize(plain))
    again = client.quantize(2 * x, out=swizzled)
    assert np.array_equal(client.dequantize(again), 2 * client.dequantize(plain))


def test_convert_goes_between_fp8_and_fp4(client):
    fp8 = client.quantize(gaussian(4, 64), "e4m3fn", "row")
    fp4 = client.convert(fp8, "e2m1", search=True)
    assert parts(fp4) == parts(client.quantize(client.dequantize(fp8), "e2m1", search=True))
    assert parts(client.convert(fp4, "e5m2")) == parts(
        client.quantize(client.dequantize(fp4), "e5m2")
    )


@pytest.mark.parametrize("scaling", ["nv", "mx"])
def test_a_resident_tensor_takes_values_or_codes(client, scaling):
    x = gaussian(4, 64)
    wanted = client.quantize(x, "e2m1", scaling, search=True)
    client.create("fp4", x.shape, "e2m1", scaling=scaling, search=True)
    try:
        for source in (x, wanted):
            client.write("fp4", x + 1)
            client.write("fp4", source)
            assert np.array_equal(client.read("fp4", x.dtype), client.dequantize(wanted))
    finally:
        client.free("fp4")


def test_pytorch_has_the_same_bytes(client, torch):
    x = torch.from_numpy(gaussian(6, 64))
    q = client.quantize(x, torch.float4_e2m1fn_x2)
    assert (q.data.dtype, q.data.shape) == (torch.float4_e2m1fn_x2, (6, 32))
    assert (
        q.data.view(torch.uint8).numpy().tobytes() == parts(client.quantize(x.numpy(), "e2m1"))[0]
    )
    strided = torch.zeros(6, 40, dtype=torch.uint8)[:, :32].view(torch.float4_e2m1fn_x2)
    assert torch.equal(client.dequantize(client.quantize(x, out=strided)), client.dequantize(q))
    client.create("fp4", x.shape, "e2m1")
    client.write("fp4", q)
    assert torch.equal(client.dequantize(client.read_quantized("fp4"), "f32"), client.dequantize(q))
    client.free("fp4")
    assert client.empty((6, 64), "e2m1").shape == (6, 32)
    with pytest.raises(ValueError, match="only FP8"):
        fp8d.Float8Tensor.quantize(x, "e2m1")


@pytest.mark.parametrize(
    ("shape", "options", "words"),
    [
        ((4, 7), {}, "even last dimension"),
        ((4, 32), {"scaling": "row"}, "e2m1"),
        ((4, 32), {"transpose": True}, "no transpose"),
        ((4, 32), {"seed": 1}, "seed"),
        ((4, 32), {"global_amax": float("inf")}, "must be finite"),
        ((4, 32), {"scaling": "mx", "global_amax": 3.0}, "without nv scales"),
    ],
)
def test_refusals(client, shape, options, words):
    with pytest.raises((ValueError, fp8d.InvalidError), match=words):
        client.quantize(gaussian(*shape), "e2m1", **options)
