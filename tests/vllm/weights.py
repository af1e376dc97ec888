"""The values that a loaded model's parameters stand for: codes times scales."""

import torch
from loader import Loaded

FP8 = torch.float8_e4m3fn
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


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


def unpacked(pairs: torch.Tensor, scales: torch.Tensor, divisors: torch.Tensor | None):
    """FP4, for which vLLM keeps one tensor scale of each matrix that it has fused."""
    codes = E2M1[torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2).long()]
    scales = spread_scales(None, codes, scales)
    if divisors is None:
        return codes * scales
    first = divisors.reshape(*codes.shape[:-2], -1)[..., 0]
    return codes * (scales * (1 / first)[..., None, None])


def is_unused(name: str) -> bool:
    """vLLM gives NVFP4 experts scales for their inputs, also where it does not quantize those."""
    return name.endswith(("w13_input_global_scale", "w2_input_global_scale"))


def values(loaded: Loaded) -> dict[str, torch.Tensor]:
    """Each parameter in f32. The scales are applied, and left out."""
    result = dict(loaded.parameters)
    for name, codes in loaded.parameters.items():
        if name.endswith("_packed"):
            plain = name.removesuffix("_packed")
            scales = result.pop(f"{plain}_scale"), result.pop(f"{plain}_global_scale", None)
            result[plain] = unpacked(result.pop(name), *scales)
        elif codes.dtype == FP8 and not name.endswith("_scale"):
            (scale_name,) = {f"{name}_scale", f"{name}_scale_inv"} & result.keys()
            layer = loaded.model.get_submodule(name.rpartition(".")[0])
            result[name] = codes.float() * spread_scales(layer, codes, result.pop(scale_name))
    return {name: tensor.float() for name, tensor in result.items() if not is_unused(name)}


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual - expected).norm() / expected.norm())
