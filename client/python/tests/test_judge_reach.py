"""Faults that show only at some sizes, places or settings, and answers that invite a wrong name."""

import pytest

np = pytest.importorskip("numpy")

import planted  # noqa: E402
from fp8d.testing import judge  # noqa: E402

NARROW = {"dtypes": "bf16", "multiple_of": (128, 128), "values": "usual", "library": "numpy"}


def names(report):
    return [cause.name for cause in report.causes]


def by_amax(amax_of, maximum=planted.M, inverse_of=None):
    def quantize(x):
        x = x.astype("f4")
        amax = amax_of(x)
        if inverse_of:
            return planted.to_codes(x / inverse_of(amax), (), False), inverse_of(amax)
        scale = np.float32(maximum) / amax
        return planted.to_codes(x * scale, (), False), 1 / scale

    return quantize


def row_amax(x):
    return np.abs(x).max(1, keepdims=True)


@pytest.mark.parametrize(
    ("seen", "is_right"),
    [
        (lambda x: x, True),
        (lambda x: x.ravel()[1:], False),
        (lambda x: x.ravel()[:-1], False),
        (lambda x: x[:2048], False),
        (lambda x: x[:, :8192], False),
    ],
)
def test_an_amax_that_misses_a_part_is_found_under_any_limits(seen, is_right):
    report = judge(by_amax(lambda x: np.abs(seen(x)).max()), **NARROW)
    assert report.ok == is_right and not report.causes


@pytest.mark.parametrize(
    "spoil",
    [
        lambda options: {**options, "betas": (0.9, 0.999)},
        lambda options: {**options, "lr": 0.01},
        lambda options: {**options, "grad": np.nan_to_num(options["grad"].astype("f4"))},
        lambda options: {**options, "grad": np.clip(options["grad"], -100, 100)},
    ],
)
def test_adam_with_a_fixed_setting_or_a_changed_gradient_is_a_fault(spoil):
    def adam(p, grad, m, v, **options):
        return planted.adam(p=p, m=m, v=v, **spoil({"grad": grad, **options}))

    assert judge(adam, op="adam", library="numpy").verdict == "fault"


@pytest.mark.parametrize(
    "norm",
    [
        lambda tensors: planted.norm(tensors[:110]),
        lambda tensors: planted.norm([each[: len(tensors[0])] for each in tensors]),
        lambda tensors: planted.norm([each[:-1] for each in tensors]),
        lambda tensors: planted.norm(tensors) * 1.0005,
    ],
)
def test_a_norm_that_loses_elements_is_no_dialect(norm):
    assert judge(norm, op="l2norm", library="numpy").verdict == "fault"


def test_an_update_is_held_to_long_histories_and_to_what_it_does_in_place():
    def short(history, scale):
        return planted.update(history[:16], scale)[1]

    def wiping(history, scale):
        scale = planted.update(history, scale)[1]
        history[:] = 0
        return scale

    for update in (short, wiping):
        assert judge(update, op="update-scales", library="numpy").verdict == "fault"


@pytest.mark.parametrize(
    ("kernel", "causes"),
    [
        (by_amax(row_amax, 224), ["margin-one"]),
        (by_amax(row_amax, 400), []),
        (by_amax(lambda x: x.max(1, keepdims=True)), ["signed-amax"]),
        (by_amax(lambda x: row_amax(x).astype(planted.BF16).astype("f4")), ["amax-bf16"]),
        (by_amax(row_amax, inverse_of=lambda a: np.exp2(np.ceil(np.log2(a / 448)))), ["pow2-log2"]),
    ],
)
def test_another_rule_for_scales_is_not_blamed_on_the_rounding(kernel, causes):
    report = judge(kernel, scaling="row", values="usual", multiple_of=128, library="numpy")
    assert not report.ok and names(report) == causes


def test_answers_that_vary_are_named():
    generator = np.random.default_rng(0)

    def racy(x):
        codes, scale_inv = planted.by_group(x)
        return codes ^ (generator.random(x.shape) < 0.01).astype("u1"), scale_inv

    assert names(judge(racy, scaling="group", **NARROW)) == ["varies"]


def test_a_function_that_skips_all_but_ragged_cases_is_not_right():
    def tiny(x):
        if x.size > 6:
            raise NotImplementedError
        return planted.by_group(x)

    assert judge(tiny, scaling="group", library="numpy").verdict == "unjudged"


@pytest.mark.parametrize(
    ("takes", "hint"),
    [
        (lambda x: np.isfinite(x.astype("f4")).all(), 'the values "finite"'),
        (lambda x: x.dtype == planted.BF16, "give the dtypes"),
        (lambda x: x.shape[1] % 128 == 0, "multiples of 1 row and 128 columns"),
        (lambda x: len(x) % 128 == 0 == x.shape[1] % 128, "multiples of 64 rows and 128 columns"),
    ],
)
def test_a_failure_names_its_line_and_the_limit_that_avoids_it(takes, hint):
    def picky(x):
        if not takes(x):
            raise ValueError
        return planted.by_group(x)

    report = str(judge(picky, scaling="group", library="numpy"))
    assert hint in report and "ValueError: raise ValueError" in report
