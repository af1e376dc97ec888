"""Tiny seeded models, saved by transformers.

The widths are multiples of 128. No expert's matrix is square, so a transposed one cannot load.
"""

from pathlib import Path

import torch
import transformers
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

DENSE = {
    "vocab_size": 256,
    "hidden_size": 256,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
HEADS = DENSE | {"head_dim": 64}
LOCAL_EXPERTS = DENSE | {"num_local_experts": 4, "num_experts_per_tok": 2}
QWEN3_MOE = HEADS | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 384}

# Each config's arguments, by `model_type`.
CONFIGS = {
    "llama": DENSE,
    "qwen3": HEADS,
    "mixtral": LOCAL_EXPERTS,
    "qwen3_moe": QWEN3_MOE,
    "gpt_oss": LOCAL_EXPERTS | HEADS,
    "granitemoe": LOCAL_EXPERTS,
    "granitemoeshared": LOCAL_EXPERTS | {"shared_intermediate_size": 384},
    "granitemoe_swa": LOCAL_EXPERTS | {"shared_intermediate_size": 384},
    "granitemoehybrid": LOCAL_EXPERTS
    | {
        "shared_intermediate_size": 384,
        "layer_types": ["mamba", "attention"],
        "mamba_n_heads": 128,
        "mamba_d_state": 128,
    },
    "gemma4_text": HEADS
    | {
        "enable_moe_block": True,
        "num_experts": 4,
        "top_k_experts": 2,
        "moe_intermediate_size": 384,
        "global_head_dim": 64,
        "hidden_size_per_layer_input": 0,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "llama4_text": HEADS | {"num_local_experts": 4, "intermediate_size_mlp": 384},
    "qwen3_vl_moe": {
        "text_config": QWEN3_MOE
        | {
            "norm_topk_prob": True,
            "rope_parameters": {"rope_type": "default", "mrope_section": [16, 8, 8]},
        },
        "vision_config": {
            "depth": 1,
            "hidden_size": 128,
            "intermediate_size": 128,
            "num_heads": 2,
            "out_hidden_size": 256,
            "num_position_embeddings": 16,
            "deepstack_visual_indexes": [0],
        },
    },
}


def save(name: str, folder: Path) -> None:
    """Saves a model of `CONFIGS` in bf16, in several shards.

    After the name, "-stacked" keeps the experts as transformers holds them in memory.
    """
    model_type = name.removesuffix("-stacked")
    config = transformers.AutoConfig.for_model(model_type, **CONFIGS[model_type])
    has_vision = "vision_config" in CONFIGS[model_type]
    torch.manual_seed(0)
    model = (AutoModelForImageTextToText if has_vision else AutoModelForCausalLM).from_config(
        config
    )
    with torch.no_grad():
        for key, parameter in model.named_parameters():
            if parameter.ndim >= 2:
                # Rows of unlike sizes get unlike scales, so a scale in the wrong place shows.
                parameter.normal_(std=0.02)
                parameter.mul_(torch.empty_like(parameter[..., :1]).uniform_(-1.5, 1.5).exp2())
            if model_type == "qwen3_vl_moe" and ".experts." in key:
                # vLLM expects these stacks as [E, in, out]; transformers would save [E, out, in].
                parameter.data = parameter.mT.contiguous()
    model.to(torch.bfloat16).save_pretrained(
        folder, max_shard_size="2MB", save_original_format=name == model_type
    )
