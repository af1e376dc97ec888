"""A resident optimizer whose daemon stops or crashes between two steps."""

import copy
import subprocess
import tempfile

import pytest

import fp8d
import support

torch = pytest.importorskip("torch")

PROGRAM = support.BUILD_DIR / "bin" / "fp8d"


class Daemon:
    def __init__(self, folder):
        self.command = [PROGRAM, "--socket", f"{folder}/s", "--state-dir", f"{folder}/state"]
        self.address = f"unix:{folder}/s"
        self.start()

    def start(self):
        self.process = subprocess.Popen(self.command, stdout=subprocess.PIPE, text=True)
        assert any("is ready" in line for line in self.process.stdout)

    def end(self, crash):
        (self.process.kill if crash else self.process.terminate)()
        self.process.communicate()


@pytest.fixture
def own_daemon():
    with tempfile.TemporaryDirectory(prefix="fp8d-") as folder:
        daemon = Daemon(folder)
        yield daemon
        daemon.end(crash=True)


def make(**options):
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 8)
    return model, fp8d.optim.AdamW(model.parameters(), lr=0.1, **options)


def train(model, optimizer, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.ones(8)).square().sum().backward()
        optimizer.step()


def test_training_goes_on_over_a_stop_and_resumes_from_a_checkpoint_after_a_crash(own_daemon):
    plain = make()
    train(*plain, 6)
    with fp8d.connect(own_daemon.address) as client:
        model, optimizer = make(client=client, resident=True)
        train(model, optimizer, 2)
        own_daemon.end(crash=False)
        own_daemon.start()
        train(model, optimizer, 2)
        checkpoint = copy.deepcopy((model.state_dict(), optimizer.state_dict()))

        own_daemon.end(crash=True)
        own_daemon.start()
        with pytest.raises(fp8d.StateLostError):
            train(model, optimizer, 1)
        with pytest.raises(fp8d.StateLostError, match="load a checkpoint"):
            train(model, optimizer, 1)
        assert torch.equal(model.weight, checkpoint[0]["weight"])

        optimizer.load_state_dict(checkpoint[1])
        train(model, optimizer, 2)
        assert torch.equal(model.weight, plain[0].weight)


def test_describe_joins_the_pages():
    with fp8d.connect("embedded") as client:
        names = [f"{i:04}" for i in range(2500)]
        client.run(fp8d.op("create", out=[fp8d.Resident(name, (1,), "u8") for name in names]))
        client.create_recipe("1024x", 1, exist_ok=True)
        report = client.describe()
        assert [tensor["name"] for tensor in report.pop("tensors")] == names
        assert [recipe["name"] for recipe in report.pop("recipes")] == ["1024x"]
        assert not report
