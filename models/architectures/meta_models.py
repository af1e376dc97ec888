"""Builds each model class of transformers on the meta device, where it takes no memory."""

import contextlib
import json
import re
from collections import defaultdict
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

# These have no default parts. The converter replaces a part by the one that a config names.
EXAMPLE_PARTS = {
    "encoder-decoder": {"encoder": "bert", "decoder": "bert"},
    "speech-encoder-decoder": {"encoder": "wav2vec2", "decoder": "bert"},
    "vision-encoder-decoder": {"encoder": "vit", "decoder": "bert"},
    "vision-text-dual-encoder": {"vision_config": "vit", "text_config": "bert"},
    "musicgen": {"text_encoder": "t5", "audio_encoder": "encodec", "decoder": "musicgen_decoder"},
}

# Values for what a default config leaves unset, and its model needs or builds more layers for.
UNSET = {
    "context_length": 8,
    "deepstack_layer_map": [[0, 0]],
    "downsample_rate": "1/2",
    "head_dim": 64,
    "indexer_budget": 8,
    "indexer_compress_ratio": 2,
    "indexer_head_dim": 64,
    "indexer_kv_heads": 1,
    "indexer_n_heads": 2,
    "moe_intermediate_size": 128,
    "n_routed_experts": 2,
    "n_shared_experts": 1,
    "num_experts": 2,
    "num_experts_per_tok": 2,
    "num_key_value_heads": 1,
    "prediction_length": 8,
    "top_k_experts": 2,
    "vocab_size": 128,
    "vocabulary_map": {"<image>": 0},
}

ROPE = {"rope_type": "default", "rope_theta": 1e4}

# What else a default config needs before it builds, or builds its experts.
SETTINGS: dict[str, dict[str, Any]] = {
    "aya_vision": {"vision_config": {"model_type": "siglip_vision_model"}},
    "cohere_compass_text": {"rope_parameters": {"full_attention": ROPE}},
    "dbrx": {"attn_config": {"rope_theta": 1e4}},
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense", "sparse"], "num_hidden_layers": 2},
    "gemma4": {"text_config": {"enable_moe_block": True}, "vision_config": {}, "audio_config": {}},
    "gemma4_text": {"enable_moe_block": True},
    "lfm2_moe": {"layer_types": ["conv", "conv", "full_attention"], "num_hidden_layers": 3},
    "moonshine_streaming": {"num_key_value_heads": 8},
    "qwen3_omni_moe_talker_text": {"shared_expert_intermediate_size": 128},
}
SETTINGS["cohere_compass"] = {"text_config": SETTINGS["cohere_compass_text"]}
SETTINGS["deepseek_ocr2"] = {"text_config": SETTINGS["deepseek_ocr2_text"]}
SETTINGS["qwen3_omni_moe"] = {
    "talker_config": {
        "text_config": SETTINGS["qwen3_omni_moe_talker_text"],
        "spatial_merge_size": 2,
    }
}


def classes_by_type() -> dict[str, list[Any]]:
    """The model classes of each model_type, the base model first."""
    found = defaultdict(list)
    for name in sorted(dir(transformers)):
        module = transformers._class_to_module.get(name, "")
        if ".modeling_" not in module or "PreTrained" in name or ".auto." in module:
            continue
        try:
            cls = getattr(transformers, name)
            if issubclass(cls, transformers.PreTrainedModel) and cls.config_class.model_type:
                found[cls.config_class.model_type].append(cls)
        except Exception:  # no model class, or one whose package is not installed
            continue
    # Some types borrow the classes of another, as EXAONE does those of Llama.
    for table, names in vars(modeling_auto).items():
        for model_type, name in names.items() if re.fullmatch(r"MODEL\w*_NAMES", table) else ():
            with contextlib.suppress(Exception):
                if (cls := getattr(transformers, name)) not in found[model_type]:
                    found[model_type].append(cls)
    for classes in found.values():
        classes.sort(key=lambda cls: (not cls.__name__.endswith("Model"), len(cls.__name__)))
    return found


def fill_in(config: Any) -> None:
    for key, value in list(vars(config).items()):
        if isinstance(value, transformers.PreTrainedConfig):
            fill_in(value)
        elif value is None and key in UNSET:
            setattr(config, key, UNSET[key])


def build(model_type: str, cls: Any, fills_in: bool) -> Any:
    is_own = cls.config_class is not None and cls.config_class.model_type == model_type
    config_class = cls.config_class if is_own else transformers.CONFIG_MAPPING[model_type]
    parts = EXAMPLE_PARTS.get(model_type, {})
    config = config_class(
        **{key: transformers.AutoConfig.for_model(name).to_dict() for key, name in parts.items()},
        **json.loads(json.dumps(SETTINGS.get(model_type, {}))),
    )
    if fills_in:
        fill_in(config)
    with torch.device("meta"), transformers.initialization.no_init_weights():
        return cls(config)


def build_all(model_type: str, classes: list[Any]) -> list[Any]:
    """A model of each class that can be built."""
    models = []
    for cls in classes:
        for fills_in in (False, True):
            with contextlib.suppress(Exception):
                models.append(build(model_type, cls, fills_in))
                break
    return models
