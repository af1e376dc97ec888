"""Reads the rules by which transformers renames, splits and joins the tensors of a checkpoint."""

import re
from collections import defaultdict
from typing import Any

import transformers
from transformers import conversion_mapping, core_model_loading


def rule_kind(transform: Any) -> str:
    if isinstance(transform, core_model_loading.WeightRenaming):
        plain = (core_model_loading.WeightRenaming, core_model_loading.PrefixChange)
        return "rename" if type(transform) in plain else "opaque"
    steps = [f"{type(op).__name__}{getattr(op, 'dim', '')}" for op in transform.operations]
    if steps[0] == "MergeModulelist0":
        return "merge"
    if steps in (["Chunk0"], ["Split0"], ["Concatenate0"]):
        knows_scales = all(source.endswith("weight") for source in transform.source_patterns)
        return "weight_rows" if knows_scales else "module_rows"
    return "transpose" if steps == ["Transpose"] else "other"


def rules_named(name: str) -> list[list[str]]:
    """Each rule as its kind, an expression for PCRE2, and what replaces the match."""
    rules = []
    for transform in conversion_mapping.get_checkpoint_conversion_mapping(name):
        # (?|…) numbers the groups of each branch from 1, as \1 in a replacement expects.
        branches = re.sub(r"\(\?P<g\d+>", "(?:", transform.compiled_sources.pattern)
        rules.append([rule_kind(transform), f"(?|{branches})", *transform.target_patterns])
    return rules


def split_weights(name: str) -> list[str]:
    """The first target of each rule that splits a `weight`.

    Unless a quantized module has that name, transformers cannot even set the rule up.
    """
    return [
        transform._original_target_patterns[0]
        for transform in conversion_mapping.get_checkpoint_conversion_mapping(name)
        if rule_kind(transform) in ("weight_rows", "other")
        and len(transform.target_patterns) > 1
        and all(source.endswith(".weight") for source in transform._original_source_patterns)
    ]


def rule_lists_of(model: Any) -> list[list[Any]]:
    """The lists of rules that transformers applies, each with the place where it holds."""
    lists = []
    seen: dict[str, list[str]] = defaultdict(list)
    for name, module in model.named_modules():
        if not isinstance(module, transformers.PreTrainedModel):
            continue
        for key in (type(module).__name__, module.config.model_type):
            if any(not outer or name.startswith(f"{outer}.") for outer in seen[key]):
                break
            if conversion_mapping.get_checkpoint_conversion_mapping(key) is not None:
                place = name.removeprefix(model.base_model_prefix).removeprefix(".")
                lists.append([place if name else None, key])
                seen[key].append(name)
                seen[type(module).__name__].append(name)
                break
    return lists
