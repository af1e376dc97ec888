"""Tensors and arrays whose memory is not simply their values, as inputs and as outputs."""

import pytest

import fp8d
from fp8d import op

np = pytest.importorskip("numpy")
ml_dtypes = pytest.importorskip("ml_dtypes")
torch = pytest.importorskip("torch")

VALUES = [[1.0, -2.0], [4.0, -7.0]]
FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16]


@pytest.fixture(autouse=True)
def fast_path(client):
    """The C half reads tensors by itself only after a first call has shown PyTorch to it."""
    client.l2norm(torch.ones(1))


@pytest.mark.parametrize("kind", FLOATS)
def test_arrays_of_the_other_byte_order(client, kind):
    swapped = np.dtype(kind).newbyteorder()
    x = np.array(VALUES, kind).astype(swapped)
    for _ in range(2):  # the second round finds what the first has cached
        q = client.quantize(x)
        assert q.data.astype("f4").tolist() == [[64, -128], [256, -448]]
        made, asked = client.dequantize(q), client.dequantize(q, swapped)
        given = client.dequantize(q, kind, out=client.empty((2, 2), swapped))
        for result in (made, asked, given):
            assert (result.dtype, result.tobytes()) == (swapped, x.tobytes())
        client.scale(given, 2)
        assert given.astype("f4").tolist() == [[2, -4], [8, -14]]


def test_scales_counters_and_resident_tensors_of_the_other_byte_order(client):
    f32, i64 = np.dtype("f4").newbyteorder(), np.dtype("i8").newbyteorder()
    x, step = np.array(VALUES, f32), np.array([255], i64)
    assert client.transpose(x).tolist() == x.T.tolist()
    scale, inverse = client.compute_scale(client.amax(x, out=np.zeros((), f32)))
    assert (scale, inverse) == (64, 1 / 64)
    q = fp8d.Quantized(client.quantize(x).data, inverse.astype(f32))
    assert client.dequantize(q, np.float32).tolist() == VALUES
    client.run(op("advance", x=step))
    assert step == 256
    client.create("swapped", (2, 2), f32)
    client.write("swapped", x)
    read = client.read("swapped", f32)
    client.free("swapped")
    assert (read.dtype, read.tolist()) == (f32, VALUES)


NEGATED = {
    "one imaginary part": lambda x: torch.complex(x, -x)[0, :1].conj().imag,
    "imaginary parts": lambda x: torch.complex(x, -x).conj().imag,
    "contiguous": lambda x: torch._neg_view(-x),
    "parameter": lambda x: torch.nn.Parameter(torch._neg_view(-x)),
}


@pytest.mark.parametrize("form", NEGATED)
def test_lazily_negated_tensors(client, device, form):
    x = NEGATED[form](torch.tensor(VALUES, device=device))
    expected = x.detach().clone()
    assert x.is_neg() and expected.flatten()[0] == 1
    torch.testing.assert_close(client.dequantize(client.quantize(x)), expected)
    version = x._version
    client.scale(expected, 3, out=x)
    client.scale(x, 2)
    assert torch.equal(x, 6 * expected) and x._version > version


def test_a_view_and_its_negation_do_not_share_a_copy(client):
    z = torch.tensor([1 + 2j, 3 + 4j])
    each = torch.empty(2)
    client.mean([z.imag, z.conj().imag], each=each)
    assert each.tolist() == [3, -3]


def test_conjugated_tensors_are_refused(client):
    with pytest.raises(ValueError, match=r"no dtype torch\.complex64"):
        client.l2norm(torch.tensor([1 + 2j]).conj())


@pytest.mark.parametrize("first", [0, 2])
def test_zero_tensors_are_zeros_and_read_only(client, first):
    zeros = torch._efficientzerotensor(6)[first:]
    assert client.l2norm([zeros, torch.tensor([3.0])]) == 3
    assert client.dequantize(client.quantize(zeros)).tolist() == [0] * (6 - first)
    with pytest.raises(ValueError, match="read-only"):
        client.scale(torch.ones(6 - first), 2, out=zeros)


def test_a_write_to_a_lazy_clone_spares_its_source(client):
    source = torch.ones(4)
    clone = torch._lazy_clone(source)
    client.scale(clone, 2)
    assert (source.tolist(), clone.tolist()) == ([1] * 4, [2] * 4)


def freed(first):
    whole = torch.ones(4 + first)
    view = whole[first:]
    whole.untyped_storage().resize_(0)
    return view


def fake():
    with torch._subclasses.FakeTensorMode():
        return torch.ones(4)


def wrapper():
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
            raise AssertionError(f"{function} was run on a tensor that must be refused")

    return torch.Tensor._make_wrapper_subclass(Wrapper, (4,))


NO_MEMORY = {
    "freed": (lambda: freed(0), "no memory"),
    "view of freed": (lambda: freed(4), "no memory"),
    "functional": (lambda: torch._to_functional_tensor(torch.ones(4)), "no memory"),
    "fake": (fake, "FakeTensor wraps other tensors or has no values"),
    "wrapper": (wrapper, "Wrapper wraps other"),
    "float8": (lambda: fp8d.Float8Tensor.quantize(torch.ones(4)), "Float8Tensor wraps other"),
    "meta": (lambda: torch.ones(4, device="meta"), "on meta"),
    "coo": (lambda: torch.ones(4).to_sparse(), "not torch.sparse_coo"),
    "csr": (lambda: torch.ones(2, 2).to_sparse_csr(), "not torch.sparse_csr"),
    "nested": (lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(3)]), "nested"),
}


@pytest.mark.filterwarnings("ignore:.*(prototype|beta)")
@pytest.mark.parametrize("form", NO_MEMORY)
def test_tensors_without_memory_of_their_own_are_refused(client, form):
    make, message = NO_MEMORY[form]
    x, plain = make(), torch.ones(4)
    calls = [
        lambda: client.l2norm([x]),
        lambda: client.l2norm(x),
        lambda: client.quantize(x),
        lambda: client.amax(x),
        lambda: client.transpose(x),
        lambda: client.scale(plain, 2, out=x),
        lambda: client.dequantize(client.quantize(plain), out=x),
    ]
    for call in calls:
        with pytest.raises(TypeError, match=message):
            call()


@pytest.mark.parametrize("transform", [torch.vmap, torch.func.grad, torch.func.functionalize])
def test_the_arguments_of_a_transformed_function_are_refused(client, transform):
    with pytest.raises(TypeError, match="no memory"):
        transform(lambda x: client.l2norm([x]))(torch.ones(2, 3))


def test_elements_that_share_memory_are_an_input_but_no_output(client):
    array = np.ones(4, np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(array, 2, writeable=True)
    for x in (torch.ones(2).expand(3, 2), torch.ones(4).unfold(0, 2, 1), windows):
        assert client.mean([x]) == 1
        with pytest.raises(ValueError, match="share memory"):
            client.scale([x], 2)
    grid = torch.ones(3, 5)
    client.scale(grid[:, ::2].T, 2)
    assert grid.tolist() == [[2, 1, 2, 1, 2]] * 3


@pytest.mark.parametrize("make", [torch.tensor, lambda values: np.array(values, "f4")])
def test_a_write_that_a_copy_would_miss_is_refused(client, make):
    def double(x):
        return op("scale", x=x, out=x, factor=2)

    x = make(VALUES)
    for batch in (
        [double(x), op("l2norm", x=x.T, total=float)],
        [double(x[:, 0]), op("l2norm", x=x, total=float)],
        [double(x[:, 0]), double(x.T)],
        [double([x[:, 1], x[0]])],
    ):
        with pytest.raises(ValueError, match="another view"):
            client.run(batch)
        assert x.tolist() == VALUES

    client.run([double(x[:, 0]), double(x[:, 1]), double(x[:, 0])])  # these share no element
    assert x.tolist() == [[4, -4], [16, -14]]
    assert client.run([op("mean", x=x.T, total=float), double(x)]) == 0.5  # read before the write
    client.scale(x.T, 0.5, out=x)
    assert x.tolist() == [[4, 16], [-4, -14]]
