"""The judge names planted faults, alone and in pairs, and passes the kernels without them."""

from functools import partial
from itertools import combinations

import pytest

np = pytest.importorskip("numpy")

import planted  # noqa: E402
from fp8d.testing import judge  # noqa: E402

OF_CODES = ["twice-bf16", "twice-f16", "truncates", "ties-away", "flushes-subnormals"]
OF_CODES += ["nan-to-zero", "positive-zero"]
OF_SCALES = ["reciprocal", "amax-over-m", "scale-bf16", "amax-floor=1e-12", "zero-tile-unguarded"]
MX_RULES = ["mx-floor", "mx-ceil", "mx-even"]

# Each kernel, how it is judged, and its faults.
KERNELS = {
    planted.by_group: ({"scaling": "group"}, [*OF_CODES, *OF_SCALES, "ragged-edge"]),
    planted.with_scale: ({"op": "cast"}, [*OF_CODES, "no-saturation", "scale-bf16"]),
    planted.to_mxfp4: (
        {"format": "e2m1", "scaling": "mx"},
        [*MX_RULES, "truncates", "swapped-halves", "ragged-edge"],
    ),
    planted.restore: (
        {"op": "dequantize", "scaling": "row"},
        ["flushes-subnormals", "nan-as-number", "other-bias", "scale-bf16"],
    ),
    planted.update: (
        {"op": "update-scales"},
        ["most-recent", "reciprocal", "ages-idle-slots", "inf-spreads"],
    ),
    planted.norm: ({"op": "l2norm"}, ["squares-f32", "norm-input-dtype"]),
    planted.adam: (
        {"op": "adam"},
        ["l2-decay", "no-bias-correction", "step-ahead", "epsilon-in-root", "moments-bf16"],
    ),
}

# No kernel has two of a group: they are ways to take one step, or the first leaves no trace of
# the second.
EXCLUSIVE = [
    {"twice-bf16", "twice-f16"},
    {"truncates", "ties-away"},
    {"reciprocal", "amax-over-m"},
    {"amax-floor=1e-12", "zero-tile-unguarded"},
    {"scale-bf16", "reciprocal"},
    {"no-bias-correction", "step-ahead"},
    set(MX_RULES),
]

PLANTINGS = [
    pytest.param(kernel, faults, id="-".join([kernel.__name__, "+".join(faults) or "right"]))
    for kernel, (_, known) in KERNELS.items()
    for count in range(3)
    for faults in combinations(known, count)
    if count < 2 or not any(set(faults) <= group for group in EXCLUSIVE)
]


@pytest.mark.parametrize(("kernel", "faults"), PLANTINGS)
def test_the_causes_are_the_planted_faults(kernel, faults):
    report = judge(partial(kernel, faults=faults), library="numpy", **KERNELS[kernel][0])
    assert {cause.name for cause in report.causes} == set(faults), str(report)
    assert report.ok == (not faults) and report.details["unexplained"] == 0, str(report)


def test_a_running_sum_in_f32_is_named():
    summing = partial(planted.norm, faults=["sums-f32"])
    report = judge(summing, op="l2norm", library="numpy", values="usual")
    assert [cause.name for cause in report.causes] == ["sums-f32"]


@pytest.mark.parametrize("wraps", [False, True])
def test_offsets_of_32_bits_show_in_the_large_case(wraps):
    def by_bands(x):
        """Of a large matrix, only the rows that the judge fills, so that no other page is used."""
        if x.size < 2**31:
            return planted.by_group(x)
        codes, scale_inv = np.zeros(x.shape, "u1"), np.ones((len(x), x.shape[1] // 128), "f4")
        for offset in (0, 2**30, 2**31):
            row, source = offset // x.shape[1], (offset % 2**31 if wraps else offset) // x.shape[1]
            codes[row : row + 16], scale_inv[row : row + 16] = planted.by_group(x[source:][:16])
        return codes, scale_inv

    report = judge(by_bands, scaling="group", library="numpy", large=True)
    assert [cause.name for cause in report.causes] == ["offsets-32"] * wraps
    assert ("scale_inv[262144,0]" in str(report)) == wraps
