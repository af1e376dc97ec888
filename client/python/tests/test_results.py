"""Large results, which lie in buffers from the client's pool."""

import copy
import gc
import io
import os
import pickle
import signal

import pytest

import fp8d
from support import run_python

np = pytest.importorskip("numpy")
torch = pytest.importorskip("torch")

SHAPE = (1024, 1024)


@pytest.fixture(params=["embedded", "local"])
def new_client(request, shared_daemon):
    """One whose pool is empty."""
    with fp8d.connect(getattr(shared_daemon, request.param, request.param)) as client:
        yield client


def weights(seed=0):
    return torch.randn(SHAPE, generator=torch.Generator().manual_seed(seed))


def same(a, b):
    return torch.equal(a.view(torch.uint8), b.view(torch.uint8))


@pytest.mark.parametrize("scaling", ["row", "mx"])
def test_a_pooled_result_has_the_bytes_of_a_given_one(client, scaling):
    x = weights()
    client.quantize(weights(1), scaling=scaling, transpose=True)  # leaves dirty buffers
    q = client.quantize(x, scaling=scaling, transpose=True)
    given = client.quantize(x, scaling=scaling, out=torch.empty(SHAPE, dtype=q.data.dtype))
    assert same(q.data, given.data) and same(q.transposed, given.data.T.contiguous())
    assert torch.equal(client.dequantize(q), client.dequantize(given, out=torch.empty(SHAPE)))


def test_memory_is_used_again_only_once_its_last_view_is_gone(new_client):
    client = new_client
    q = client.quantize(weights())
    row, address = q.data[3], q.data.data_ptr()
    expected = row.clone()
    del q
    later = [client.quantize(weights(1)) for _ in range(3)]
    assert same(row, expected) and address not in [each.data.data_ptr() for each in later]
    del row
    assert client.quantize(weights(2)).data.data_ptr() == address


def test_a_new_result_cannot_be_skipped(client):
    x, skip = weights(), torch.ones(1, dtype=torch.int32)
    q = client.quantize(x)
    codes = q.data.clone()
    for call, given in ((client.quantize, x), (client.convert, q), (client.compute_scale, x)):
        with pytest.raises(ValueError, match="unwritten"):
            call(given, skip=skip)
    assert same(client.quantize(weights(1), out=q, skip=skip).data, codes)


def test_arrays_are_pooled_too(new_client):
    client = new_client
    x = weights().numpy()
    values = client.dequantize(client.quantize(x))
    assert values.flags.writeable and values.flags.c_contiguous and values.shape == SHAPE
    assert np.abs(values - x).max() < 0.25
    address = values.ctypes.data
    del values
    assert client.dequantize(client.quantize(x)).ctypes.data == address


def test_a_result_is_an_ordinary_tensor(client):
    values = client.dequantize(client.quantize(weights()))
    expected = values.clone()
    assert values._base is None and values.untyped_storage().nbytes() == values.nbytes
    saved = io.BytesIO()
    torch.save(values, saved)
    saved.seek(0)
    for other in (torch.load(saved), copy.deepcopy(values), pickle.loads(pickle.dumps(values))):
        assert torch.equal(other, expected)
    assert torch.equal(values.share_memory_(), expected)
    parameter = torch.nn.Parameter(client.dequantize(client.quantize(weights())))
    parameter.square().sum().backward()
    assert torch.equal(parameter.grad, 2 * expected)


def test_results_neither_keep_the_link_open_nor_go_with_it(own_daemon):
    with fp8d.connect(own_daemon.local) as client:
        q = client.quantize(weights())
        expected = q.data.clone()
    del client
    gc.collect()
    own_daemon.process.terminate()
    own_daemon.process.wait()
    assert same(q.data, expected)


FORK = """
import os, sys, numpy, fp8d
client = fp8d.connect(sys.argv[1], threads=1)
q = client.quantize(numpy.ones((1024, 1024), "f4"))
read, write = os.pipe()
if os.fork() == 0:
    os.read(read, 1)
    print(set(fp8d.connect("embedded").dequantize(q).flat) == {1}, flush=True)
    os._exit(0)
del q
q = client.quantize(numpy.zeros((1024, 1024), "f4"))
os.write(write, b"x")
os.wait()
"""


def test_a_child_keeps_the_results_that_it_was_forked_with(own_daemon):
    assert run_python("-c", FORK, own_daemon.local).split() == ["True"]


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_timeout_holds_while_the_daemon_is_stalled(own_daemon, is_warm):
    x = weights()
    client = fp8d.connect(own_daemon.local, timeout=2)
    if is_warm:
        client.quantize(x)
    own_daemon.process.send_signal(signal.SIGSTOP)
    os.waitpid(own_daemon.process.pid, os.WUNTRACED)
    with pytest.raises(TimeoutError):
        client.quantize(x)
    own_daemon.process.send_signal(signal.SIGCONT)
    assert same(client.quantize(x).data, fp8d.connect("embedded").quantize(x).data)
