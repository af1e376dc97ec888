"""FP4 against torchao, ml_dtypes, compressed-tensors, llm-compressor and transformers."""

import json
import os
import re

import pytest

torch = pytest.importorskip("torch")
ml_dtypes = pytest.importorskip("ml_dtypes")
transformers = pytest.importorskip("transformers")
llmcompressor = pytest.importorskip("llmcompressor")
safetensors = pytest.importorskip("safetensors.torch")
mx_tensor = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
nv_tensor = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
mx_utils = pytest.importorskip("torchao.prototype.mx_formats.utils")

SIZES = {"vocab_size": 96, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
OWN_SIZES = {
    "llama": {},
    "qwen2_moe": {
        "num_experts": 2,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 64,
        "shared_expert_intermediate_size": 64,
    },
    "gpt_oss": {"num_local_experts": 2, "num_experts_per_tok": 2},
}


@pytest.fixture(scope="module")
def fp8d(build_dir):
    os.environ.setdefault("FP8D_LIBRARY", str(build_dir / "lib" / "libfp8d.so"))
    return pytest.importorskip("fp8d")


def same(a, b):
    return torch.equal(*(t.reshape(-1).view(torch.uint8) for t in (a, b)))


def weights(spread):
    """Rows whose sizes differ by up to 2^spread."""
    torch.manual_seed(0)
    return (torch.randn(200, 512) * 2 ** (-spread * torch.rand(200, 1))).bfloat16()


def test_every_bf16_is_cast_as_by_ml_dtypes(fp8d):
    x = torch.arange(-(2**15), 2**15).short().view(torch.bfloat16).nan_to_num(0, 6, -6)
    codes = x.float().numpy().astype(ml_dtypes.float4_e2m1fn).view("u1")
    out = torch.empty(2**15, dtype=torch.float4_e2m1fn_x2)
    fp8d.default_client().run(fp8d.op("quantize", x=x, out=out, scale=torch.ones(())))
    assert same(out, torch.from_numpy(codes[::2] | codes[1::2] << 4))


@pytest.mark.parametrize("mode", ["RCEIL", "FLOOR"])
def test_mxfp4_has_the_bytes_of_torchao(fp8d, mode):
    x, client = weights(40), fp8d.default_client()
    scales, codes = mx_tensor.to_mx(
        x, torch.float4_e2m1fn_x2, 32, mx_tensor.ScaleCalculationMode[mode]
    )
    q = client.quantize(x, "e2m1", "mx", mx_floor=mode == "FLOOR", swizzle=True)
    assert same(q.data, codes)
    assert same(q.scale_inv, mx_utils.to_blocked(scales.view(200, 16)))


def test_nvfp4_has_the_bytes_of_torchao_where_the_rules_agree(fp8d):
    """torchao rounds in another order, which a tensor scale of 2^n hides, and has no subnormal
    scales."""
    x = weights(8)
    x[0, 0] = 2688 / 2**9
    scales, codes = nv_tensor.nvfp4_quantize(x, 16, torch.tensor(2.0**-9))
    q = fp8d.default_client().quantize(x, "e2m1")
    assert q.global_scale_inv == 2**-9
    assert same(q.scale_inv, scales)
    assert same(q.data, codes)


def saved(model_type, directory):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SIZES, **OWN_SIZES[model_type])
    model = transformers.AutoModelForCausalLM.from_config(config).bfloat16()
    model.save_pretrained(directory)
    return model


def loaded_weights(directory):
    model, keys = transformers.AutoModelForCausalLM.from_pretrained(
        directory, dtype="bfloat16", output_loading_info=True
    )
    # transformers ignores the tensor scales of experts, which is why convert makes them 1.
    ignored = re.compile(r"\.experts\.\d+\.\w+\.weight_global_scale$")
    assert [name for names in keys.values() for name in names if not ignored.search(name)] == []
    assert model(torch.arange(8)[None]).logits.isfinite().all()
    return model.state_dict()


def assert_loads_as_dequantized(fp8, directory, tolerance=2**-6):
    """compressed-tensors rounds a scale to bf16 before it applies it."""
    fp8("verify", directory)
    fp8("dequantize", directory, directory.with_name("back"))
    got = loaded_weights(directory)
    for name, wanted in loaded_weights(directory.with_name("back")).items():
        torch.testing.assert_close(got[name], wanted, rtol=tolerance, atol=0, msg=name)


@pytest.mark.parametrize("model_type", ["llama", "qwen2_moe"])
@pytest.mark.parametrize(
    "options",
    [
        "--scheme nvfp4",
        "--scheme mxfp4",
        "--scheme nvfp4 --exclude experts",
        "--scheme nvfp4 --scheme-for self_attn=dynamic",
        "--scheme-for mlp=mxfp4 --scheme-for o_proj=nvfp4",
        "--scheme mxfp4 --scheme-for shared_expert=dynamic --scheme-for layers.0.self_attn=mx",
    ],
)
def test_transformers_loads_what_convert_writes(fp8, tmp_path, model_type, options):
    saved(model_type, tmp_path / "in")
    fp8("convert", tmp_path / "in", tmp_path / "out", *options.split())
    fp8("compare", tmp_path / "in", tmp_path / "out", "--max-error", 0.125)
    assert_loads_as_dequantized(fp8, tmp_path / "out")


@pytest.mark.parametrize("scheme", ["NVFP4A16", "MXFP4A16"])
def test_llm_compressor_is_read_and_followed(fp8, tmp_path, scheme):
    source, peer, ours = (tmp_path / name for name in ("in", "peer", "ours"))
    saved("llama", source)
    ignore = ["lm_head", "re:.*embed_tokens"]
    llmcompressor.model_free_ptq(source, peer, scheme=scheme, ignore=ignore, device="cpu")
    assert_loads_as_dequantized(fp8, peer)
    fp8("convert", source, ours, "--like", peer)
    files = [safetensors.load_file(each / "model.safetensors") for each in (peer, ours)]
    forms = [{name: (t.dtype, t.shape) for name, t in file.items()} for file in files]
    assert forms[0] == forms[1]
    errors = [json.loads(fp8("compare", source, d, "--json"))["relative_rms"] for d in (ours, peer)]
    assert errors[0] < errors[1]


def make_gpt_oss_reference(source, out):
    """The layout of OpenAI's release, with zeros for its codes."""
    tensors = safetensors.load_file(source / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, depth, width = tensors.pop(name).shape
        tensors[f"{name}_blocks"] = torch.zeros(experts, width, depth // 32, 16, dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.zeros(experts, width, depth // 32, dtype=torch.uint8)
    out.mkdir()
    safetensors.save_file(tensors, out / "model.safetensors")
    kept = [
        "model.layers.*.self_attn",
        "model.layers.*.mlp.router",
        "model.embed_tokens",
        "lm_head",
    ]
    section = {"quant_method": "mxfp4", "modules_to_not_convert": kept}
    config = json.loads((source / "config.json").read_text()) | {"quantization_config": section}
    (out / "config.json").write_text(json.dumps(config))


def assert_tensors_are_those_of(tensors, directory):
    wanted = safetensors.load_file(directory / "model.safetensors")
    assert {n: (t.dtype, t.shape) for n, t in tensors.items()} == {
        n: (t.dtype, t.shape) for n, t in wanted.items()
    }
    assert [name for name in wanted if not same(tensors[name], wanted[name])] == []


def test_transformers_loads_gpt_oss(fp8, fp8d, tmp_path):
    source, reference, out = (tmp_path / name for name in ("in", "reference", "out"))
    model = saved("gpt_oss", source)
    make_gpt_oss_reference(source, reference)
    fp8("convert", source, out, "--like", reference)
    fp8("compare", source, out, "--max-error", 0.115)
    assert_loads_as_dequantized(fp8, out, tolerance=0)
    assert_tensors_are_those_of(dict(fp8d.convert_tensors(model.state_dict(), like=out)), out)


@pytest.mark.filterwarnings("ignore:.*tensor scale is 1")
@pytest.mark.parametrize("search", [True, False])
def test_a_trainers_tensors_take_mixed_schemes(fp8d, tmp_path, search):
    model = saved("qwen2_moe", tmp_path / "in")
    options = {"scheme": "nvfp4", "scheme_for": {"o_proj": "dynamic"}, "search": search}
    fp8d.convert(tmp_path / "in", tmp_path / "out", **options)
    tensors = fp8d.convert_tensors(model.named_parameters(), model.config, **options)
    assert_tensors_are_those_of(dict(tensors), tmp_path / "out")
