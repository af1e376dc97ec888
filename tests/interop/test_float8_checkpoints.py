"""Other libraries' checkpoints of Float8Tensor weights hold the values."""

import os
import weakref

import pytest

import support

os.environ["FP8D_LIBRARY"] = support.LIBRARY
os.environ.pop("FP8D_SERVER", None)
torch = pytest.importorskip("torch")

import torch.distributed.checkpoint as dcp  # noqa: E402

from float8_support import float8_linear, random_float8  # noqa: E402 - it needs FP8D_LIBRARY
from fp8d import Float8Tensor  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


@pytest.mark.parametrize("is_async", [False, True])
def test_distributed_checkpoint(tmp_path, is_async):
    state = {
        "whole": random_float8("mx", torch.bfloat16, heuristic="performance"),
        "parameter": float8_linear().weight,
        "view": random_float8().T[5:],
        "scalar": Float8Tensor.quantize(torch.tensor(3.0)),
    }
    wanted = {name: tensor.detach().dequantize() for name, tensor in state.items()}
    saving = (dcp.async_save if is_async else dcp.save)(state, checkpoint_id=tmp_path)
    for tensor in state.values():  # training goes on while the file is written
        tensor.data.zero_()
    if is_async:
        saving.result()
    plain = {name: torch.zeros_like(values) for name, values in wanted.items()}
    dcp.load(plain, checkpoint_id=tmp_path)
    torch.testing.assert_close(plain, wanted, rtol=0, atol=0)
    dcp.load({"whole": state["whole"]}, checkpoint_id=tmp_path)
    assert torch.equal(state["whole"], wanted["whole"])


def test_safetensors(tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    whole = random_float8()
    state = {"top": whole[:3], "bottom": whole[3:], "half": random_float8("mx", torch.float16)}
    for _ in range(2):  # the second file must hold the later values
        safetensors.save_file(state, tmp_path / "file")
        wanted = {name: tensor.dequantize() for name, tensor in state.items()}
        torch.testing.assert_close(safetensors.load_file(tmp_path / "file"), wanted, rtol=0, atol=0)
        whole.neg_()


def test_safetensors_finds_tied_weights(tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    model = torch.nn.ModuleList([float8_linear(), float8_linear()])
    model[1].weight = model[0].weight
    safetensors.save_model(model, tmp_path / "file")
    saved = safetensors.load_file(tmp_path / "file")
    assert saved.keys() == {"0.weight", "0.bias", "1.bias"}
    assert torch.equal(saved["0.weight"], model[0].weight)


def test_the_copy_of_the_values_goes_with_the_state_dict():
    safetensors = pytest.importorskip("safetensors.torch")
    layer = float8_linear()
    state = layer.state_dict()
    safetensors.save(state)
    copy = weakref.ref(state["weight"]._host_copy)
    del state
    assert copy() is None


@pytest.mark.parametrize("shard_size", ["1GB", "20KB"])
def test_save_pretrained(tmp_path, shard_size):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=50, n_positions=16, n_embd=32, n_layer=2, n_head=2)
    model = transformers.GPT2LMHeadModel(config)
    for module in model.transformer.modules():
        if getattr(module, "weight", torch.empty(0)).ndim == 2:
            module.weight = torch.nn.Parameter(Float8Tensor.quantize(module.weight, scaling="row"))
    model.lm_head.weight = model.transformer.wte.weight
    model.save_pretrained(tmp_path, max_shard_size=shard_size)
    loaded = transformers.GPT2LMHeadModel.from_pretrained(tmp_path)
    assert loaded.lm_head.weight is loaded.transformer.wte.weight
    for name, tensor in model.state_dict().items():
        assert torch.equal(loaded.state_dict()[name], tensor), name
    assert isinstance(model.lm_head.weight, Float8Tensor)
