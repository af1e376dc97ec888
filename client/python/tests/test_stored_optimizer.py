"""Optimizer state that a release saved resumes to that release's bits.

tests/interop/test_training.py loads it into several ranks.
"""

import pytest

pytest.importorskip("torch")
from stored_optimizer import check_resume


@pytest.mark.parametrize("with_model", [False, True])
@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("file", ["plain.pt", "resident.pt", "full.pt"])
@pytest.mark.parametrize("folder", ["default", "no-format"])
def test_state_of_0_1_0_resumes(client, folder, file, resident, with_model):
    check_resume(folder, file, with_model=with_model, client=client, resident=resident)
