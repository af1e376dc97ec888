"""Everything that is replaced so that vLLM's CUDA wheel builds and loads a model on a CPU.

These are kernels and the choice of kernels. Nothing here reads a config, makes a parameter or
loads a weight.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import pytest
import torch
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.layers.fused_moe.experts.triton_moe import TritonExperts
from vllm.model_executor.layers.fused_moe.oracle.fp8 import Fp8MoeBackend
from vllm.model_executor.layers.fused_moe.oracle.mxfp4 import Mxfp4MoeBackend
from vllm.model_executor.layers.fused_moe.oracle.nvfp4 import NvFp4MoeBackend
from vllm.model_executor.layers.fused_moe.oracle.unquantized import UnquantizedMoeBackend
from vllm.platforms.cpu import CpuPlatform

LAYERS = "vllm.model_executor.layers"
COMPRESSED = f"{LAYERS}.quantization.compressed_tensors"
COMPRESSED_MOE = f"{COMPRESSED}.compressed_tensors_moe.compressed_tensors_moe"


class AbsentKernel:
    """A kernel that a layer can be built with, but not run with."""

    def input_quant_key(self) -> None:
        return None


# Where vLLM chooses a kernel that a CPU lacks, and what it gets instead.
KERNEL_CHOICES = {
    f"{LAYERS}.quantization.fp8.init_fp8_linear_kernel": AbsentKernel(),
    f"{COMPRESSED}.schemes.compressed_tensors_w8a8_mxfp8.init_mxfp8_linear_kernel": AbsentKernel(),
    f"{COMPRESSED}.schemes.compressed_tensors_w4a4_nvfp4.init_nvfp4_linear_kernel": AbsentKernel(),
    f"{COMPRESSED}.schemes.compressed_tensors_w4a4_mxfp4.init_mxfp4_linear_kernel": AbsentKernel(),
    f"{LAYERS}.quantization.mxfp4.select_mxfp4_moe_backend": (Mxfp4MoeBackend.MARLIN, None),
    f"{COMPRESSED_MOE}_w4a4_nvfp4.select_nvfp4_moe_backend": (NvFp4MoeBackend.MARLIN, None),
    f"{COMPRESSED_MOE}_w8a8_mxfp8.select_mxfp8_moe_backend": (Fp8MoeBackend.TRITON, None),
    f"{LAYERS}.fused_moe.unquantized_fused_moe_method.select_unquantized_moe_backend": (
        UnquantizedMoeBackend.TRITON,
        None,
    ),
}


def choose_fp8_experts(weight_key: object, activation_key: object, **_: object) -> tuple:
    """Refuses the scales that vLLM's Triton kernel would refuse on a GPU with FP8."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CpuPlatform, "supports_fp8", lambda _: True)
        supported = TritonExperts._supports_quant_scheme(weight_key, activation_key)
    assert supported, f"no kernel for weights {weight_key} with activations {activation_key}"
    return Fp8MoeBackend.TRITON, None


def attend(layer: Attention, *qkv: torch.Tensor) -> torch.Tensor:
    """Causal attention over one sequence, without a KV cache."""
    q, k, v = (x.unflatten(1, (-1, layer.head_size)).transpose(0, 1) for x in qkv)
    heads = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, is_causal=True, scale=layer.impl.scale, enable_gqa=True
    )
    return heads.transpose(0, 1).flatten(1)


def choose_plain_product(layer: torch.nn.Module, *_: object, **__: object) -> None:
    layer.cpu_linear = torch.nn.functional.linear


@contextmanager
def installed() -> Iterator[None]:
    check_config = CpuPlatform.check_and_update_config

    def check_config_without_triton(config: object) -> None:
        # The check asks for triton-cpu, which only the model runner needs.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("vllm.triton_utils.HAS_TRITON", True)
            check_config(config)

    with pytest.MonkeyPatch.context() as patch:
        for name, choice in KERNEL_CHOICES.items():
            patch.setattr(name, lambda *_, choice=choice, **__: choice)
        for module in [f"{LAYERS}.quantization.fp8", f"{COMPRESSED_MOE}_w8a8_fp8"]:
            patch.setattr(f"{module}.select_fp8_moe_backend", choose_fp8_experts)
        patch.setattr(Attention, "forward", attend)
        patch.setattr(f"{LAYERS}.utils.dispatch_cpu_unquantized_gemm", choose_plain_product)
        patch.setattr(
            CpuPlatform, "check_and_update_config", staticmethod(check_config_without_triton)
        )
        # vLLM inspects each model class in a new process, which would import PyTorch again.
        patch.setattr("vllm.model_executor.models.registry._run_in_subprocess", lambda f: f())
        yield
