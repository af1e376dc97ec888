"""A transformer trained under torchrun with two daemons."""

import json
import re
from pathlib import Path
from statistics import mean

import pytest

from support import SCALINGS, start_daemon, torchrun

pytest.importorskip("torch")
ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module", params=[2, 3])
def ranks(request, tmp_path_factory) -> list[dict]:
    """What each rank saw. Even ranks use one daemon's socket, and odd ones the other's gRPC."""
    folder, script = tmp_path_factory.mktemp("ranks"), Path(__file__).with_name("training_rank.py")
    with start_daemon() as first, start_daemon() as second:
        torchrun(request.param, script, folder, second.process.pid, first.local, second.grpc)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(request.param)]


def test_the_loss_falls_and_stays_within_2_percent_of_f32(ranks):
    losses, f32_losses = ranks[0]["losses"], ranks[0]["f32_losses"]
    assert len(losses) == 50
    assert mean(losses[-5:]) < 0.6 * losses[0]
    assert losses != f32_losses
    assert losses == pytest.approx(f32_losses, rel=0.02)


def test_all_ranks_hold_identical_bytes(ranks):
    assert len({rank["weights"] for rank in ranks}) == 1


def test_each_rank_keeps_its_share_of_the_masters(ranks):
    owned, elements = [rank["owned"] for rank in ranks], ranks[0]["elements"]
    assert sum(owned) == elements
    assert max(owned) < 1.1 * elements / len(ranks)


def test_an_inf_on_one_rank_skips_the_step_on_all(ranks):
    for rank in ranks:
        assert (rank["skipped"], rank["after_skips"]) == ([True, True], True)


def test_a_resumed_run_equals_an_unbroken_one(ranks):
    for rank in ranks:
        assert rank["resumed_weights"] == rank["weights"]


@pytest.mark.parametrize("scaling", SCALINGS)
def test_sharded_casts_equal_the_unsharded_cast(ranks, scaling):
    for rank in ranks:
        assert rank["casts"][scaling] == [ranks[0]["casts"][scaling][0]] * 5


@pytest.mark.parametrize("topic", ["edit", "state", "options", "resume", "stored", "nonfinite"])
def test_what_holds_on_one_rank_holds_on_several(ranks, topic):
    for rank in ranks:
        outcomes = {name: seen for name, seen in rank["outcomes"].items() if name.startswith(topic)}
        assert outcomes
        assert not any(outcomes.values()), "".join(f"{k}: {v}" for k, v in outcomes.items() if v)


def test_a_killed_daemon_raises_on_every_rank(ranks):
    for rank in ranks:
        assert (rank["failure"], rank["unchanged"]) == ("unavailable", True)


def test_the_groups_threads_end_before_python_does(ranks):
    """One that stays would abort the process now and then, as it exits."""
    for rank in ranks:
        assert rank["group_threads"] > 0
        assert rank["group_threads_left"] == 0


def test_the_example_trains_under_ddp():
    printed = torchrun(2, ROOT / "examples" / "train.py", "--steps=20", "--scaling=block")
    first, last = map(float, re.findall(r"loss ([\d.]+)", printed))
    assert last < first
