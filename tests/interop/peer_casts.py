"""Other libraries' casts as the judge calls them. Run it to print the table of docs/judge.md."""

from functools import partial

import ml_dtypes
import numkong
import numpy as np
import torch
from compressed_tensors.quantization import QuantizationArgs, quantize
from compressed_tensors.quantization.utils import calculate_qparams
from torchao.float8.config import ScalingGranularity
from torchao.float8.float8_scaling_utils import hp_tensor_to_float8_dynamic
from torchao.float8.float8_training_tensor import LinearMMConfig
from torchao.prototype.mx_formats.mx_tensor import ScaleCalculationMode, to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale
from torchao.quantization import Float8Tensor, PerRow

from fp8d.testing import judge

E4M3 = torch.float8_e4m3fn


def numkong_cast(x):
    codes = np.empty(x.shape, "u1")
    source = numkong.from_pointer(x.ctypes.data, x.shape, x.dtype.name)
    numkong.astype(source, "e4m3", out=numkong.from_pointer(codes.ctypes.data, x.shape, "e4m3"))
    return codes


def torchao_training(x):
    by_row = {"scaling_granularity": ScalingGranularity.AXISWISE, "axiswise_dim": -1}
    cast = hp_tensor_to_float8_dynamic(x, E4M3, LinearMMConfig(), **by_row)
    return cast._data, 1 / cast._scale


def torchao_inference(x):
    cast = Float8Tensor.from_hp(x, granularity=PerRow())
    return cast.qdata, cast.scale


def torchao_mx(x, dtype=E4M3, mode=ScaleCalculationMode.FLOOR):
    return to_mx(x, dtype, 32, mode)[::-1]


def torchao_nvfp4(x):
    inverse = per_tensor_amax_to_scale(x.abs().amax())
    scales, codes = nvfp4_quantize(x, 16, inverse)
    return codes, scales, inverse


def compressed_tensors(x):
    args = QuantizationArgs(num_bits=8, type="float", strategy="channel")
    scale, zero = calculate_qparams(x.amin(1, keepdim=True), x.amax(1, keepdim=True), args)
    return quantize(x, scale, zero, args, dtype=E4M3), scale


def compressed_tensors_mx(x):
    mx = {"group_size": 32, "scale_dtype": torch.uint8, "zp_dtype": torch.uint8}
    args = QuantizationArgs(num_bits=8, type="float", strategy="group", **mx)
    tiles = x.unflatten(1, (-1, 32))
    scale, zero = calculate_qparams(tiles.amin(2), tiles.amax(2), args)
    return quantize(x, scale, zero, args, dtype=E4M3), scale


plain = partial(judge, op="cast", scaling="none")
in_blocks = partial(judge, dtypes=("f32", "bf16"), multiple_of=32)
RCEIL = ScaleCalculationMode.RCEIL

ROWS = {
    "PyTorch, `x.to(float8_e4m3fn)`": partial(plain, lambda x: x.to(E4M3)),
    "ml_dtypes, `astype`": partial(
        plain, lambda x: x.astype(ml_dtypes.float8_e4m3fn), library="numpy"
    ),
    "NumKong, `astype`": partial(plain, numkong_cast, library="numpy"),
    "torchao, for training, by row": partial(judge, torchao_training, scaling="row"),
    "torchao, for inference, by row": partial(judge, torchao_inference, scaling="row"),
    "torchao, MXFP8": partial(in_blocks, torchao_mx, scaling="mx"),
    "torchao, MXFP8 with `RCEIL`": partial(
        in_blocks, partial(torchao_mx, mode=RCEIL), scaling="mx"
    ),
    "torchao, NVFP4": partial(in_blocks, torchao_nvfp4, "e2m1"),
    "compressed-tensors, by row": partial(judge, compressed_tensors, scaling="row"),
    "compressed-tensors, MXFP8 of usual values": partial(
        in_blocks, compressed_tensors_mx, scaling="mx", values="usual"
    ),
}


def cells_of(report):
    causes = report.causes
    verdict = f"the dialect `{report.dialect}`" if report.dialect else report.verdict
    dangers = {
        "clip": any(cause.clips for cause in causes),
        "give NaN or Inf": any(cause.gives_nonfinite for cause in causes),
        "hide NaN or Inf": any(cause.hides_nonfinite for cause in causes),
    }
    return [
        verdict + (", in part unexplained" if report.details["unexplained"] else ""),
        ", ".join(f"`{cause.name}`" for cause in causes),
        "; ".join(danger for danger, is_found in dangers.items() if is_found),
    ]


def table():
    lines = ["| cast | verdict | causes | it can |", "|---|---|---|---|"]
    lines += [f"| {' | '.join([name, *cells_of(run())])} |" for name, run in ROWS.items()]
    return "\n".join(lines)


if __name__ == "__main__":
    print(table())
