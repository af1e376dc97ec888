"""Float8Tensor parameters under optimizers other than fp8d's."""

import gc
import weakref

import pytest

import fp8d

torch = pytest.importorskip("torch")

from float8_support import assert_holds_cast, random_float8  # noqa: E402
from fp8d.tensor import _masters  # noqa: E402


class SignDescent(torch.optim.Optimizer):
    """As many libraries write one: through `data`, and before it has any state."""

    def __init__(self, params):
        super().__init__(params, {})

    def step(self):
        for param in self.param_groups[0]["params"]:
            param.data.mul_(0.999)
            if not self.state[param]:
                self.state[param]["sum"] = torch.zeros_like(param)
            param.data.sub_(self.state[param]["sum"].add_(param.grad).sign(), alpha=0.01)


OPTIMIZERS = {
    "AdamW": torch.optim.AdamW,
    "foreach": lambda params: torch.optim.AdamW(params, foreach=True),
    "fused": lambda params: torch.optim.AdamW(params, fused=True),
    "SGD": lambda params: torch.optim.SGD(params, momentum=0.9),
    "Adagrad": torch.optim.Adagrad,
    "another library's": SignDescent,
}


def twins(*arguments):
    """An FP8 parameter and a plain one, with the same values and gradient."""
    ours = torch.nn.Parameter(random_float8(*arguments))
    plain = torch.nn.Parameter(ours.dequantize())
    ours.grad = plain.grad = torch.randn_like(plain)
    return ours, plain


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize(
    ("scaling", "dtype"), [("row", torch.float32), ("mx", torch.float32), ("mx", torch.bfloat16)]
)
def test_small_steps_add_up_as_on_a_plain_weight(device, name, scaling, dtype):
    ours, plain = twins(scaling, dtype, device)
    start = ours.dequantize()
    for optimizer in map(OPTIMIZERS[name], ([ours], [plain])):
        for _ in range(50):
            optimizer.step()
    assert_holds_cast(ours, plain.detach())
    assert not torch.equal(ours, start)


def test_a_compiled_step_adds_up_too(device):
    ours, plain = twins("mx", torch.float32, device)
    torch.compiler.reset()
    optimizer, theirs = torch.optim.SGD([ours], lr=2**-8), torch.optim.SGD([plain], lr=2**-8)
    step = torch.compile(lambda: optimizer.step(), backend="aot_eager")  # noqa: PLW0108
    for _ in range(20):
        step()
        theirs.step()
    assert_holds_cast(ours, plain.detach())


def test_an_edit_between_steps_wins_and_the_rest_lose_nothing(device):
    ours, plain = twins("mx", torch.float32, device)
    for weight in (ours, plain):
        optimizer = torch.optim.SGD([weight])
        for _ in range(50):
            optimizer.step()
            weight.data[0] = 0.5
    assert_holds_cast(ours, plain.detach())


def test_a_write_outside_a_step_starts_from_the_values(device):
    ours, _ = twins("mx", torch.float32, device)
    optimizer = torch.optim.SGD([ours])
    optimizer.step()
    ours.data.sub_(ours.dequantize())
    assert not ours.any()


def test_masters_go_with_their_optimizer_and_ours_needs_none():
    ours, _ = twins()
    optimizer = torch.optim.SGD([ours])
    optimizer.step()
    (master,) = map(weakref.ref, _masters._masters[optimizer].values())
    del optimizer
    gc.collect()
    assert master() is None

    optimizer = fp8d.optim.AdamW([ours])
    optimizer.step()
    assert optimizer not in _masters._masters


def test_two_optimizers_of_one_weight_add_up_together(device):
    ours, plain = twins("row", torch.float32, device)
    for weight in (ours, plain):
        for optimizer in [torch.optim.SGD([weight]), torch.optim.SGD([weight])] * 50:
            optimizer.step()
    assert_holds_cast(ours, plain.detach())


@pytest.mark.parametrize("scaling", ["tensor", "row"])
def test_a_write_that_changes_nothing_keeps_the_masters(device, scaling):
    ours, plain = twins(scaling, torch.float32, device)
    for weight in (ours, plain):
        optimizer = torch.optim.SGD([weight])
        for _ in range(200):
            optimizer.step()
            weight.data.clamp_(-99, 99)
        optimizer.step()
    assert_holds_cast(ours, plain.detach())
