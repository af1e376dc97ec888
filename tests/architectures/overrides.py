"""What the rules in shrink.py get wrong: config fields by model type, set after the rules.

A dotted name reaches into a sub-config. A type's entry also applies where it is a sub-config.
"""

# Two hybrid layers, so that there is a block for them to share.
ZAMBA = {
    "num_hidden_layers": 3,
    "layers_block_type": ["linear_attention", "hybrid", "hybrid"],
    "attention_hidden_size": 512,
    "attention_head_dim": 256,
}
MOLMO = {"adapter_config.vision_feature_layer": [1, 0]}
IMAGE_TOKENS = {
    "vocabulary_map": {"<image>": 300, "<|extra_200|>": 301},
    "vq_config.base_channels": 32,
    "vq_config.num_res_blocks": 1,
}

OVERRIDES = {
    "bamba": {"attn_layer_indices": [1]},
    "blip-2": {"image_token_index": 300},
    "chameleon": IMAGE_TOKENS,
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 1e4}}
    },
    "dbrx": {"attn_config.rope_theta": 1e4, "attn_config.clip_qkv": 8.0},
    "deepseek_ocr2": {"text_config.mlp_layer_types": ["dense", "sparse"]},
    "diffusion_gemma": {"text_config.moe_intermediate_size": 128},
    "dory": {
        "num_hidden_layers": 3,
        "layer_types": None,
        "n_input_layers": 1,
        "n_recurrent_layers": 1,
        "n_output_layers": 1,
    },
    "dots1": {"n_shared_experts": 1},
    "dots3_note": {
        "vision_config.adapter_in_dim": 256,
        "vision_config.adapter_out_dim": 256,
        "audio_config.adapter_input_size": 256,
        "audio_config.adapter_output_size": 256,
    },
    "emu3": IMAGE_TOKENS,
    "esm": {"vocab_size": 320, "pad_token_id": 1, "mask_token_id": 4},
    "flint": {"mlp_only_layers": [0]},
    "gemma3n_text": {"intermediate_size": 384},
    "gemma4_text": {"enable_moe_block": True, "moe_intermediate_size": 128},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"]},
    "hrm_text": {"num_layers_per_stack": None},
    "hunyuan_vl_text": {"rope_parameters.mrope_section": [16, 16, 16, 16]},
    "instructblip": {"image_token_index": 300},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kolibri1_1": {"index_layers": None, "kv_source_layers": None, "mlp_only_layers": [0]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "mamba2": {"num_heads": 8, "head_dim": 64},
    "molmo2": MOLMO,
    "molmo3": MOLMO,
    "muse_spark_audio": {
        "num_hidden_layers": 4,
        "hidden_sizes": [128, 128, 256, 256],
        "out_hidden_size": 256,
    },
    "nllb-moe": {"encoder_sparse_step": 2, "decoder_sparse_step": 2},
    "qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 128,
        "indexer_budget": 64,
        "indexer_compress_ratio": 4,
    },
    "step3p7": {"text_config.sliding_window": 64},
    "wav2vec2-bert": {"vocab_size": 32},
    "wav2vec2-conformer": {"vocab_size": 32},
    "whisper": {"max_source_positions": 32},
    "xmod": {"default_language": "en_XX"},
    "zamba": ZAMBA,
    "zamba2": ZAMBA | {"hybrid_layer_ids": [1, 2]},
    "zaya": {"num_experts_per_tok": 1},
}
