"""Writes table.jsonl, beside this file, from the installed transformers.

    python models/architectures/generate.py

It builds every model class on the meta device, and reads the rules by which transformers renames
and joins the tensors of a checkpoint. docs/architectures.md describes the table.
"""

import ast
import contextlib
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

import torch
import transformers
from torch import nn
from transformers import conversion_mapping, core_model_loading
from transformers.integrations.finegrained_fp8 import replace_with_fp8_linear
from transformers.models.auto import modeling_auto
from transformers.quantizers.base import MODULES_TO_PATCH_FOR_QUANTIZATION

Json = dict[str, Any]

# These have no default parts. The converter replaces a part by the one that a config names.
EXAMPLE_PARTS = {
    "encoder-decoder": {"encoder": "bert", "decoder": "bert"},
    "speech-encoder-decoder": {"encoder": "wav2vec2", "decoder": "bert"},
    "vision-encoder-decoder": {"encoder": "vit", "decoder": "bert"},
    "vision-text-dual-encoder": {"vision_config": "vit", "text_config": "bert"},
    "musicgen": {"text_encoder": "t5", "audio_encoder": "encodec", "decoder": "musicgen_decoder"},
}

# Of the types whose experts transformers reads only as unquantized stacks, those for which vLLM
# reads one FP8 matrix for each expert. tests/vllm loads them.
VLLM_READS_SPLIT_EXPERTS = (
    "gemma4 gemma4_text granitemoe granitemoe_swa granitemoehybrid granitemoeshared "
    "llama4 llama4_text qwen3_vl_moe qwen3_vl_moe_text step3p5 step3p7"
)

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
SETTINGS: dict[str, Json] = {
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

# When uses of a name disagree, the kind that allows least comes first.
KINDS = ["other", "experts", "tied", "f32", "subclass", "exposed", "linear"]


def generic(name: str) -> str:
    """The name with # for each layer's or expert's number."""
    return re.sub(r"(?<![^.])\d+(?![^.])", "#", name)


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


class Source:
    """What the text of a modeling file says, which also covers what a default config leaves out."""

    def __init__(self, path: str) -> None:
        self.kinds: dict[str, set[str]] = defaultdict(set)  # by the attribute's name
        self.exposed: set[str] = set()  # attributes whose `.weight` some code computes with
        tree = ast.parse(Path(path).read_text())
        for function in ast.walk(tree):
            if not isinstance(function, ast.FunctionDef):
                continue
            text = ast.unparse(function)
            if function.name == "__init__":
                for name, maker in re.findall(r"self\.(\w+) = ([\w.]+)\(", text):
                    if maker in ("nn.Linear", "torch.nn.Linear"):
                        self.kinds[name].add("linear")
                    elif re.search(
                        r"^nn\.Embedding$|WordEmbedding$|Conv1D$|Linear$|Router$|Gate$", maker
                    ):
                        self.kinds[name].add("other")
            elif not re.search(r"init|tie|resize|weight_norm", function.name):
                uses = r"\.(\w+)\.weight\b(?!\.(?:dtype|device|shape|size|is_))"
                self.exposed.update(re.findall(uses, text))


def kinds_in(model: Any, exposed: set[str]) -> Iterator[tuple[str, str]]:
    """The module and the kind of each matrix, and the name of each stack of experts."""
    ties = {
        pattern
        for module in model.modules()
        for pair in (getattr(module, "_tied_weights_keys", None) or {}).items()
        for pattern in pair
    }
    tied = re.compile("|".join(rf"(^|\.){pattern}" for pattern in ties) or "$^")
    in_f32 = {*(model._keep_in_fp32_modules or ()), *(model._keep_in_fp32_modules_strict or ())}
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, nn.Linear):
            if tied.search(f"{name}.weight") or hasattr(module, "parametrizations"):
                yield name, "tied"
            elif any(re.search(rf"(^|\.){part}(\.|$)", f"{name}.weight") for part in in_f32):
                yield name, "f32"
            elif type(module) is not nn.Linear:
                yield name, "subclass"
            else:
                yield name, "exposed" if name.rpartition(".")[2] in exposed else "linear"
            continue
        for leaf, parameter in module.named_parameters(recurse=False):
            if "Expert" in type(module).__name__ and parameter.ndim == 3:
                if tied.search(f"{name}.{leaf}"):
                    yield name, "tied"
                yield name if leaf == "weight" else f"{name}.{leaf}", "experts"
            elif leaf == "weight" and parameter.ndim == 2:
                yield name, "other"


def by_shortest_ending(kinds: dict[str, str]) -> dict[str, str]:
    """Names each module by as few of its last parts as tell its kind."""
    endings = defaultdict(set)
    for name, kind in kinds.items():
        parts = name.split(".")
        for start in range(len(parts)):
            endings[".".join(parts[start:])].add(kind)
    short = {}
    for name, kind in kinds.items():
        parts = name.split(".")
        candidates = (".".join(parts[start:]) for start in reversed(range(len(parts))))
        short[next((e for e in candidates if e != "#" and len(endings[e]) == 1), name)] = kind
    return short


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


def parts_of(model: Any) -> dict[str, tuple[str, str]]:
    """For each of the config's nested configs, its model_type and its model's place."""
    parts: dict[str, tuple[str, str]] = {}
    for key in model.config.sub_configs:
        config = getattr(model.config, key, None)
        for name, module in model.named_modules():
            if name and config is not None and getattr(module, "config", None) is config:
                place = name.removeprefix(f"{model.base_model_prefix}.")
                if name != model.base_model_prefix:
                    parts.setdefault(key, (config.model_type, place))
    return parts


def rule_lists_of(model: Any) -> list[list[str | None]]:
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


def optional_linears(models: list[Any], found: list[list[tuple[str, str]]]) -> list[str]:
    """The Linear modules that a checkpoint may lack: other classes' heads, and tied ones."""
    present = [
        {name.removeprefix(f"{model.base_model_prefix}.") for name, _ in kinds}
        for model, kinds in zip(models, found, strict=True)
    ]
    optional = set()
    for model, kinds in zip(models, found, strict=True):
        for name, kind in kinds:
            bare = name.removeprefix(f"{model.base_model_prefix}.")
            is_head = name.count(".") < 4 and any(bare not in names for names in present)
            if kind == "tied":
                optional.add(generic(name))
            elif is_head and kind not in ("other", "experts") and not re.search(r"\.\d+\.", name):
                optional.add(name)
    return sorted(optional)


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
    """The last parts of names that several architectures give a Linear, and next to none anything else."""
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
