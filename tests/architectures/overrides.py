"""What the rules in shrink.py get wrong: config fields by model type, set after the rules."""

OVERRIDES = {
    "mamba2": {"num_heads": 8, "head_dim": 64},
    "whisper": {"max_source_positions": 32},
    # Two hybrid layers, so that there is a block for them to share.
    "zamba": {
        "num_hidden_layers": 3,
        "layers_block_type": ["linear_attention", "hybrid", "hybrid"],
        "attention_hidden_size": 512,
        "attention_head_dim": 256,
    },
    "zamba2": {
        "num_hidden_layers": 3,
        "layers_block_type": ["linear_attention", "hybrid", "hybrid"],
        "hybrid_layer_ids": [1, 2],
        "attention_hidden_size": 512,
        "attention_head_dim": 256,
    },
}
