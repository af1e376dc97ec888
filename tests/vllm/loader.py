"""Loads a model directory with vLLM's config parser, model classes and weight loader."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
import stand_ins
import torch
from vllm import distributed
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.model_loader import get_model_loader
from vllm.model_executor.model_loader.utils import process_weights_after_loading
from vllm.utils.torch_utils import set_default_torch_dtype

# A NaN in every format that is used here, e8m0 too. vLLM does not check that a quantized
# checkpoint fills all parameters, so they are filled with this first.
UNLOADED = 0xFF


@contextmanager
def vllm_on_cpu() -> Iterator[None]:
    """The state that `load` needs: the stand-ins, and a process group of one."""
    with (
        tempfile.TemporaryDirectory() as folder,
        pytest.MonkeyPatch.context() as patch,
        stand_ins.installed(),
    ):
        patch.setenv("VLLM_CACHE_ROOT", folder)
        patch.setenv("VLLM_HOST_IP", "127.0.0.1")
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        with set_current_vllm_config(VllmConfig()):
            distributed.init_distributed_environment(1, 0, f"file://{folder}/group", 0, "gloo")
            distributed.initialize_model_parallel(1, 1)
        try:
            yield
        finally:
            distributed.destroy_model_parallel()
            distributed.destroy_distributed_environment()


@dataclass(frozen=True)
class Loaded:
    config: VllmConfig
    model: torch.nn.Module
    parameters: dict[str, torch.Tensor]  # by vLLM's names, as `load_weights` left them

    def unloaded(self) -> list[str]:
        """The parameters of which any element was not loaded."""
        return [
            name
            for name, parameter in self.parameters.items()
            if (units(name, parameter) == UNLOADED).all(dim=1).any()
        ]

    def logits(self, tokens: torch.Tensor) -> torch.Tensor:
        """Runs a dense model. Call it once, and last: the kernels rearrange the parameters."""
        with set_current_vllm_config(self.config), torch.no_grad():
            process_weights_after_loading(self.model, self.config.model_config, tokens.device)
            with set_forward_context(None, self.config):
                hidden = self.model(tokens, torch.arange(len(tokens)))
            return self.model.compute_logits(hidden).float()


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """A view with one row of bytes for each element."""
    return tensor.view(-1, 1).view(torch.uint8)


def units(name: str, parameter: torch.Tensor) -> torch.Tensor:
    """One row for each part that is loaded whole. In FP4 any byte is a pair of numbers."""
    return parameter.view(-1, 16) if name.endswith("_packed") else as_bytes(parameter)


def checkpoint_parameters(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """All parameters but the KV cache's scales, which a checkpoint need not have."""
    attention = {name for name, module in model.named_modules() if isinstance(module, Attention)}
    return {
        name: parameter.data
        for name, parameter in model.named_parameters()
        if name.rpartition(".")[0] not in attention
    }


def load(folder: Path, dtype: str = "bfloat16") -> Loaded:
    """Follows vLLM's `load_model` up to the step that hands the weights to the kernels."""
    config = EngineArgs(
        model=str(folder),
        dtype=dtype,
        max_model_len=128,
        enforce_eager=True,
        skip_tokenizer_init=True,
        language_model_only=True,  # a vision tower would need the model's image processor
        linear_backend="torch",
        compilation_config={"custom_ops": ["none"]},
    ).create_engine_config()
    loader = get_model_loader(config.load_config)
    with (
        set_current_vllm_config(config),
        set_default_torch_dtype(config.model_config.dtype),
        torch.no_grad(),
    ):
        model = loader.create_model(config, config.model_config)
        for parameter in checkpoint_parameters(model).values():
            as_bytes(parameter).fill_(UNLOADED)
        loader.load_weights(model, config.model_config)
    return Loaded(config, model.eval(), checkpoint_parameters(model))
