"""What the judge says of other libraries, and each finding again with the library alone."""

import math
from pathlib import Path

import pytest

for peer in ("numkong", "torchao", "compressed_tensors"):
    pytest.importorskip(peer)

import ml_dtypes  # noqa: E402
import numpy as np  # noqa: E402
import peer_casts as peers  # noqa: E402
import torch  # noqa: E402

INF, NAN = math.inf, math.nan
M = torch.tensor(448.0)


def row(*values, dtype=torch.float32):
    """One row of 32, with zeros after the values."""
    return torch.tensor([[*values, *[0.0] * (32 - len(values))]], dtype=dtype)


def back(codes, scale_inv):
    return (codes.float() * scale_inv.float())[0]


def test_the_manual_has_the_table():
    assert peers.table() in (Path(__file__).parents[2] / "docs" / "judge.md").read_text()


def test_pytorch_does_not_saturate():
    assert torch.tensor(465.0).to(peers.E4M3).isnan()


def test_ml_dtypes_does_not_saturate():
    assert np.isnan(np.float32(465).astype(ml_dtypes.float8_e4m3fn))


def test_numkong_turns_nan_into_448():
    assert peers.numkong_cast(np.full((1, 64), NAN, "f4"))[0, 0] == 0x7E


@pytest.mark.parametrize(
    "cast", [peers.torchao_training, peers.torchao_inference, peers.compressed_tensors]
)
@pytest.mark.parametrize("special", [INF, NAN])
def test_inf_and_nan_spoil_a_row(cast, special):
    assert back(*cast(row(1, special)))[0].isnan()


def test_torchao_s_training_has_a_floor():
    assert peers.torchao_training(row(1e-20))[1].item() == pytest.approx(1e-12 / 448, 1e-6, 0)


@pytest.mark.parametrize("cast", [peers.torchao_inference, peers.compressed_tensors])
def test_the_inverse_comes_first_in_the_input_s_dtype_and_divides(cast):
    x = torch.rand(1024, 32, generator=torch.Generator().manual_seed(0))
    amax = x.amax(1, keepdim=True)
    assert torch.equal(cast(x)[1], amax / M) and not torch.equal(amax / M, 1 / (M / amax))
    assert torch.equal(cast(x.bfloat16())[1].float(), (amax.bfloat16() / 448).float())
    # In f16, this inverse scale rounds down to the least subnormal number, and the value clips.
    assert back(*cast(row(3.9e-5, dtype=torch.float16)))[0] == 448 * 2**-24 < 2.7e-5
    x[:, 1] = amax[:, 0] / M * 100  # at or beside the tie of 96 and 104
    x[:, 0] = amax[:, 0]
    codes, inverse = cast(x)
    by_division, by_product = (
        each.to(peers.E4M3).float() for each in (x / inverse, x * (1 / inverse))
    )
    assert torch.equal(codes.float(), by_division) and not torch.equal(by_division, by_product)


def test_torchao_s_inference_makes_nan_of_a_zero_row():
    assert back(*peers.torchao_inference(row())).isnan().all()


def test_compressed_tensors_rounds_twice_and_has_its_own_zeros():
    x = torch.randn(64, 32, generator=torch.Generator().manual_seed(0)).bfloat16()
    codes, inverse = peers.compressed_tensors(x)
    once, twice = (each.to(peers.E4M3).float() for each in (x.float() / inverse, x / inverse))
    assert torch.equal(codes.float(), twice) and not torch.equal(once, twice)
    assert peers.compressed_tensors(row())[1] == torch.finfo(torch.float32).eps
    for cast in (peers.compressed_tensors, peers.compressed_tensors_mx):
        assert cast(row(1, -0.0))[0].view(torch.uint8)[0, 1] == 0


def test_compressed_tensors_takes_the_next_mx_scale_at_448():
    assert [peers.compressed_tensors_mx(row(x))[1].item() for x in (447, 448)] == [1, 2]


def test_torchao_s_mx_rules():
    assert back(*peers.torchao_mx(row(500)))[0] == 448
    assert peers.torchao_mx(row(2.0**-126))[0].float()[0, 0] == 1  # as for 2^-126
    just_above = np.nextafter(np.float32(448 * 32), np.float32(INF)).item()
    assert peers.torchao_mx(row(just_above), mode=peers.RCEIL)[1].float() == 32
    assert peers.torchao_mx(row(2.0**-126), mode=peers.RCEIL)[0].float()[0, 0] == 0  # times 1
    for mode in (peers.ScaleCalculationMode.FLOOR, peers.RCEIL):
        codes, scale = peers.torchao_mx(row(1, INF), mode=mode)
        assert codes.float()[0, :2].tolist() == [0, 448] and scale.float() >= 2.0**120


def test_torchao_s_nvfp4():
    x = torch.randn(4096, 32, generator=torch.Generator().manual_seed(0))
    inverses = torch.stack([peers.torchao_nvfp4(each[None])[2] for each in x[:64]])
    amaxes = x[:64].abs().amax(1)
    assert torch.equal(inverses, amaxes / 2688)
    assert not torch.equal(inverses, 1 / (torch.tensor(2688.0) / amaxes))
    assert peers.torchao_nvfp4(row(1))[1].float().tolist() == [[448, 2**-6]]  # for a zero tile
    assert peers.torchao_nvfp4(row())[1].float().isnan().all()
    for special in (INF, NAN):
        assert not peers.torchao_nvfp4(row(1, special))[2].isfinite()
    assert peers.torchao_nvfp4(row(1e-38, 1e-42))[0][0, 0] == 0x77  # both are 6
