"""Where a client goes, and which device it means. None of these needs a GPU."""

from types import SimpleNamespace

import pytest

import fp8d
from fp8d import _client, _cuda, _default, _memory


def test_connect_goes_to_fp8d_server_unless_it_is_given_an_address(shared_daemon, monkeypatch):
    embedded, served = (fp8d.connect(to).status()["tenant"] for to in (None, shared_daemon.local))
    assert embedded != served
    monkeypatch.setenv("FP8D_SERVER", shared_daemon.local)
    assert fp8d.connect().status()["tenant"] == served
    assert fp8d.connect("embedded").status()["tenant"] == embedded
    monkeypatch.setenv("FP8D_SERVER", f"{shared_daemon.local}.absent")
    with pytest.raises(fp8d.UnavailableError):
        fp8d.connect()


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def opened(monkeypatch):
    """The devices that the library is asked to open, in place of opening them."""
    devices = []

    def link(address, threads, device, *options):
        devices.append(device)
        return SimpleNamespace(defaults=lambda: ("f32", "e4m3fn"))

    monkeypatch.setattr(_client.native, "Link", link)
    monkeypatch.setattr(_default, "_opened", [])
    return devices


def set_current_gpu(monkeypatch, torch, index):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: index is not None)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: index)


def test_a_gpu_with_no_index_is_the_current_one(torch, opened, monkeypatch):
    for index in (None, 3):
        set_current_gpu(monkeypatch, torch, index)
        for device in ("cuda", torch.device("cuda"), torch.device("cuda", 1)):
            fp8d.connect(device=device)
    assert opened == ["cuda:0", "cuda:0", "cuda:1", "cuda:3", "cuda:3", "cuda:1"]


def test_one_default_client_serves_every_device(torch, opened):
    names = (None, "cpu", "cuda", torch.device("cpu"), torch.device("cuda", 1))
    assert len({fp8d.default_client(name) for name in names}) == 1
    assert opened == [None]


def test_pytorch_has_what_the_binding_takes_from_it(torch):
    built_for_gpus = torch.version.cuda is not None
    assert _cuda.find_allocator() == built_for_gpus
    assert hasattr(torch._C, "_cuda_getCurrentRawStream") == built_for_gpus


def test_empty_takes_the_engine_s_gpu_by_its_index_too(torch, monkeypatch):
    class OnSecondGpu(torch.Tensor):
        device = torch.device("cuda", 1)

        def get_device(self):
            return 1

    link = SimpleNamespace(
        defaults=lambda: ("f32", "e4m3fn"),
        alloc=lambda size, on_gpu: SimpleNamespace(address=lambda: 0) if on_gpu else None,
    )
    memory = torch.zeros(8, dtype=torch.uint8).as_subclass(OnSecondGpu)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(_memory._DeviceBytes, "as_tensor", lambda self: memory)
    client = fp8d.Client(link, None)
    for device in ("cuda", "cuda:1", torch.device("cuda"), torch.device("cuda", 1)):
        assert client.empty(2, device=device).data_ptr() == memory.data_ptr()
    with pytest.raises(ValueError, match="the engine's GPU is cuda:1"):
        client.empty(2, device="cuda:0")
    with pytest.raises(ValueError, match="must be 'cpu'"):
        client.empty(2, device="meta")
