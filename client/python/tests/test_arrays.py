"""The client on NumPy arrays, and its calls on state."""

import gc
import math
import re

import pytest

import fp8d
from fp8d import Resident, Temp, op
from support import PYTHON_DIR, SCALINGS, run_python

np = pytest.importorskip("numpy")
ml_dtypes = pytest.importorskip("ml_dtypes")


def sample(*shape, dtype="float32"):
    return np.random.default_rng(1).standard_normal(shape).astype(dtype)


def test_works_without_pytorch():
    script = """
import sys
sys.modules["torch"] = None
import fp8d
client = fp8d.connect()
x = client.empty((2, 2), "bf16")
x[0] = 3, 4
print(type(x).__name__, client.l2norm(x), client.quantize(x).data.dtype)
"""
    assert run_python("-c", script).split() == ["ndarray", "5.0", "float8_e4m3fn"]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("format", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"])
def test_quantize_agrees_with_ml_dtypes(client, dtype, format):
    x = sample(5, 70, dtype=dtype)
    fp8 = getattr(ml_dtypes, f"float8_{format}")
    wide, largest = x.astype(np.float32), np.float32(ml_dtypes.finfo(fp8).max)
    scale = largest / abs(wide).max(axis=1, keepdims=True)
    q = client.quantize(x, format=format, scaling="row")
    assert q.data.dtype == fp8
    assert q.data.tobytes() == (wide * scale).clip(-largest, largest).astype(fp8).tobytes()
    assert q.scale_inv.tobytes() == (1 / scale).tobytes()
    back = (q.data.astype(np.float32) * q.scale_inv).astype(dtype)
    assert client.dequantize(q).tobytes() == back.tobytes()


@pytest.mark.parametrize("scaling", SCALINGS)
def test_any_layout_gives_the_result_of_its_copy(client, scaling):
    x = sample(140, 260)
    for view in (x.T, x[::-1, ::2], x.astype(">f4"), np.broadcast_to(x[0], (3, 260))):
        q = client.quantize(view, scaling=scaling)
        expected = client.quantize(np.array(view, np.float32, order="C"), scaling=scaling)
        assert q.data.tobytes() == expected.data.tobytes()
        assert q.scale_inv.tobytes() == expected.scale_inv.tobytes()


def test_strided_output_is_seen_by_later_operations(client):
    x = np.ones((4, 6), np.float32)
    total = np.zeros((), np.float32)
    client.run(
        [op("scale", x=x[:, ::3], out=x[:, ::3], factor=2), op("mean", x=x[:, ::3], total=total)]
    )
    assert x.tolist() == [[2, 1, 1, 2, 1, 1]] * 4
    assert total == 2


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1,), (2, 3, 5)])
def test_odd_shapes(client, shape):
    x = np.full(shape, 7, np.float32)
    assert np.array_equal(client.dequantize(client.quantize(x, scaling="row")), x)
    assert client.empty(shape, np.float16).shape == shape


def test_multi_tensor_calls(client):
    tensors = [np.float32([3, 4]), np.float16([]), np.float32([12])]
    each, flag = np.empty(3, np.float32), np.zeros((), np.int32)
    assert client.l2norm(tensors, each=each, flag=flag) == 13
    assert (each.tolist(), flag) == ([5, 0, 12], 0)
    assert client.l2norm(iter(tensors), unscale=0.5) == 6.5
    assert client.l2norm([]) == 0
    assert client.mean(tensors) == pytest.approx(19 / 3)
    client.scale(tensors, 2)
    assert client.clip(tensors, 13) == 26
    assert tensors[2] == pytest.approx(12)
    tensors[0][0] = np.inf
    assert client.clip(tensors, 1) == math.inf
    assert tensors[2] == pytest.approx(12)


def test_given_scale_conversion_and_transpose(client):
    x = np.float32([[1, 2, 3], [4, 5, 600]])
    q = client.quantize(x, scale=2, transpose=True)
    assert client.dequantize(q).tolist() == [[1, 2, 3], [4, 5, 224]]
    assert q.transposed.tobytes() == client.transpose(q.data).tobytes() == q.data.T.tobytes()
    direct = client.quantize(client.dequantize(q), "e5m2", "row")
    assert client.convert(q, "e5m2", "row").data.tobytes() == direct.data.tobytes()


def test_adam(client):
    master, m, v = np.ones(3, np.float32), np.zeros(3, np.float32), np.zeros(3, np.float32)
    step, weight = np.zeros((), np.int64), np.empty(3, np.float16)
    client.adam(master, np.float32([5, -5, 0]), m, v, step, lr=0.25, out=weight)
    assert (weight.tolist(), step) == ([0.75, 1.25, 1], 1)


@pytest.mark.parametrize("scaling", SCALINGS)
def test_sharded_casts_equal_the_unsharded_cast(client, scaling):
    rng = np.random.default_rng(2)
    x = sample(2, 130, 200) * np.exp(rng.uniform(-9, 9, (2, 130, 1))).astype(np.float32)
    whole, flat = client.quantize(x, scaling=scaling), x.reshape(-1)
    for _ in range(3):
        cuts = sorted([0, 0, x.size, *rng.integers(x.size, size=4).tolist()])
        ranges = list(map(slice, cuts, cuts[1:]))
        shards = [fp8d.Shard(flat[part], x.shape, part.start) for part in ranges]
        amax = np.maximum.reduce([client.amax(shard, scaling) for shard in shards])
        scale, scale_inv = client.compute_scale(np.asarray(amax), mx=scaling == "mx")
        codes = np.zeros(x.size, whole.data.dtype)
        for shard, part in zip(shards, ranges, strict=True):
            client.run(op("quantize", x=shard, out=codes[part], scale=scale, tile=scaling))
        assert codes.tobytes() == whole.data.tobytes()
        assert scale_inv.tobytes() == whole.scale_inv.tobytes()


def test_resident_tensors_and_saved_state(client, tmp_path):
    x = sample(4, 64)
    q = client.quantize(x, scaling="mx")
    client.create("w", x.shape, scaling="mx")
    client.write("w", x)
    client.view(Resident("w", first=64, count=128), "rows", (2, 64))
    client.clone("w", "copy")
    client.save(tmp_path / "state.safetensors", ["w", "rows"])
    client.free("w", "rows")
    client.load(tmp_path / "state.safetensors")
    assert np.array_equal(client.read("rows", np.float32), client.dequantize(q)[1:3])
    assert np.array_equal(client.dequantize(client.read_quantized("copy")), client.dequantize(q))
    assert client.status()["resident"]["tensors"] == 3
    client.free("w", "rows", "copy")
    assert client.describe() == {"tensors": [], "recipes": []}


def test_delayed_scaling(client):
    x = np.float32([1, 7])
    client.create_recipe("r", slots=1, history=4)
    assert client.quantize(x, recipe="r").scale_inv == 1 / 64  # by its own amax
    client.update_recipe("r")
    assert client.quantize(x / 2, recipe="r").scale_inv == 1 / 64
    client.reset_recipe("r")
    assert client.read(Resident("r", part="scale"), out=np.empty(1, np.float32)) == 1
    client.free_recipe("r")


def test_shared_memory_outlives_its_client(shared_daemon):
    with fp8d.connect(shared_daemon.local) as client:
        x = client.empty(1 << 20, np.float32)[5:]
    with pytest.raises(fp8d.Error, match="closed"):
        client.l2norm(x)
    del client
    gc.collect()
    x += 1
    assert x.sum() == x.size


ONES = np.ones((2, 4), np.float32)
FIXED = np.frombuffer(bytes(32), np.float32)
REFUSALS = [
    (lambda c: c.quantize(ONES.astype("f8")), fp8d.InvalidError, "f64, but this list takes"),
    (lambda c: c.quantize(ONES, scaling="rows"), ValueError, "unknown scaling 'rows'"),
    (lambda c: c.quantize(ONES, format="e3m4"), ValueError, "no dtype 'e3m4'"),
    (lambda c: c.quantize([1.0]), TypeError, "not list"),
    (lambda c: c.quantize(ONES, "e5m2", out=c.quantize(ONES)), ValueError, "that of out is"),
    (lambda c: c.quantize(ONES, None, "row", c.quantize(ONES)), ValueError, "that of out is"),
    (lambda c: c.quantize(ONES.T, out=c.quantize(ONES)), fp8d.InvalidError, r"shape \[2,4\]"),
    (lambda c: c.quantize(ONES, pow3=True), ValueError, "'pow3' is no field"),
    (lambda c: c.l2norm([1.0]), TypeError, "not float"),
    (lambda c: c.l2norm(ONES.astype("c8")), ValueError, "no dtype"),
    (lambda c: c.l2norm(np.ones((1,) * 9, "f4")), fp8d.Error, "rank"),
    (lambda c: c.scale(FIXED, 2), ValueError, "read-only"),
    (lambda c: c.read("absent"), fp8d.NotFoundError, "absent"),
    (lambda c: c.free("a\0b"), ValueError, "NUL"),
    (lambda c: c.run(op("fold")), ValueError, "'fold' is no operation"),
    (lambda c: c.run([5]), TypeError, "fp8d.op"),
    (lambda c: c.run(op("zero", x=Temp(-1))), fp8d.Error, "temp"),
    (lambda c: c.run([], timeout=0), ValueError, "timeout"),
    (lambda c: c.empty(-1), ValueError, "negative"),
    (lambda c: fp8d.connect("nowhere"), fp8d.InvalidError, "no address"),
]


@pytest.mark.parametrize(("call", "kind", "text"), REFUSALS)
def test_refusals_name_the_cause(call, kind, text):
    with pytest.raises(kind, match=text):
        call(fp8d.connect())


def test_a_refused_batch_changes_nothing(client):
    x = ONES.copy()
    with pytest.raises(fp8d.InvalidError) as refusal:
        client.run([op("zero", x=[x[0], x[1, ::2]]), op("clip", x=x)])
    assert (refusal.value.status, refusal.value.outcome_unknown) == ("invalid", False)
    assert x.all()


def test_every_name_in_the_header_is_known():
    headers = [PYTHON_DIR.parents[up] / "include" / "fp8d.h" for up in (0, 1)]
    text = next(path for path in headers if path.exists()).read_text()
    header = re.sub(r"/\*.*?\*/", "", text, flags=re.S)
    body = re.search(r"typedef struct fp8d_op \{(.*?)\}", header, re.S)[1]
    fields = set(re.findall(r"(\w+)[,;]", body)) - {"size", "kind", "options"}
    options = re.findall(r"FP8D_(\w+) = 1 <<", header)
    kinds = re.findall(r"FP8D_OP_(\w+) = ", header)
    assert min(map(len, (fields, options, kinds))) > 10
    batches = [op("status", **{name.lower(): object()}) for name in (*fields, *options)]
    for batch in batches + [op(kind.lower()) for kind in kinds]:
        try:
            fp8d.connect(threads=1).run(batch)
        except (TypeError, ValueError, fp8d.Error) as error:
            assert not re.search("is no (field|operation)", str(error))


def test_adam_casts_with_a_delayed_scale(client):
    master, grad = np.full(4, 7, np.float32), np.ones(4, np.float32)
    m, v, step = np.zeros(4, np.float32), np.zeros(4, np.float32), np.zeros((), np.int64)
    codes, scale_inv = np.zeros(4, ml_dtypes.float8_e4m3fn), np.zeros((), np.float32)
    client.create_recipe("weights", slots=1, history=4)
    seen = []
    for _ in range(2):
        cast = {"out": codes, "scale_inv": scale_inv, "recipe": "weights"}
        client.adam(master, grad, m, v, step, lr=0, **cast)
        client.update_recipe("weights")
        seen.append((float(codes[0]), float(scale_inv)))
    client.free_recipe("weights")
    assert seen == [(448, 1 / 64)] * 2


@pytest.mark.parametrize("name", ["beta1", "beta2", "adam_epsilon"])
def test_adam_refuses_a_field_that_its_keywords_would_override(name):
    lists = [[np.ones(1, "f4")] for _ in range(4)]
    with pytest.raises(TypeError, match=f"not {name}"):
        fp8d.connect("embedded").adam(*lists, np.zeros(1, "i8"), **{name: 0.5})
