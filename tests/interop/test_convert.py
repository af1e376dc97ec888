"""Checkpoints from `fp8 convert` in real loaders, and llm-compressor's in `fp8`."""

import json
import math
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
llmcompressor = pytest.importorskip("llmcompressor")
compressors = pytest.importorskip("compressed_tensors.compressors")
quantization = pytest.importorskip("compressed_tensors.quantization")
safetensors = pytest.importorskip("safetensors.torch")

Run = Callable[..., dict[str, Any]]
SIZES: dict[str, Any] = {
    "vocab_size": 96,
    "hidden_size": 256,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
SCHEMES = ["dynamic", "tensor", "block", "block --pow2", "mx"]


@pytest.fixture
def run(fp8: Callable[..., str]) -> Run:
    return lambda *arguments: json.loads(fp8(*arguments, "--json"))


def tensors_of(directory: Path) -> dict[str, Any]:
    files = directory.glob("*.safetensors")
    return {name: value for file in files for name, value in safetensors.load_file(file).items()}


def load(directory: Path, dtype: str = "float32") -> Any:
    config = transformers.AutoConfig.from_pretrained(directory)
    loader = getattr(transformers, config.architectures[0])
    model, info = loader.from_pretrained(directory, dtype=dtype, output_loading_info=True)
    assert not any(info.values()), info
    return model.eval()


def logits_of(model: Any) -> Any:
    with torch.no_grad():
        return model(torch.arange(48)[None]).logits.float()


def distance(a: Any, b: Any) -> float:
    return float((a - b).norm() / a.norm())


def seeded(directory: Path, config: Any, auto: Any = transformers.AutoModelForCausalLM) -> Path:
    torch.manual_seed(0)
    auto.from_config(config).to(torch.bfloat16).save_pretrained(directory, max_shard_size="600KB")
    assert len(list(directory.glob("*.safetensors"))) > 2
    return directory


@pytest.fixture(scope="module")
def models(tmp_path_factory: pytest.TempPathFactory) -> dict[str, Path]:
    # Every expert takes every token, so that a rounding cannot change the routing.
    configs = {
        "llama": transformers.LlamaConfig(**SIZES, tie_word_embeddings=True),
        "mixtral": transformers.MixtralConfig(**SIZES, num_local_experts=2, num_experts_per_tok=2),
        "qwen2_moe": transformers.Qwen2MoeConfig(
            **SIZES,
            num_experts=2,
            num_experts_per_tok=2,
            moe_intermediate_size=128,
            shared_expert_intermediate_size=256,
        ),
    }
    return {name: seeded(tmp_path_factory.mktemp(name), c) for name, c in configs.items()}


def assert_loads_as_dequantized(run: Run, source: Path, out: Path, scheme: str) -> None:
    """The loader must hold the weights that `fp8 dequantize` gives, and compute with them."""
    # On a CPU the loaders widen blocks and mx to bf16, whatever dtype is asked for.
    exact = scheme in ("dynamic", "tensor")
    dtype, tolerance = ("float32", 1e-6) if exact else ("bfloat16", 2**-7)
    assert run("verify", out)["warnings"] == []
    run("dequantize", out, out.with_name("back"), "--dtype", "f32" if exact else "bf16")
    loaded = load(out, dtype)
    assert 0 < distance(logits_of(load(source)), logits_of(loaded)) < 0.15
    weights = loaded.state_dict()
    for name, expected in load(out.with_name("back"), dtype).state_dict().items():
        torch.testing.assert_close(weights[name], expected, rtol=tolerance, atol=0, msg=name)


@pytest.mark.parametrize(
    ("name", "scheme"),
    [
        (n, s)
        for n in ("llama", "mixtral", "qwen2_moe")
        for s in SCHEMES
        if n == "llama" or s != "mx"
    ],
)
def test_transformers_loads_each_scheme(
    run: Run, models: dict[str, Path], tmp_path: Path, name: str, scheme: str
) -> None:
    report = run("convert", models[name], tmp_path / "out", "--scheme", *scheme.split())
    assert report["warnings"] == []
    for tensor in report["tensors"]:
        linear = tensor["name"].split(".")[-2].endswith(("_proj", "w1", "w2", "w3"))
        assert (tensor["fate"] == "quantize") == (linear and len(tensor["shape"]) == 2)
    assert_loads_as_dequantized(run, models[name], tmp_path / "out", scheme)


@pytest.mark.parametrize("scheme", ["dynamic", "block"])
def test_a_vision_tower_stays_as_it_is(run: Run, tmp_path: Path, scheme: str) -> None:
    vision = transformers.CLIPVisionConfig(
        hidden_size=128,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        image_size=32,
    )
    config = transformers.LlavaConfig(
        vision_config=vision, text_config=transformers.LlamaConfig(**SIZES), image_token_index=95
    )
    auto = transformers.AutoModelForImageTextToText
    source = seeded(tmp_path / "llava", config, auto)
    report = run("convert", source, tmp_path / "out", "--scheme", scheme, "--exclude", "1.mlp")
    assert report["quantized"] == 11
    assert_loads_as_dequantized(run, source, tmp_path / "out", scheme)


@pytest.mark.parametrize("stacked", [False, True])
def test_blocks_fill_the_fp8_modules_of_transformers(
    run: Run,
    models: dict[str, Path],
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
    stacked: bool,
) -> None:
    """Loads as on a GPU, where the skip list picks the FP8 modules; no kernel is run."""
    original = load(models["qwen2_moe"])
    original.save_pretrained(tmp_path / "in", save_original_format=not stacked)
    run("convert", tmp_path / "in", tmp_path / "out", "--scheme", "block")
    quantizer = "transformers.quantizers.quantizer_finegrained_fp8.FineGrainedFP8HfQuantizer"
    monkeypatch.setattr(f"{quantizer}.validate_environment", lambda *_, **__: None)
    loaded = load(tmp_path / "out").state_dict()
    assert loaded["model.layers.0.mlp.experts.gate_up_proj_scale_inv"].shape == (2, 2, 2)
    for name, expected in original.state_dict().items():
        if loaded[name].dtype != torch.float8_e4m3fn:
            assert torch.equal(loaded[name], expected), name
            continue
        scales = loaded[f"{name}_scale_inv"].repeat_interleave(128, -1).repeat_interleave(128, -2)
        assert distance(expected, loaded[name].float() * scales) < 0.03, name


def assert_decompresses_as_dequantized(run: Run, checkpoint: Path, back: Path) -> None:
    """Holds `fp8 dequantize` against compressed-tensors' own reading of the config and tensors."""
    section = json.loads((checkpoint / "config.json").read_text())["quantization_config"]
    config = quantization.QuantizationConfig.model_validate(section)
    (scheme,) = config.config_groups.values()
    compressor = compressors.BaseCompressor.get_value_from_registry(config.format)
    assert run("verify", checkpoint, "--loader", "vllm")["ok"]
    count = run("dequantize", checkpoint, back)["dequantized"]
    stored, restored = tensors_of(checkpoint), tensors_of(back)
    codes = [name for name, tensor in stored.items() if tensor.dtype == torch.float8_e4m3fn]
    assert len(codes) == count > 0
    assert set(restored) == {name for name in stored if not name.endswith("_scale")}
    for name in codes:
        state = {"weight": stored[name], "weight_scale": stored[name + "_scale"]}
        expected = compressor.decompress(state, scheme)["weight"].to(torch.bfloat16)
        torch.testing.assert_close(restored[name], expected, rtol=0, atol=0, msg=name)


def test_compressed_tensors_reads_mx_experts(
    run: Run, models: dict[str, Path], tmp_path: Path
) -> None:
    """transformers applies no mx scales to experts, so compressed-tensors is asked directly."""
    run("convert", models["mixtral"], tmp_path / "out", "--scheme", "mx", "--loader", "vllm")
    assert_decompresses_as_dequantized(run, tmp_path / "out", tmp_path / "back")
    run("compare", models["mixtral"], tmp_path / "back", "--max-error", 0.03)


def convert_with_peer(source: Path, out: Path, scheme: str) -> None:
    ignore = ["lm_head", "re:.*embed_tokens"]
    llmcompressor.model_free_ptq(source, out, scheme=scheme, ignore=ignore, device="cpu")


@pytest.mark.parametrize("scheme", ["FP8_DYNAMIC", "FP8_BLOCK", "MXFP8"])
def test_llm_compressor_checkpoints_are_read(
    run: Run, models: dict[str, Path], tmp_path: Path, scheme: str
) -> None:
    peer = tmp_path / "peer"
    convert_with_peer(models["llama"], peer, scheme)
    assert_decompresses_as_dequantized(run, peer, tmp_path / "back")
    original = logits_of(load(models["llama"]))
    assert distance(original, logits_of(load(tmp_path / "back"))) < 0.1


def perplexity(directory: Path) -> float:
    text = Path(__file__).with_name("perplexity.txt").read_text()
    tokens = transformers.AutoTokenizer.from_pretrained(directory)(
        text, return_tensors="pt"
    ).input_ids
    with torch.no_grad():
        return math.exp(load(directory)(tokens, labels=tokens).loss)


def test_a_real_model_keeps_its_perplexity(
    run: Run, model_dir: Path, tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    if transformers.AutoConfig.from_pretrained(model_dir).model_type == "gpt2":
        pytest.skip("only GPT-2 could be downloaded, and it has no Linear weights")
    converted = [tmp_path / "ours", tmp_path / "peer"]
    assert run("convert", model_dir, converted[0])["quantized"] == 30 * 7
    convert_with_peer(model_dir, converted[1], "FP8_DYNAMIC")
    assert run("verify", converted[1])["ok"]
    errors = [run("compare", model_dir, directory)["relative_rms"] for directory in converted]
    original, ours, peer = map(perplexity, [model_dir, *converted])
    with capsys.disabled():
        loaders = ("transformers", "compressed-tensors", "llmcompressor")
        print(
            f"\nperplexity: original {original:.3f}, fp8 convert {ours:.3f}, "
            f"llm-compressor {peer:.3f}; relative RMS {errors[0]:.5f} and {errors[1]:.5f}; "
            + ", ".join(f"{name} {version(name)}" for name in loaders)
        )
    assert errors[0] < errors[1] * 1.01
    assert ours == pytest.approx(peer, rel=0.01)
    assert ours == pytest.approx(original, rel=0.05)
