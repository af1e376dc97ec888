"""vLLM's own loader takes a dense model and an MoE in each scheme, with the weights that we meant.

vLLM loads each model three times: the source, what `fp8 convert` made of it, and what
`fp8 dequantize` made of that. So all three have vLLM's names, and are fused and permuted alike.
"""

import functools
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pytest

pytest.importorskip("vllm.engine", reason="vllm is not installed: run scripts/test --models")

import tiny_models
import torch
from loader import Loaded, load, vllm_on_cpu
from safetensors.torch import load_file, save_file
from weights import FP8, is_unused, relative_error, values

SCHEMES = ["dynamic", "tensor", "block", "mx", "nvfp4", "mxfp4"]
FOR_VLLM = "--loader vllm"
# Their experts are stored as stacks, and only vLLM reads them once they are FP8.
STACKED = [
    "qwen3_vl_moe",
    "granitemoe",
    "granitemoeshared",
    "granitemoehybrid",
    "granitemoe_swa",
    "gemma4_text",
]

# The model, the scheme, and further arguments of `fp8 convert`.
CASES = [
    # vLLM has its own class for Qwen3, and wraps that of transformers for Llama.
    *((model, scheme, "") for model in ["qwen3", "llama"] for scheme in SCHEMES),
    ("qwen3", "block", "--pow2"),
    *(("qwen3_moe", scheme, FOR_VLLM if scheme == "mx" else "") for scheme in SCHEMES),
    ("mixtral", "dynamic", ""),
    ("mixtral", "block", ""),
    ("mixtral", "nvfp4", FOR_VLLM),
    ("qwen3_moe", "nvfp4", FOR_VLLM),
    ("qwen3_moe", "nvfp4", "--scheme-for self_attn=dynamic"),
    ("qwen3_moe", "dynamic", "--scheme-for experts=mxfp4 --scheme-for o_proj=nvfp4"),
    *((model, "nvfp4", "--scheme-for self_attn=dynamic") for model in ["qwen3", "llama"]),
    ("llama", "dynamic", "--scheme-for layers.1.mlp=mxfp4"),
    ("qwen3_moe-stacked", "dynamic", ""),
    ("llama4_text", "dynamic", ""),
    ("llama4_text", "block", FOR_VLLM),
    *((model, scheme, FOR_VLLM) for model in STACKED for scheme in ["dynamic", "block"]),
]

# Rounding to e4m3fn costs about 2.7%, and MXFP4 11.2%.
MAX_FP8_ERROR, MAX_FP4_ERROR = 0.035, 0.125


@pytest.fixture(scope="module", autouse=True)
def _vllm() -> Iterator[None]:
    with vllm_on_cpu():
        yield


@pytest.fixture(scope="module")
def source(tmp_path_factory: pytest.TempPathFactory) -> Callable[[str], Path]:
    @functools.cache
    def saved(name: str) -> Path:
        folder = tmp_path_factory.mktemp(name)
        tiny_models.save(name, folder)
        return folder

    return saved


@pytest.fixture
def convert(fp8, source, tmp_path: Path) -> Callable[..., tuple[Path, Path]]:
    """Gives the directories of the converted model, and of that widened to f32."""

    def run(model: str, scheme: str, arguments: str = "") -> tuple[Path, Path]:
        converted, widened = tmp_path / "fp8", tmp_path / "f32"
        fp8("convert", source(model), converted, "--scheme", scheme, *arguments.split())
        fp8("dequantize", converted, widened, "--dtype", "f32")
        return converted, widened

    return run


@functools.cache
def unquantized_values(folder: Path) -> dict[str, torch.Tensor]:
    loaded = load(folder, "float32")
    assert loaded.unloaded() == []
    return values(loaded)


def codes_in(tensors: Iterable[tuple[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    """By the name of the weight that they stand for."""
    return {
        name.removesuffix("_packed"): tensor
        for name, tensor in tensors
        if name.endswith("_packed") or (tensor.dtype == FP8 and not name.endswith("_scale"))
    }


def differing(loaded: Loaded, widened: Path) -> list[str]:
    """The parameters whose values are not exactly those of `fp8 dequantize`."""
    actual, meant = values(loaded), values(load(widened, "float32"))
    assert actual.keys() == meant.keys()
    return [name for name in actual if not torch.equal(actual[name], meant[name])]


def check(converted: Path, widened: Path, original: Path) -> set[str]:
    """Checks all that must hold of a converted model. Returns vLLM's quantized weights."""
    loaded = load(converted)
    assert [name for name in loaded.unloaded() if not is_unused(name)] == []
    assert differing(loaded, widened) == []

    quantized = codes_in(loaded.parameters.items())
    stored = codes_in(t for f in converted.glob("*.safetensors") for t in load_file(f).items())
    assert sum(map(torch.numel, quantized.values())) == sum(map(torch.numel, stored.values()))

    actual, expected = values(loaded), unquantized_values(original)
    assert actual.keys() == expected.keys()
    for name, tensor in actual.items():
        if name in quantized:
            limit = MAX_FP8_ERROR if quantized[name].dtype == FP8 else MAX_FP4_ERROR
            assert relative_error(tensor, expected[name]) < limit, name
        else:
            assert torch.equal(tensor, expected[name]), name
    return set(quantized)


def projections(folder: Path) -> set[str]:
    """vLLM's names for the weights of attention, the MLPs and the experts."""
    linear = ["qkv_proj", "o_proj", "gate_up_proj", "down_proj"]
    endings = (*(f".{name}.weight" for name in linear), ".w13_weight", ".w2_weight")
    return {name for name in unquantized_values(folder) if name.endswith(endings)}


@pytest.mark.parametrize("case", CASES, ids=lambda case: " ".join(case).strip())
def test_vllm_loads_the_weights_that_we_meant(convert, source, case):
    original = source(case[0])
    assert check(*convert(*case), original) >= projections(original)


@pytest.mark.parametrize("scheme", ["dynamic", "block", "nvfp4"])
def test_vllm_follows_the_skip_list(convert, source, scheme):
    original = source("qwen3_moe")
    kept = ["layers.0.self_attn", "layers.1.mlp.experts"]
    options = [f"--exclude {part}" for part in kept] + [FOR_VLLM] * (scheme == "nvfp4")
    folders = convert("qwen3_moe", scheme, " ".join(options))
    expected = {name for name in projections(original) if not any(part in name for part in kept)}
    assert check(*folders, original) == expected


@pytest.mark.parametrize("scheme", ["dynamic", "block"])
@pytest.mark.parametrize("model", ["gpt_oss", "granitemoe"])
def test_vllm_knows_which_stacks_are_kept(convert, source, model, scheme):
    quantized = check(*convert(model, scheme, r"--exclude re:.*moe\."), source(model))
    assert quantized == {name for name in projections(source(model)) if ".experts." not in name}


def test_vllm_takes_a_group_for_experts_that_are_all_kept(convert, source):
    quantized = check(*convert("qwen3_moe", "nvfp4", "--exclude experts"), source("qwen3_moe"))
    assert quantized == {n for n in projections(source("qwen3_moe")) if ".experts." not in n}


def test_logits_are_near_those_of_the_source(convert, source):
    converted, _ = convert("qwen3", "dynamic")
    tokens = torch.arange(3, 35)
    error = relative_error(load(converted).logits(tokens), load(source("qwen3")).logits(tokens))
    assert 0.01 < error < 0.15


# The controls: vLLM takes each of these spoilt checkpoints without a word, and the checks do not.


def test_a_spoilt_scale_is_found(convert):
    converted, widened = convert("qwen3_moe", "dynamic")
    name = "model.layers.1.mlp.experts.2.up_proj.weight_scale"
    index = json.loads((converted / "model.safetensors.index.json").read_text())
    shard = converted / index["weight_map"][name]
    tensors = {key: tensor.clone() for key, tensor in load_file(shard).items()}
    tensors[name][5] *= 2
    save_file(tensors, shard)
    expected = ["model.layers.1.mlp.experts.routed_experts.w13_weight"]
    assert differing(load(converted), widened) == expected


def test_a_spoilt_skip_list_is_found(convert):
    converted, _ = convert("qwen3", "dynamic", "--exclude layers.0.mlp.down_proj")
    config = json.loads((converted / "config.json").read_text())
    config["quantization_config"]["ignore"] = ["lm_head"]
    (converted / "config.json").write_text(json.dumps(config))
    assert load(converted).unloaded() == ["model.layers.0.mlp.down_proj.weight_scale"]
