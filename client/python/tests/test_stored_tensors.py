"""The Float8Tensors that earlier releases saved open whole, with the values that they held.

The files in `1` were written by fp8d 0.1.0 with PyTorch 2.7. They are never regenerated.
"""

import pytest

import fp8d
from support import PYTHON_DIR, bits

torch = pytest.importorskip("torch")
Float8Tensor = fp8d.Float8Tensor
STORED = PYTHON_DIR.parents[1] / "tests" / "compat" / "stored" / "1" / "python" / "tensor"


def load(name, weights_only=True):
    return torch.load(STORED / name, weights_only=weights_only)


@pytest.mark.parametrize("weights_only", [True, False])
def test_tensors_parameters_and_views(weights_only):
    tensors, wanted = load("tensors.pt", weights_only), load("tensors.wanted.pt")
    assert tensors.keys() == wanted.keys() and len(wanted) == 14
    for name, tensor in tensors.items():
        facts = wanted[name]
        assert isinstance(tensor, Float8Tensor), name
        assert bits(tensor.dequantize()) == bits(facts["values"]), name
        assert bits(tensor.codes) == bits(facts["codes"]), name
        assert tensor.codes.dtype == getattr(torch, f"float8_{facts['format']}"), name
        assert tensor.dtype == facts["values"].dtype, name
        for member in ("scaling", "heuristic", "requires_grad"):
            assert getattr(tensor, member) == facts[member], (name, member)
        assert isinstance(tensor, torch.nn.Parameter) == facts["is_parameter"], name


@pytest.mark.parametrize("name", ["row", "column", "group", "block", "mx", "tile"])
def test_new_values_are_cast_by_the_saved_rule(name):
    tensor, facts = load("tensors.pt")[name], load("tensors.wanted.pt")[name]
    values = facts["values"] / 64  # so small that the saved epsilon decides the scale
    options = {option: facts[option] for option in ("format", "scaling", "pow2", "epsilon")}
    expected = fp8d.default_client().quantize(values, transpose=True, **options)
    tensor.copy_(values)
    assert bits(tensor.codes) == bits(expected.data)
    assert bits(tensor.scale_inv) == bits(expected.scale_inv)
    assert bits(tensor.transposed().data) == bits(expected.transposed)


def test_views_still_share_their_codes():
    tensors = load("tensors.pt")
    for name in ("row", "tile", "tensor"):
        tensors[name].zero_()
    for name in ("row[1]", "tile.T", "tensor[1:, ::2]"):
        assert tensors[name].count_nonzero() == 0, name


def test_a_state_dict_and_a_module():
    wanted = load("module.wanted.pt")
    layer = torch.nn.Linear(8, 3)
    layer.weight = torch.nn.Parameter(Float8Tensor.quantize(layer.weight, "e4m3fn", "row"))
    layer.load_state_dict(load("state_dict.pt"))
    x = torch.eye(8)
    for module in (layer, load("module.pt", weights_only=False)):
        assert isinstance(module.weight, Float8Tensor) and module.weight.requires_grad
        assert bits(module.weight.dequantize()) == bits(wanted["weight"])
        assert torch.equal(module(x), torch.nn.functional.linear(x, **wanted))
