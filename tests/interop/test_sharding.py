"""The optimizer under FSDP2 and tensor parallelism, and its checkpoints at other numbers of
ranks."""

import json
import re
from pathlib import Path

import pytest

from support import torchrun

pytest.importorskip("torch")
HERE = Path(__file__).resolve().parent


@pytest.fixture(scope="module")
def jobs(tmp_path_factory) -> list[list[dict]]:
    """What each rank of each job saw. A job resumes from the checkpoints of the one before it."""
    seen, earlier = [], "none"
    for ranks, prefix in ((3, ""), (2, ""), (4, ""), (3, "resumes")):
        folder = tmp_path_factory.mktemp("job")
        torchrun(ranks, HERE / "sharding_rank.py", folder, earlier, prefix)
        seen.append([json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)])
        earlier = folder
    return seen


@pytest.mark.parametrize(
    "topic", ["follows", "bits", "skips", "whole", "saves", "resumes", "float8", "refusals"]
)
def test_each_check_holds_on_every_rank(jobs, topic):
    outcomes = [
        (f"{len(job)} ranks, {name}", failure)
        for job in jobs
        for rank in job
        for name, failure in rank.items()
        if name.startswith(topic)
    ]
    failures = {name: failure for name, failure in outcomes if failure}
    assert outcomes
    assert not failures, "".join(f"{name}: {failure}" for name, failure in failures.items())


@pytest.mark.parametrize("tool", ["trainer", "accelerate"])
def test_hugging_face_resumes_bit_for_bit(tool, tmp_path):
    pytest.importorskip("accelerate")
    unbroken, resumed = (
        re.findall(
            r"weights (\w+ \w+)",
            torchrun(2, HERE / "trainer_rank.py", tool, tmp_path, *resume),
        )
        for resume in ([], ["resume"])
    )
    assert len(unbroken) == 4 and sorted(resumed) == sorted(unbroken)


def test_the_example_trains_and_resumes_on_other_ranks(tmp_path):
    example = [HERE.parents[1] / "examples" / "train_fsdp.py", f"--checkpoint={tmp_path / 'run'}"]
    printed = torchrun(2, *example, "--steps=20") + torchrun(3, *example, "--steps=40")
    steps, losses = zip(*re.findall(r"step (\d+): loss ([\d.]+)", printed), strict=True)
    assert steps == ("10", "20", "30", "40") and float(losses[3]) < float(losses[0])
