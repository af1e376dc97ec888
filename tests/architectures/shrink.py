"""Shrinks an architecture's default config, by rules on the names of its fields.

Widths become multiples of 128, so that every scheme has whole blocks to quantize, and more than
one. Every expert takes every token, so that rounding cannot change the routing.
"""

import copy
import re

import transformers
from overrides import OVERRIDES

HIDDEN, FEED_FORWARD, EXPERT_WIDTH, EXPERTS, VOCABULARY = 256, 384, 128, 4, 320

LAYERS = re.compile(
    r"(\w+_)?(num_hidden_layers|num_layers)|n_layers?|layers|depth|num_blocks"
    r"|(\w+_)?(en|de)coder_layers|num_((en|de)coder|spatial|temporal|global)_layers|[lxr]_layers"
)
LAYER_INDICES = re.compile(r"\w*(_indexes|_indices|feature_layer)|(cross_attention|extract)_layers")
HEADS = re.compile(r"(\w+_)?(attention_heads|num_heads|n_heads?)")
KEY_VALUE_HEADS = re.compile(r"\w*(key_value(_attention)?_heads|kv_heads|kv_n_heads)")
EXPERT_COUNT = re.compile(r"(moe_)?num_(local_)?experts|n_routed_experts")
EXPERTS_PER_TOKEN = re.compile(r"num_experts_per_tok(en)?|moe_(top_?)?k|top_k_experts")
TOKEN = re.compile(r"\w*(token_ids?|token_index|_index|_id)")
# Fields that are cut down to a limit. The first pattern that matches decides.
LIMITS = {
    r"(\w+_)?vocab_size(_per_layer_input)?|encoder_hash_byte_group_vocab": VOCABULARY,
    r"ngram_vocab_size_base|num_hash_buckets|codebook_size|num_embeddings|upsample_groups": 256,
    r"max_position_embeddings|original_max_position_embeddings|n_positions|n_ctx": 1024,
    r"(mamba_)?chunk_size|mamba_d_state|(ssm_)?state_size": 16,
    r"n_group|topk_group|num_expert_group|n_groups|mamba_n_groups|first_k_dense_replace": 1,
    r"num_dense_layers|moe_layer_start_index|num_sparse_(en|de)coder_layers": 1,
    r"num_kv_shared_layers|num_nextn_predict_layers": 0,
    r"linear_num_(key_|value_)?heads|index(er)?_n(um)?_heads|o_groups|zero_expert_num": 2,
}
# Widths, which are set whatever they were.
WIDTHS = {
    r"\w*(moe|expert|shared)\w*_(intermediate|hidden)_size|shared_intermediate_size": EXPERT_WIDTH,
    r"share_expert_dim|\w+_lora_rank|hidden_size_per_layer_input|embedding_size": 128,
    r"\w*(intermediate_(size|dim)\w*|ffn_dim|ffn_hidden_size|mlp_dim|feedforward(_dim)?)"
    r"|d_ff|dff|dim_ff|d_inner|n_inner|\w*linear_units|feed_forward_size": FEED_FORWARD,
    r"(?!head_|fusion_|fpn_)(\w+_)?hidden_size|d_model|n_embd|(\w+_)?embed_dim|emb_dim|dim"
    r"|(\w+coder_)?hidden_dim|embedding_dim|projection_dim|output_dim|word_embed_proj_dim"
    r"|lru_width|hidden_size_global|projector_(in|out)put_dim|output_proj_dims": HIDDEN,
}
HEAD_WIDTH = re.compile(
    r"((swa|global|attention|cross)_)?head_dim|d_kv|d_head|dim_head|kv_channels"
)
MAMBA_HEADS = re.compile(r"mamba_n(um)?_heads|n_mamba_heads")

# Ways to shrink, in the order in which they are tried: the number of attention heads, or None to
# leave the widths alone, and the least number of layers.
RECIPES = [(2, 2), (4, 4), (None, 2)]


def lookup(table, name):
    return next((value for key, value in table.items() if re.fullmatch(key, name)), None)


def cut_layers(fields, least):
    """Keeps the first layer of each type, and cuts the lists that have an entry for each layer."""
    counts = {k: v for k, v in fields.items() if LAYERS.fullmatch(k) and type(v) is int}
    for name, count in counts.items():
        if count <= least:
            continue
        lists = {
            key: value
            for key, value in fields.items()
            if isinstance(value, list | tuple)
            and len(value) == count
            and (count > 8 or re.search("layer|types|ratios|pattern", key))
        }
        kept = set()
        for values in lists.values():
            firsts = {values.index(value) for value in values}
            if len(firsts) <= 4:
                kept |= firsts
        for index in range(least):
            if len(kept) < least:
                kept.add(index)
        fields[name] = len(kept)
        for key, values in lists.items():
            if list(values) == list(range(count)):  # a list of all layers
                fields[key] = list(range(len(kept)))
            else:
                fields[key] = [values[index] for index in sorted(kept)]
        if by_layer := {int(k): v for k, v in (fields.get("per_layer_config") or {}).items()}:
            fields["per_layer_config"] = {
                str(new): by_layer[old] for new, old in enumerate(sorted(kept)) if old in by_layer
            }
    if not counts:
        return
    last = max(fields[name] for name in counts) - 1
    for key, value in fields.items():  # fields that name layers
        if key in ("out_features", "stage_names") and "depths" not in fields:
            fields[key] = None
        elif LAYER_INDICES.fullmatch(key):
            if type(value) is int:
                fields[key] = min(value, last)
            elif value and "depths" not in fields:
                fields[key] = sorted({min(index, last) for index in value})


def set_widths(fields, heads):
    before = dict(fields)
    most_heads = max(
        (v for k, v in before.items() if HEADS.fullmatch(k) and type(v) is int), default=0
    )
    for name, value in before.items():
        if value is None and name in ("head_dim", "num_key_value_heads"):  # some never derive them
            fields[name] = HIDDEN // heads if name == "head_dim" else heads
        if type(value) is not int or value <= 0 or lookup(LIMITS, name) is not None:
            continue
        if KEY_VALUE_HEADS.fullmatch(name):
            fields[name] = heads if value >= most_heads else heads // 2
        elif MAMBA_HEADS.fullmatch(name):
            fields[name] = 8
        elif HEADS.fullmatch(name):
            fields[name] = heads
        elif HEAD_WIDTH.fullmatch(name):
            fields[name] = HIDDEN // heads
        elif width := lookup(WIDTHS, name):
            fields[name] = width
    for name in ("mamba_d_head", "mamba_head_dim", "mamba_headdim"):
        if name in fields:
            fields[name] = 2 * HIDDEN // 8
    if fields.get("mamba_d_ssm"):
        fields["mamba_d_ssm"] = 2 * HIDDEN
    if fields.get("qk_rope_head_dim") and "head_dim" in before:  # latent attention derives it
        fields["head_dim"] = before["head_dim"]
    if fields.get("kv_lora_rank") and "num_key_value_heads" in fields:
        fields["num_key_value_heads"] = heads


def shrink(fields, recipe, tokens):
    """Shrinks a config's dictionary in place. `tokens` maps special tokens to their new ids."""
    heads, layers = recipe
    staged = any(isinstance(fields.get(k), list | tuple) for k in ("depths", "hidden_sizes"))
    cut_layers(fields, layers)
    if heads and not staged:  # the widths of stages follow from one another
        set_widths(fields, heads)
    patch = fields.get("patch_size")
    if type(patch) is int and type(fields.get("image_size")) is int and not staged and heads == 2:
        fields["image_size"] = min(fields["image_size"], 4 * patch)

    def token(value):
        if type(value) is not int or value < 256:
            return value
        return tokens.setdefault(value, 256 + len(tokens) % (VOCABULARY - 256))

    for name, value in fields.items():
        limit = lookup(LIMITS, name)
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            shrink(value, recipe, tokens)
        elif TOKEN.fullmatch(name) and name != "ignore_index":
            fields[name] = [*map(token, value)] if isinstance(value, list | tuple) else token(value)
        elif EXPERT_COUNT.fullmatch(name) or EXPERTS_PER_TOKEN.fullmatch(name):
            if value is None or (type(value) is int and value > 0):
                fields[name] = EXPERTS
        elif type(value) is int and limit is not None:
            fields[name] = min(value, limit)
        elif name == "depths" and value:
            fields[name] = [min(depth, 1) for depth in value]
        elif name.endswith("suppress_tokens"):
            fields[name] = None


def override(fields):
    """Applies OVERRIDES to a config and its sub-configs, the innermost first."""
    for value in fields.values():
        if isinstance(value, dict):
            override(value)
    for path, value in OVERRIDES.get(fields.get("model_type"), {}).items():
        *parents, name = path.split(".")
        target = fields
        for parent in parents:
            target = target[parent]
        target[name] = copy.deepcopy(value)


def tiny_config(model_type, recipe):
    kind = transformers.CONFIG_MAPPING[model_type]
    fields = kind().to_dict()
    shrink(fields, recipe, {})
    override(fields)
    return kind.from_dict(fields)
