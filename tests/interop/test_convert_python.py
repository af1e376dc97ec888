"""`fp8d.convert` and `fp8d.convert_tensors` give what the command gives."""

import json
import os
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

SIZES = {
    "vocab_size": 96,
    "hidden_size": 256,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 128,
}
EXPERTS = {"num_experts_per_tok": 2, **SIZES}
CONFIGS = {
    "llama": SIZES,
    "qwen3_moe": {"num_experts": 2, "moe_intermediate_size": 384, **EXPERTS},
    "llama4_text": {"num_local_experts": 2, "intermediate_size_mlp": 384, **EXPERTS},
}


@pytest.fixture(scope="module")
def fp8d(build_dir):
    os.environ.setdefault("FP8D_LIBRARY", str(build_dir / "lib" / "libfp8d.so"))
    return pytest.importorskip("fp8d")


def saved(model_type: str, directory: Path):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **CONFIGS[model_type])
    model = transformers.AutoModelForCausalLM.from_config(config).to(torch.bfloat16)
    model.save_pretrained(directory)
    return model


def tensors_of(directory: Path) -> dict:
    return safetensors.load_file(directory / "model.safetensors")


def assert_same(got: dict, wanted: dict) -> None:
    assert got.keys() == wanted.keys()
    for name, tensor in wanted.items():
        assert (got[name].dtype, got[name].shape) == (tensor.dtype, tensor.shape), name
        assert got[name].is_contiguous(), name
        as_bytes = [t.reshape(-1).view(torch.uint8) for t in (got[name], tensor)]
        assert torch.equal(*as_bytes), name


def test_convert_writes_the_files_of_the_command(fp8d, fp8, daemon, tmp_path):
    saved("llama", tmp_path / "in")
    options = ["--scheme", "block", "--pow2", "--exclude", "o_proj"]
    printed = json.loads(fp8("convert", tmp_path / "in", tmp_path / "cli", *options, "--json"))
    for name, address in [("embedded", "embedded"), ("local", daemon.local)]:
        with fp8d.connect(address) as client:
            report = fp8d.convert(
                tmp_path / "in",
                tmp_path / name,
                "block",
                pow2=True,
                exclude="o_proj",
                client=client,
            )
        assert report["tensors"] == printed["tensors"]
        for file in (tmp_path / "cli").iterdir():
            assert (tmp_path / name / file.name).read_bytes() == file.read_bytes()


def test_convert_raises_and_warns(fp8d, tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    saved("llama", source)
    with pytest.warns(UserWarning, match="typo matches no tensor"):
        assert not fp8d.convert(source, exclude=["typo"], dry_run=True)["written"]
    with pytest.raises(fp8d.Error, match="relative RMS error"):
        fp8d.convert(source, out, max_error=0.001)
    with pytest.raises(ValueError, match="not one of"):
        fp8d.convert(source, out, scheme="int4")
    with pytest.raises(ValueError, match="the reference decides"):
        fp8d.convert(source, out, scheme="mx", like=source)
    with pytest.raises(fp8d.InvalidError, match="has no quantization_config"):
        fp8d.convert(source, out, like=source)
    with pytest.raises(fp8d.NotFoundError, match="hf download no-such/model"):
        fp8d.convert("no-such/model", out)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@pytest.mark.parametrize("scheme", ["dynamic", "tensor", "block", "mx", "nvfp4", "mxfp4"])
@pytest.mark.parametrize("model_type", CONFIGS)
def test_a_trainers_tensors_become_those_of_the_checkpoint(fp8d, tmp_path, model_type, scheme):
    model = saved(model_type, tmp_path / "in")
    fp8d.convert(tmp_path / "in", tmp_path / "out", scheme, loader="vllm")
    wanted = tensors_of(tmp_path / "out")
    by_scheme = fp8d.convert_tensors(model.named_parameters(), model.config, scheme, loader="vllm")
    assert_same(dict(by_scheme), wanted)
    assert_same(dict(fp8d.convert_tensors(model.state_dict(), like=tmp_path / "out")), wanted)


def make_reference(source: Path, out: Path, scale_dtype, tile) -> None:
    """The model's own stacks in FP8, transposed, with static activations."""
    tensors = {}
    for name, tensor in tensors_of(source).items():
        if ".experts." not in name and "_proj" not in name:
            tensors[name] = tensor
            continue
        codes = (tensor.mT if tensor.ndim == 3 else tensor).to(torch.float8_e4m3fn).contiguous()
        *stack, rows, cols = codes.shape
        shape = [*stack, rows // tile, cols // tile] if tile else [*stack, 1, 1] if stack else []
        tensors |= {name: codes, f"{name}_scale_inv": torch.ones(shape, dtype=scale_dtype)}
        if not stack:
            tensors[name.replace(".weight", ".input_scale")] = torch.rand(())
    out.mkdir()
    safetensors.save_file(tensors, out / "model.safetensors")
    section = {"quant_method": "fp8", "weight_block_size": [tile, tile] if tile else None}
    config = json.loads((source / "config.json").read_text()) | {"quantization_config": section}
    (out / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("tile", [128, None])
@pytest.mark.parametrize("scale_dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_tensors_follow_a_vendors_layout(fp8d, tmp_path, scale_dtype, tile):
    model = saved("qwen3_moe", tmp_path / "in")
    model.save_pretrained(tmp_path / "stacked", save_original_format=False)
    make_reference(tmp_path / "stacked", tmp_path / "vendor", scale_dtype, tile)
    fp8d.convert(tmp_path / "in", tmp_path / "out", like=tmp_path / "vendor")
    got = dict(fp8d.convert_tensors(model.state_dict(), like=tmp_path / "vendor"))
    assert_same(got, tensors_of(tmp_path / "out"))


def test_only_one_layer_is_held(fp8d, tmp_path):
    model = saved("llama", tmp_path / "in")
    drawn = []

    def tensors():
        for name, tensor in model.named_parameters():
            drawn.append(name)
            yield name, tensor

    for name, _ in fp8d.convert_tensors(tensors(), model.config):
        if "layers.0." in name:
            assert sum("layers.1." in other for other in drawn) == 1


def test_numpy_arrays_are_converted_alike(fp8d, tmp_path):
    model = saved("llama4_text", tmp_path / "in").float()
    wanted = dict(fp8d.convert_tensors(model.state_dict(), model.config, "tensor"))
    arrays = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    got = dict(fp8d.convert_tensors(arrays, model.config.to_dict(), "tensor"))
    assert got.keys() == wanted.keys()
    for name, tensor in wanted.items():
        assert got[name].tobytes() == tensor.view(torch.uint8).numpy().tobytes(), name


def test_a_generator_may_reuse_its_buffer_and_wrap_its_names(fp8d, tmp_path):
    model = saved("llama", tmp_path / "in")
    fp8d.convert(tmp_path / "in", tmp_path / "out", "tensor")
    buffer = torch.empty(384 * 256, dtype=torch.bfloat16)

    def gathered():
        for name, tensor in model.state_dict().items():
            wrapped = name.replace(".mlp.", "._checkpoint_wrapped_module.mlp.")
            yield (
                f"module._orig_mod.{wrapped}",
                buffer[: tensor.numel()].view_as(tensor).copy_(tensor),
            )

    got = dict(fp8d.convert_tensors(gathered(), like=tmp_path / "out"))
    assert_same(got, tensors_of(tmp_path / "out"))


def test_tensors_that_would_come_out_wrong_are_refused(fp8d, tmp_path):
    model = saved("llama", tmp_path / "in")
    fp8d.convert(tmp_path / "in", tmp_path / "out")
    name, weight = "model.layers.0.mlp.up_proj.weight", torch.ones(384, 256)
    others = [(name.replace("0", "1"), weight), (name.replace("up", "gate"), weight)]
    wrong = {
        "holds NaN or Inf": {name: weight / 0},
        "is empty": {name: torch.empty(0)},
        "PEFT adapter": {name.replace(".weight", ".base_layer.weight"): weight},
        "the reference has no actor": {f"actor.{name}": weight},
        "must follow each other": [(name, weight), *others],
        "pairs of a name and a tensor": model.parameters(),
    }
    for message, tensors in wrong.items():
        with pytest.raises((TypeError, ValueError), match=message):
            list(fp8d.convert_tensors(tensors, like=tmp_path / "out"))


@pytest.mark.parametrize("as_numpy", [False, True])
def test_experts_too_small_for_a_tensor_scale_of_one_are_refused(fp8d, tmp_path, as_numpy):
    model = saved("qwen3_moe", tmp_path / "in").float()
    name = "model.layers.1.mlp.experts.down_proj"
    tensors = {n: t.numpy() if as_numpy else t for n, t in model.state_dict().items()}
    plain = dict(fp8d.convert_tensors(tensors, model.config, "nvfp4"))
    tensors[name] *= 1e-3
    with pytest.raises(ValueError, match=f"{name}: .* without a tensor scale"):
        list(fp8d.convert_tensors(tensors, model.config, "nvfp4"))
    served = dict(fp8d.convert_tensors(tensors, model.config, "nvfp4", loader="vllm"))
    assert served.keys() == plain.keys()
