"""The values that a loaded model's parameters stand for: codes times scales."""

import torch
from loader import Loaded

FP8 = torch.float8_e4m3fn


def spread_scales(layer: torch.nn.Module, codes: torch.Tensor, scales: torch.Tensor):
    """One f32 scale for each code, of a Linear layer's [N, K] or the experts' [E, N, K]."""
    if scales.dtype == torch.uint8:
        scales = scales.view(torch.float8_e8m0fnu)
    scales = scales.float()
    rows, columns = codes.shape[-2:]
    if scales.ndim < codes.ndim:
        # By tensor: one scale for each matrix that vLLM fused, such as q, k and v.
        if codes.ndim == 2:
            return scales.repeat_interleave(torch.tensor(layer.logical_widths))[:, None]
        scales = scales.reshape(len(codes), -1, 1)
    scales = scales.repeat_interleave(rows // scales.shape[-2], dim=-2)
    return scales.repeat_interleave(columns // scales.shape[-1], dim=-1)


def values(loaded: Loaded) -> dict[str, torch.Tensor]:
    """Each parameter in f32. The scales are applied, and left out."""
    result = dict(loaded.parameters)
    for name, codes in loaded.parameters.items():
        if codes.dtype == FP8:
            (scale_name,) = {f"{name}_scale", f"{name}_scale_inv"} & result.keys()
            layer = loaded.model.get_submodule(name.rpartition(".")[0])
            result[name] = codes.float() * spread_scales(layer, codes, result.pop(scale_name))
    return {name: tensor.float() for name, tensor in result.items()}


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual - expected).norm() / expected.norm())
