"""Reads `fp8 vectors` as docs/conformance.md describes it, and holds its casts to ml_dtypes."""

import json
import os
import subprocess
from pathlib import Path

import pytest

np = pytest.importorskip("numpy")
ml_dtypes = pytest.importorskip("ml_dtypes")

FP8 = Path(os.environ.get("FP8D_BUILD_DIR", "build")).resolve() / "bin" / "fp8"
DTYPES = {
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}


def operations(path, cases):
    """Yields each operation's case, its description, and a function that loads its operands."""
    subprocess.run([FP8, "vectors", path, "--filter", cases], check=True)
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    assert header["__metadata__"]["fp8d.vectors"] == "1"
    for case, text in header["__metadata__"].items():
        for op in json.loads(text) if "/" in case else []:

            def load(when, role, case=case, op=op):
                entry = header[f"{case}/{when}/{op[role][0]['tensor']}"]
                first, end = (start + offset for offset in entry["data_offsets"])
                values = np.frombuffer(content[first:end], DTYPES[entry["dtype"]])
                return values.reshape(op[role][0]["shape"])

            yield case, op, load


def spread(scales, tile, shape):
    """One f32 scale for each element."""
    scales = scales.astype(np.float32)
    if tile == [0, 0]:
        return scales.reshape(())
    rows, cols = (np.arange(n) // (size or n) for n, size in zip(shape, tile, strict=True))
    return scales[np.ix_(rows, cols)]


def assert_same(case, expected, stored):
    both_nan = np.isnan(expected.astype(np.float32)) & np.isnan(stored.astype(np.float32))
    bits = f"u{stored.itemsize}"
    assert np.all((expected.view(bits) == stored.view(bits)) | both_nan), case


@np.errstate(all="ignore")
def test_casts_to_fp8(tmp_path):
    checked = set()
    for case, op, load in operations(tmp_path / "v.safetensors", "/all_casts/,plain/quantize/"):
        x, out = load("before", "x").astype(np.float32), load("after", "out")
        largest = np.float32(ml_dtypes.finfo(out.dtype).max)
        if "scale" in op:
            scaled = x * spread(load("before", "scale"), op["tile"], x.shape)
        elif "/mx/" in case:
            scaled = x / spread(load("after", "scale_inv"), op["tile"], x.shape)
        else:
            tiles = load("after", "scale_inv")
            index = np.arange(tiles.size).reshape(tiles.shape)
            index = np.broadcast_to(spread(index, op["tile"], x.shape).astype(int), x.shape)
            amax = np.zeros(tiles.size, np.float32)
            np.maximum.at(amax, index, np.abs(x))
            scale = np.where(amax == 0, np.float32(1), largest / amax)
            assert_same(case, np.float32(1) / scale, tiles.reshape(-1))
            scaled = x * scale[index]
        if "no_saturate" not in op["options"]:
            scaled = np.clip(scaled, -largest, largest)
        assert_same(case, scaled.astype(out.dtype), out)
        checked.add(out.dtype)
    assert len(checked) == 4


@np.errstate(all="ignore")
def test_casts_from_fp8(tmp_path):
    checked = set()
    cases = "every-code/dequantize/,plain/dequantize/"
    for case, op, load in operations(tmp_path / "v.safetensors", cases):
        x, out = load("before", "x"), load("after", "out")
        values = x.astype(np.float32) * spread(load("before", "scale_inv"), op["tile"], x.shape)
        assert_same(case, values.astype(out.dtype), out)
        checked.add((x.dtype, out.dtype))
    assert len(checked) == 12
