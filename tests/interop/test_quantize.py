"""`fp8 quantize` against PyTorch, and its files against safetensors and NumPy."""

import filecmp
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

Run = Callable[..., str]

FORMATS = {
    "e4m3fn": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "e4m3fnuz": torch.float8_e4m3fnuz,
    "e5m2fnuz": torch.float8_e5m2fnuz,
}
TILES = {"row": (1, 0), "column": (0, 1), "group": (1, 128), "block": (128, 128), "mx": (1, 32)}


def spread(scales: torch.Tensor, x: torch.Tensor, scaling: str) -> torch.Tensor:
    """Scales that broadcast against the matrix x."""
    for axis, length in enumerate(TILES.get(scaling, ())):
        if length > 1:
            scales = scales.repeat_interleave(length, axis - 2).narrow(
                axis - 2, 0, x.shape[axis - 2]
            )
    return scales


def tile_amax(x: torch.Tensor, scaling: str) -> torch.Tensor:
    if scaling == "tensor":
        return x.abs().amax()
    rows, cols = (tile or size for tile, size in zip(TILES[scaling], x.shape[-2:], strict=True))
    padded = torch.nn.functional.pad(x.abs(), (0, -x.shape[-1] % cols, 0, -x.shape[-2] % rows))
    return padded.unflatten(-1, (-1, cols)).unflatten(-3, (-1, rows)).amax((-3, -1))


def quantize(weight: torch.Tensor, name: str, scaling: str) -> tuple[torch.Tensor, torch.Tensor]:
    """The codes and stored scales by docs/numerics.md, for finite weights."""
    x = torch.atleast_2d(weight.float())
    largest = torch.finfo(FORMATS[name]).max
    amax = tile_amax(x, scaling)
    if scaling == "mx":
        exponent = torch.log2(amax.double() / largest).ceil().clamp(min=-127)
        scale = torch.exp2(-exponent).float()
        stored = (exponent + 127).to(torch.uint8).view(torch.float8_e8m0fnu)
    else:
        # A number divided by a tensor would be multiplied by a reciprocal.
        scale = torch.where(amax == 0, 1.0, torch.full_like(amax, largest) / amax)
        stored = torch.ones_like(scale) / scale
    codes = (x * spread(scale, x, scaling)).clamp(-largest, largest).to(FORMATS[name])
    return codes.reshape(weight.shape), stored


def assert_same_bytes(got: torch.Tensor, wanted: torch.Tensor, name: str) -> None:
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), name
    assert torch.equal(got.flatten().view(torch.uint8), wanted.flatten().view(torch.uint8)), name


def assert_as_pytorch(source: Path, result: Path, name: str, scaling: str) -> None:
    weights, written = load_file(source), load_file(result)
    for key, weight in weights.items():
        if weight.dtype in (torch.float32, torch.float16, torch.bfloat16):
            codes, scales = quantize(weight, name, scaling)
            assert_same_bytes(written.pop(key), codes, key)
            assert_same_bytes(written.pop(key + "_scale_inv"), scales, key)
        else:
            assert_same_bytes(written.pop(key), weight, key)
    assert not written


@pytest.mark.parametrize("scaling", ["tensor", "row", "block"])
def test_real_weights_on_every_transport(
    fp8: Run, daemon: Any, model_dir: Path, tmp_path: Path, scaling: str
) -> None:
    source = model_dir / "model.safetensors"
    results, errors = [], set()
    for index, server in enumerate(["embedded", daemon.local, daemon.grpc]):
        results.append(tmp_path / f"{index}.safetensors")
        options = ["--scaling", scaling, "--server", server, "--json"]
        errors.add(json.loads(fp8("quantize", source, results[-1], *options))["relative_rms"])
    assert all(filecmp.cmp(results[0], other, shallow=False) for other in results[1:])
    assert len(errors) == 1
    assert 0.02 < errors.pop() < 0.03
    assert_as_pytorch(source, results[0], "e4m3fn", scaling)
    for result in results:
        result.unlink()


@pytest.fixture
def mixed(tmp_path: Path) -> Path:
    torch.manual_seed(1)
    tensors = {
        "ragged": torch.randn(259, 301, dtype=torch.bfloat16),
        "experts": torch.randn(2, 3, 130, 70) * torch.tensor([1, 1e3, 1e-3]).reshape(3, 1, 1),
        "vector \0 权重": torch.randn(1000, dtype=torch.float16),
        "scalar": torch.tensor(-3.0),
        "steps": torch.arange(5),
        "mask": torch.tensor([True, False, True]),
    }
    save_file(tensors, tmp_path / "mixed.safetensors", {"format": "pt", "note": "kept"})
    return tmp_path / "mixed.safetensors"


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("scaling", ["tensor", *TILES])
def test_every_format_and_scaling(fp8: Run, mixed: Path, name: str, scaling: str) -> None:
    result, restored = mixed.with_name("fp8.safetensors"), mixed.with_name("back.safetensors")
    report = json.loads(
        fp8("quantize", mixed, result, "--format", name, "--scaling", scaling, "--json")
    )
    assert_as_pytorch(mixed, result, name, scaling)

    fp8("dequantize", result, restored)
    weights, written, back = load_file(mixed), load_file(result), load_file(restored)
    assert back.keys() == weights.keys()
    for key, figures in report["tensors"].items():
        codes = torch.atleast_2d(written[key].float())
        values = codes * spread(written[key + "_scale_inv"].float(), codes, scaling)
        values, weight = values.reshape(weights[key].shape), weights[key]
        assert_same_bytes(back[key], values.to(weight.dtype), key)
        error = (values.double() - weight.double()).norm() / weight.double().norm()
        assert figures["relative_rms"] == pytest.approx(error.item(), rel=1e-5)
    with safe_open(restored, "pt") as opened:
        assert opened.metadata() == {"format": "pt", "note": "kept"}


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f2", ">f2", ml_dtypes.bfloat16])
@pytest.mark.parametrize("order", ["C", "F"])
def test_numpy_files(fp8: Run, tmp_path: Path, dtype: Any, order: Any) -> None:
    values = np.random.default_rng(2).normal(size=(3, 50, 70)).astype(dtype, order=order)
    np.save(tmp_path / "x.npy", values)
    fp8("quantize", tmp_path / "x.npy", tmp_path / "q.npy", "--format", "e5m2", "--scaling", "row")
    codes, scales = quantize(torch.from_numpy(values.astype("<f4", order="C")), "e5m2", "row")
    assert np.array_equal(np.load(tmp_path / "q.npy"), codes.view(torch.uint8).numpy())
    assert np.array_equal(np.load(tmp_path / "q_scale_inv.npy"), scales.numpy())
    fp8("dequantize", tmp_path / "q.npy", tmp_path / "y.npy", "--dtype", "f32")
    assert np.array_equal(np.load(tmp_path / "y.npy"), (codes.float() * scales).numpy())


@pytest.mark.parametrize("name", FORMATS)
def test_fp8_from_ml_dtypes(fp8: Run, tmp_path: Path, name: str) -> None:
    codes = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, "float8_" + name))
    np.save(tmp_path / "q.npy", codes)
    np.save(tmp_path / "q_scale_inv.npy", np.float32(2))
    word = [] if name == "e5m2" else ["--input-format", name]
    fp8("dequantize", tmp_path / "q.npy", tmp_path / "y.npy", *word)
    assert np.array_equal(np.load(tmp_path / "y.npy"), codes.astype("f4") * 2, equal_nan=True)
