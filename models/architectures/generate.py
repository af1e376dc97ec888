"""Writes table.jsonl, beside this file, from the installed transformers.

    python models/architectures/generate.py

It builds every model class on the meta device, and reads the rules by which transformers renames
and joins the tensors of a checkpoint. docs/architectures.md describes the table.
"""

import inspect
import json
import os
import re
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ["HF_HUB_OFFLINE"] = "1"

import transformers
from meta_models import build_all, classes_by_type
from module_kinds import KINDS, Source, by_shortest_ending, generic, kinds_in, optional_linears
from renaming_rules import rule_lists_of, rules_named, split_weights
from transformers.integrations.finegrained_fp8 import replace_with_fp8_linear
from transformers.quantizers.base import MODULES_TO_PATCH_FOR_QUANTIZATION

Json = dict[str, Any]

# Of the types whose experts transformers reads only as unquantized stacks, those for which vLLM
# reads one FP8 matrix for each expert. tests/vllm loads them.
VLLM_READS_SPLIT_EXPERTS = (
    "gemma4 gemma4_text granitemoe granitemoe_swa granitemoehybrid granitemoeshared "
    "llama4 llama4_text qwen3_vl_moe qwen3_vl_moe_text step3p5 step3p7"
)


def parts_of(model: Any) -> dict[str, tuple[str, str]]:
    """For each of the config's nested configs, its model_type and its model's place."""
    parts: dict[str, tuple[str, str]] = {}
    for key in model.config.sub_configs:
        config = getattr(model.config, key, None)
        if config is None:
            continue
        for name, module in model.named_modules():
            if name and getattr(module, "config", None) is config:
                place = name.removeprefix(f"{model.base_model_prefix}.")
                if name != model.base_model_prefix:
                    parts.setdefault(key, (module.config.model_type, place))
    return parts


def bypasses_forward(models: list[Any]) -> bool:
    """Whether users reach the weights by another way than the model's own `forward`."""
    stock = transformers.GenerationMixin
    generating = [model for model in models if model.can_generate()]
    if generating:
        return any(
            model.config.is_encoder_decoder or type(model).generate is not stock.generate
            for model in generating
        )
    if any(split_weights(key) for _, key in rule_lists_of(models[0])):
        return False  # widening on load fails for these, and `forward` at least works
    harmless = r"_|freeze|resize|[gs]et_(input|output|position)_embeddings"
    return any(
        inspect.isfunction(value)
        and not hasattr(transformers.PreTrainedModel, name)
        and not re.match(harmless, name)
        for model in models
        for name, value in vars(type(model)).items()
    )


def has_block_experts(model: Any) -> bool:
    """Whether the FP8 experts that transformers puts in on a GPU have the model's own shapes.

    It spoils the model.
    """
    first = next(name for name, _ in model.named_modules() if name.endswith(".experts"))
    before = {name: p.shape for name, p in model.named_parameters() if name.startswith(first)}
    try:
        swapped = replace_with_fp8_linear(
            model, [f"(?!{re.escape(first)}$).*"], transformers.FineGrainedFP8Config()
        )
    except Exception:
        return False
    after = dict(swapped.named_parameters())
    return all(name in after and after[name].shape == shape for name, shape in before.items())


def expert_facts(model: Any) -> Iterator[str]:
    first = next(module for name, module in model.named_modules() if name.endswith(".experts"))
    patch = MODULES_TO_PATCH_FOR_QUANTIZATION.get(type(first).__name__, {})
    is_patched = "compressed-tensors" in patch.get("quantization_methods", ())
    if is_patched:
        yield "linear_experts"
    if is_patched or getattr(first, "is_transposed", False):
        yield "transposed_experts"
    if not getattr(first, "is_concatenated", True) or getattr(first, "has_bias", False):
        yield "unsplittable_experts"
    if is_patched or not has_block_experts(model):
        yield "no_block_experts"
    if model.config.model_type in VLLM_READS_SPLIT_EXPERTS.split():
        yield "vllm_splits_experts"


def class_record(model: Any, kinds: list[tuple[str, str]], renaming: int) -> Json:
    tied = sorted({generic(name) for name, kind in kinds if kind == "tied"})
    record = {
        "children": " ".join(name for name, _ in model.named_children()),
        "encodes_first": model.config.is_encoder_decoder and model.can_generate(),
        "renaming": renaming,
        "tied": tied,
    }
    return {key: value for key, value in record.items() if value}


def facts_of(models: list[Any]) -> Iterator[str]:
    if bypasses_forward(models):
        yield "bypasses_forward"
    if any(name.endswith(".weight") for name, _ in models[0].named_buffers()):
        yield "weight_buffers"
    config = models[0].config
    has_text = "text_config" in config.sub_configs or any(m.can_generate() for m in models)
    if models[0].main_input_name != "input_ids" and not (config.sub_configs and has_text):
        yield "no_towers"
    for model in models:
        if any(name.endswith(".experts") for name, _ in model.named_modules()):
            yield from expert_facts(model)
            return


def describe(model_type: str, models: list[Any], sources: dict[str, Source]) -> Json:
    classes = {type(module) for model in models for module in model.modules()}
    paths = {inspect.getfile(cls) for cls in classes if "transformers.models." in cls.__module__}
    texts = [sources.get(path) or sources.setdefault(path, Source(path)) for path in sorted(paths)]
    exposed = {name for text in texts for name in text.exposed}

    found = [list(kinds_in(model, exposed)) for model in models]
    kinds: dict[str, str] = {}
    for model, pairs in zip(models, found, strict=True):
        for name, kind in pairs:
            key = generic(name).removeprefix(f"{model.base_model_prefix}.")
            kinds[key] = min(kind, kinds.get(key, kind), key=KINDS.index)

    endings = by_shortest_ending(kinds)
    leaves = {name.rpartition(".")[2] for name in kinds}
    for text in texts:
        for leaf, makers in text.kinds.items():
            if leaf not in leaves:
                kind = "exposed" if leaf in exposed else "linear"
                endings[leaf] = "other" if "other" in makers else endings.get(leaf, kind)

    renamings = [rule_lists_of(model) for model in models]
    distinct = [lists for i, lists in enumerate(renamings) if lists not in renamings[:i]]
    entry = {
        "type": model_type,
        "prefixes": sorted({model.base_model_prefix for model in models} - {""}),
        **{kind: sorted(name for name in endings if endings[name] == kind) for kind in KINDS},
        "optional": optional_linears(models, found),
        "parts": {key: part for model in models[::-1] for key, part in parts_of(model).items()},
        "renamings": distinct,
        "classes": {
            type(model).__name__: class_record(model, pairs, distinct.index(lists))
            for model, pairs, lists in zip(models, found, renamings, strict=True)
        },
        "facts": list(facts_of(models)),
    }
    return {key: value for key, value in entry.items() if value and value != [[]]}


def always_linear(entries: list[Json]) -> list[str]:
    """The last parts of names that are a Linear in several architectures, and seldom else."""
    users: dict[str, int] = defaultdict(int)
    for entry in entries:
        for kind in ("linear", "exposed", "subclass", "f32"):
            for leaf in {name.rpartition(".")[2] for name in entry.get(kind, ())}:
                users[leaf] += 1
    others = Counter(name.rpartition(".")[2] for e in entries for name in e.get("other", ()))
    return sorted(leaf for leaf, count in users.items() if count > 1 + 20 * others[leaf])


def main() -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    entries = []
    sources: dict[str, Source] = {}
    for model_type, classes in sorted(classes_by_type().items()):
        if models := build_all(model_type, classes):
            entries.append(describe(model_type, models, sources))
        else:
            print(f"left out {model_type}: its default config builds no model", file=sys.stderr)

    used = {key for entry in entries for lists in entry.get("renamings", ()) for _, key in lists}
    lines = [
        {"transformers": transformers.__version__, "linear": always_linear(entries)},
        *entries,
        *(
            {"rules": name, "list": rules_named(name), "splits": split_weights(name)}
            for name in sorted(used)
        ),
    ]
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    Path(__file__).with_name("table.jsonl").write_text(text)
    print(f"{len(entries)} architectures of transformers {transformers.__version__}")


if __name__ == "__main__":
    main()
