"""PyTorch's own samples for each of its operators, with Float8Tensors in place of plain ones.

Each call runs twice: on Float8Tensors, and on plain tensors that hold their dequantized values. It
is right if the results agree, and if each operand that it wrote holds the cast of what the plain
one holds. It may raise instead. It must never be wrong.
"""

import collections
import functools
import itertools
import os
import warnings

import pytest

import support

os.environ["FP8D_LIBRARY"] = support.LIBRARY
os.environ.pop("FP8D_SERVER", None)
torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")

from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only  # noqa: E402

from fp8d import Float8Tensor  # noqa: E402 - it needs FP8D_LIBRARY

SAMPLES = 8
"""Of each operator, spread over its first 64."""
SCALINGS = {"tensor": "tensor", "tiles": (2, 2)}
LEAST_RIGHT = {"functional": 0.97, "in place": 0.9, "out": 0.97}
"""The share of the operators. The others change a tensor's shape, or read its memory as it lies."""
UNINITIALIZED = {"empty", "empty_like", "empty_permuted", "empty_strided"}
UNINITIALIZED |= {"new_empty", "new_empty_strided"}


def is_dense_f32(leaf):
    is_dense = isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided
    return is_dense and leaf.dtype == torch.float32


def copied(operands):
    return tree_map_only(torch.Tensor, torch.clone, operands)


def functional(op, x, args, kwargs, out=None):
    return op.op(x, *args, **kwargs)


def in_place(op, x, args, kwargs, out=None):
    return op.inplace_variant(x, *args, **kwargs)


def with_out(op, x, args, kwargs, out):
    return op.op(x, *args, **kwargs, out=out)


VARIANTS = {
    "functional": (functional, lambda op: True),
    "in place": (in_place, lambda op: op.inplace_variant is not None),
    "out": (with_out, lambda op: op.supports_out),
}


class Trial:
    """One call on one sample."""

    def __init__(self, scaling, op, call):
        self.scaling, self.op, self.call = scaling, op, call

    def cast(self, values):
        return Float8Tensor.quantize(values, "e4m3fn", self.scaling)

    def plain(self, tensor):
        return tensor.dequantize() if isinstance(tensor, Float8Tensor) else tensor.clone()

    def run(self, call, operands):
        torch.manual_seed(0)
        return call(self.op, *operands)

    def verdict(self, sample):
        """Right, raises or wrong, with the reason; None if the sample does not test the class."""
        operands = copied([sample.input, sample.args, sample.kwargs])
        try:
            if self.call is with_out:
                result = self.run(functional, copied(operands))
                out = tree_map_only(torch.Tensor, lambda t: t.new_ones(t.shape), result)
                operands.append(tuple(out) if isinstance(out, tuple) else out)
            if not any(map(is_dense_f32, tree_leaves(operands))):
                return None
        except Exception:
            return None
        ours = tree_map(lambda leaf: self.cast(leaf) if is_dense_f32(leaf) else leaf, operands)
        theirs = tree_map_only(torch.Tensor, self.plain, ours)
        before = tree_map_only(torch.Tensor, self.plain, ours)
        try:
            wanted = self.run(self.call, theirs)
        except Exception:  # rounding can spoil a sample, such as a matrix that must be invertible
            return None
        try:
            got = self.run(self.call, ours)
        except Exception as error:
            return "raises", f"{type(error).__name__}: {error}"
        if sample.kwargs.get("max_norm") is not None:
            # An embedding writes its table, and then looks up the rows, which are FP8 again.
            x, args, kwargs = tree_map_only(torch.Tensor, self.plain, ours)
            wanted = self.run(self.call, [x, args, kwargs | {"max_norm": None}])
        try:
            self.compare(got, wanted, *map(tree_leaves, (ours, theirs, before)))
        except AssertionError as error:
            return "wrong", str(error)
        return "right", ""

    def compare(self, got, wanted, ours, theirs, before):
        written = set()
        for mine, plain, old in zip(ours, theirs, before, strict=True):
            if isinstance(mine, Float8Tensor) and not is_same(plain, old):
                written.add(mine._storage)
                self.assert_holds_cast(mine, plain)
            elif isinstance(mine, torch.Tensor):
                assert_close(self.plain(mine), plain)
        for mine, plain in zip(tree_leaves(got), tree_leaves(wanted), strict=True):
            if isinstance(mine, Float8Tensor) and mine._storage in written:
                assert mine.shape == plain.shape
            elif self.op.name in UNINITIALIZED:
                assert (mine.shape, mine.dtype) == (plain.shape, plain.dtype)
            else:
                assert_close(mine.dequantize() if isinstance(mine, Float8Tensor) else mine, plain)

    def assert_holds_cast(self, mine, plain):
        """Kernels may differ in the last bits, and a value near a tie can then go either way."""
        assert mine.shape == plain.shape
        values, cast = mine.dequantize(), self.cast(plain).dequantize()
        is_tie = ((values - plain).abs() - (cast - plain).abs()).abs() <= 1e-4 * plain.abs()
        assert_close(torch.where(is_tie, cast, values), cast)


def is_same(one, other):
    return one.shape == other.shape and bool(one.isclose(other, 0, 0, equal_nan=True).all())


def assert_close(got, wanted):
    are_dense = is_dense_f32(got) and is_dense_f32(wanted)
    if are_dense and torch.equal(got, wanted):  # the usual case, and far quicker
        return
    if isinstance(wanted, torch.Tensor | float | complex):
        torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-5, equal_nan=True)
    else:
        assert got == wanted


@functools.cache
def samples_of(index):
    op = op_db[index]
    torch.manual_seed(0)
    samples = list(itertools.islice(op.sample_inputs("cpu", torch.float32), 64))
    return samples[:: -(-len(samples) // SAMPLES) or 1]


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_no_operator_is_wrong(variant, scaling, capsys):
    call, has_variant = VARIANTS[variant]
    outcomes = collections.defaultdict(dict)
    for index, op in enumerate(op_db):
        if not (has_variant(op) and op.supports_dtype(torch.float32, "cpu")):
            continue
        trial = Trial(SCALINGS[scaling], op, call)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            verdicts = dict(filter(None, map(trial.verdict, samples_of(index))))
        worst = next((each for each in ("wrong", "raises", "right") if each in verdicts), None)
        if worst:
            outcomes[worst][f"{op.name} {op.variant_test_name}".strip()] = verdicts[worst]
    right, raises, wrong = (outcomes[each] for each in ("right", "raises", "wrong"))
    with capsys.disabled():
        print(
            f"\nPyTorch {torch.__version__}, {variant}, scaled by {scaling}: {len(right)} right, "
            f"{len(raises)} raise, {len(wrong)} wrong. These raise: {', '.join(raises) or 'none'}"
        )
    assert not wrong, "\n".join(f"{name}: {reason}" for name, reason in wrong.items())
    assert len(right) >= max(100, LEAST_RIGHT[variant] * (len(right) + len(raises))), raises
