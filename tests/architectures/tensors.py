"""Reads the names, types and shapes of a checkpoint's tensors, and finds the experts among them."""

import json
import math
import re


def header(directory):
    tensors = {}
    for path in sorted(directory.glob("*.safetensors")):
        with path.open("rb") as file:
            tensors |= json.loads(file.read(int.from_bytes(file.read(8), "little")))
    tensors.pop("__metadata__", None)
    return tensors


def size(directory):
    return sum(path.stat().st_size for path in directory.glob("*.safetensors"))


def is_quantized(name, tensor):
    """Whether it holds codes, or the scales of NVFP4."""
    return tensor["dtype"].startswith("F8_E4M3") or name.endswith(".weight_packed")


def is_expert(name, tensor):
    """Whether this is the matrix of a routed expert, or a stack of them. Routers are narrower."""
    shape = tensor["shape"]
    if len(shape) < 2 or min(shape[-2:]) < 64:
        return False
    if re.search(r"(^|\.)experts\.", name):
        return True
    return (
        len(shape) == 3
        and shape[0] > 1
        and bool(re.search(r"moe|expert|mlp|ffn|feed_forward", name))
    )


def has_single_experts(tensors):
    return any(re.search(r"experts?[._]\d+\.", name) for name in tensors)


def expert_share(source, converted):
    """The share of the source's expert elements that were quantized, or None without experts."""

    def wide_elements(tensors):
        return sum(
            math.prod(tensor["shape"])
            for name, tensor in tensors.items()
            if is_expert(name, tensor)
            and tensor["dtype"] != "U8"
            and not is_quantized(name, tensor)
        )

    total = wide_elements(source)
    return 1 - wide_elements(converted) / total if total else None
