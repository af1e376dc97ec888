"""Kernels in NumPy, from docs/numerics.md, that take a set of faults to plant."""

import ml_dtypes
import numpy as np

E4M3, BF16 = ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16
F32_MAX = np.finfo("f4").max
M = np.float32(448)


def to_codes(scaled, faults, keeps_inf):
    if "twice-bf16" in faults:
        scaled = scaled.astype(BF16).astype("f4")
    if "twice-f16" in faults:
        scaled = scaled.astype("f2").astype("f4")
    if "flushes-subnormals" in faults:
        scaled = np.where(np.abs(scaled) < 2**-6, scaled * np.float32(0), scaled)
    if "nan-to-zero" in faults:
        scaled = np.where(np.isnan(scaled), np.float32(0), scaled)
    step = np.exp2(np.maximum(np.frexp(scaled)[1] - 4, -9).astype("f8"))
    if "truncates" in faults:
        scaled = np.trunc(scaled / step) * step
    if "ties-away" in faults:
        scaled = np.copysign(np.floor(np.abs(scaled) / step + 0.5), scaled) * step
    if "no-saturation" not in faults:
        scaled = np.where(keeps_inf, scaled, np.clip(scaled, -M, M))
    codes = scaled.astype("f4").astype(E4M3).view("u1")
    return np.where(codes == 0x80, 0, codes).astype("u1") if "positive-zero" in faults else codes


def in_tiles(x, width):
    padded = np.pad(x.astype("f4"), ((0, 0), (0, -x.shape[1] % width)))
    return padded.reshape(len(x), -1, width)


def untiled(codes, shape, faults):
    if "ragged-edge" in faults and codes.shape[1] * codes.shape[2] > shape[1]:
        codes[:, -1] = 0
    return codes.reshape(shape[0], -1)[:, : shape[1]]


def by_group(x, faults=()):
    tiles = in_tiles(x, 128)
    amax = np.where(np.isfinite(tiles), np.abs(tiles), 0).max(-1, keepdims=True)
    if "amax-floor=1e-12" in faults:
        amax = np.maximum(amax, np.float32(1e-12))
    if "amax-over-m" in faults:
        inverse = amax / M
        if "scale-bf16" in faults:
            inverse = inverse.astype(BF16).astype("f4")
        scale = np.minimum(1 / inverse, F32_MAX)
    else:
        scale = np.minimum(M * (1 / amax) if "reciprocal" in faults else M / amax, F32_MAX)
        if "scale-bf16" in faults:
            scale = scale.astype(BF16).astype("f4")
        inverse = 1 / scale
    if "zero-tile-unguarded" not in faults:
        scale, inverse = (np.where(amax == 0, np.float32(1), each) for each in (scale, inverse))
    codes = to_codes(tiles * scale, faults, np.isinf(tiles))
    return untiled(codes, x.shape, faults), inverse[..., 0]


def with_scale(x, scale, faults=()):
    if "scale-bf16" in faults:
        scale = scale.astype(BF16).astype("f4")
    return to_codes(x.astype("f4") * scale, faults, False)


def to_mxfp4(x, faults=()):
    tiles = in_tiles(x, 32)
    amax = np.abs(tiles).max(-1, keepdims=True)
    mantissa, exponent = np.frexp(amax)
    rounds_up = {"mx-floor": False, "mx-ceil": mantissa > 0.5, "mx-even": mantissa >= 0.875}
    up = next((rounds_up[fault] for fault in faults if fault in rounds_up), mantissa > 0.75)
    byte = np.where(amax > 0, np.maximum(exponent - 3 + up + 127, 0), 0)
    scaled = np.nan_to_num(np.ldexp(tiles, 127 - byte))
    if "truncates" in faults:
        step = np.exp2(np.maximum(np.frexp(scaled)[1] - 2, -1).astype("f8"))
        scaled = np.trunc(scaled / step) * step
    codes = np.clip(scaled, -6, 6).astype(ml_dtypes.float4_e2m1fn).view("u1")
    codes = untiled(codes, x.shape, faults)
    low, high = codes[:, 0::2], codes[:, 1::2]
    packed = high | low << 4 if "swapped-halves" in faults else low | high << 4
    return packed, np.where(np.isfinite(amax), byte, 255).astype("u1")[..., 0]


def restore(codes, scale_inv, dtype, faults=()):
    values = codes.astype("f4")
    if "flushes-subnormals" in faults:
        values = np.where(np.abs(values) < 2**-6, values * np.float32(0), values)
    if "nan-as-number" in faults:
        values = np.where(np.isnan(values), np.where(codes.view("i1") < 0, -480, 480), values)
    if "other-bias" in faults:
        values = values / 2
    if "scale-bf16" in faults:
        scale_inv = scale_inv.astype(BF16).astype("f4")
    return (values.astype("f4") * scale_inv).astype(dtype)


def update(history, scale, faults=()):
    newest = history[0]
    amax = newest if "most-recent" in faults else history.max(0)
    fitting = np.minimum(M * (1 / amax) if "reciprocal" in faults else M / amax, F32_MAX)
    is_active = (newest != 0) | ("ages-idle-slots" in faults)
    aged = np.roll(history, -1, 0)
    aged[0] = 0
    is_usable = is_active & (amax > 0) & (np.isfinite(amax) | ("inf-spreads" in faults))
    return np.where(is_active, aged, history), np.where(is_usable, fitting, scale)


def norm(tensors, faults=()):
    x = np.concatenate(tensors)
    squares = np.square(x.astype("f4" if "squares-f32" in faults else "f8")).astype("f8")
    total = np.cumsum(squares, dtype="f4")[-1] if "sums-f32" in faults else squares.sum()
    total = np.sqrt(np.float32(total) if "squares-f32" in faults else total)
    return total.astype("f4").astype(x.dtype) if "norm-input-dtype" in faults else total


def adam(p, grad, m, v, *, step, lr, betas, eps, weight_decay, faults=()):
    grad = grad.astype("f4")
    if "l2-decay" in faults:
        grad, weight_decay = grad + weight_decay * p, 0
    m = betas[0] * m + (1 - betas[0]) * grad
    v = betas[1] * v + (1 - betas[1]) * grad * grad
    step += "step-ahead" in faults
    c1, c2 = (1 if "no-bias-correction" in faults else 1 - beta**step for beta in betas)
    root = np.sqrt(v / c2 + eps) if "epsilon-in-root" in faults else np.sqrt(v / c2) + eps
    p = p - lr * (m / c1 / root + weight_decay * p)
    return (p, m.astype(BF16), v.astype(BF16)) if "moments-bf16" in faults else (p, m, v)
