"""Tests the package in this tree against the build in FP8D_BUILD_DIR, without installing it."""

import os

import pytest

import support

os.environ["FP8D_LIBRARY"] = support.LIBRARY
os.environ.pop("FP8D_SERVER", None)
# This cache would give back graphs that were traced through an earlier version of Float8Tensor.
os.environ["TORCHINDUCTOR_AUTOGRAD_CACHE"] = "0"


@pytest.fixture(scope="session")
def shared_daemon():
    with support.start_daemon() as daemon:
        yield daemon


@pytest.fixture
def own_daemon():
    """One that the test may stop or kill."""
    with support.start_daemon() as daemon:
        yield daemon


@pytest.fixture(scope="session", params=["embedded", "local", "grpc"])
def client(request):
    import fp8d  # noqa: PLC0415 - it needs FP8D_LIBRARY

    address = request.param
    if address != "embedded":
        address = getattr(request.getfixturevalue("shared_daemon"), address)
    with fp8d.connect(address) as opened:
        yield opened


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    torch.manual_seed(0)
    return request.param
