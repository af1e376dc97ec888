"""The judge's limits, verdicts and reports."""

import json
import re
from functools import partial
from xml.etree import ElementTree

import pytest

import fp8d
from support import PYTHON_DIR, SCALINGS

np = pytest.importorskip("numpy")

import planted  # noqa: E402
from fp8d.testing import judge  # noqa: E402

by_group = partial(judge, scaling="group", library="numpy")


def with_faults(*faults):
    return partial(planted.by_group, faults=faults)


def names(report):
    return [cause.name for cause in report.causes]


@pytest.mark.parametrize(
    ("format", "scaling"), [*(("e5m2", each) for each in SCALINGS), ("e2m1", "nv")]
)
def test_fp8d_itself_is_right_on_tensors(format, scaling, device):
    torch = pytest.importorskip("torch")
    if format == "e2m1" and not hasattr(torch, "float4_e2m1fn_x2"):
        pytest.skip("this PyTorch has no e2m1")

    def quantize(x):
        assert x.device.type == device
        q = fp8d.default_client().quantize(x, format, scaling)
        return (q.data, q.scale_inv, q.global_scale_inv)[: 3 if scaling == "nv" else 2]

    assert judge(quantize, format=format, scaling=scaling, device=device).check().ok


def test_pytorch_s_adamw_is_right_and_its_adam_is_named():
    torch = pytest.importorskip("torch")

    def step_by(optimizer_type, p, grad, m, v, *, step, **options):
        p.grad = grad.float()
        optimizer = optimizer_type([p], **options)
        optimizer.state[p] = {"step": torch.tensor(step - 1.0), "exp_avg": m, "exp_avg_sq": v}
        optimizer.step()

    judge(partial(step_by, torch.optim.AdamW), op="adam").check()
    assert names(judge(partial(step_by, torch.optim.Adam), op="adam")) == ["l2-decay"]


def test_cases_outside_the_limits_are_skipped_and_shown():
    def picky(x):
        assert x.dtype == planted.BF16 and x.shape[0] % 32 == 0 and x.shape[1] % 256 == 0
        assert np.isfinite(x.astype("f4")).all()
        return planted.by_group(x)

    report = by_group(picky, dtypes="bf16", multiple_of=(32, 256), values="finite").check()
    counts, skipped = report.details["counts"], report.details["skipped"]
    assert counts["passed"] > 10 and counts["skipped"] == sum(skipped.values())
    assert len(skipped) == 4 and all(reason in str(report) for reason in skipped)


def test_a_function_that_answers_nothing_is_not_right():
    def refusing(x):
        raise NotImplementedError("no GPU")

    report = by_group(refusing)
    assert not report and report.verdict == "unjudged" and "no GPU" in str(report)


def test_an_exception_is_a_fault_with_a_hint_of_the_limit():
    def reshaping(x):
        return planted.by_group(x.reshape(len(x), -1, 128).reshape(x.shape))

    report = by_group(reshaping)
    assert names(report) == ["fails"] and "ragged shape" in str(report)
    with pytest.raises(AssertionError, match="cannot reshape") as raised:
        report.check()
    assert isinstance(raised.value.__cause__, ValueError)
    assert by_group(reshaping, multiple_of=128)


def test_ctrl_c_ends_the_trial():
    def interrupted(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        by_group(interrupted)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda codes, scales: codes, "must return codes, scale_inv"),
        (lambda codes, scales: (codes.astype("f4"), scales), "codes has dtype float32"),
        (lambda codes, scales: (codes, scales[:, :0]), "scale_inv has shape"),
        (lambda codes, scales: (codes, scales.T), "scale_inv has shape"),
        (lambda codes, scales: (codes, None), "scale_inv has"),
    ],
)
def test_an_unusable_answer_is_named(spoil, message):
    report = by_group(lambda x: spoil(*planted.by_group(x)))
    assert report.verdict == "fault" and message in str(report)


def test_the_scale_in_place_of_its_inverse_is_named():
    def inverted(x):
        codes, scale_inv = planted.by_group(x)
        amax = np.abs(planted.in_tiles(x, 128)).max(-1)
        return codes, (planted.M / amax).reshape(scale_inv.shape)

    assert names(by_group(inverted, values="usual")) == ["inverted-scale"]


@pytest.mark.parametrize("known", [(), ("reciprocal",)])
def test_what_no_cause_explains_is_shrunk(known):
    def odd(x):
        codes, scale_inv = planted.by_group(x, known)
        return np.where(codes == 0x3B, 0x3C, codes).astype("u1"), scale_inv

    report = by_group(odd)
    smallest = report.details["smallest"]
    assert report.verdict == "fault" and names(report) == list(known)
    assert smallest["shape"] == [1, 128] and smallest["inputs"][0].count(" = ") == 2
    assert "is 1.5, not 1.375" in smallest["mismatch"]


def test_noise_has_no_cause():
    generator = np.random.default_rng(0)
    report = by_group(lambda x: (generator.integers(0, 256, x.shape, "u1"), planted.by_group(x)[1]))
    assert report.verdict == "fault" and names(report) == ["varies"]


def test_a_choice_is_a_dialect_that_can_be_accepted():
    kernel = with_faults("reciprocal", "amax-floor=1e-12")
    report = by_group(kernel)
    assert (report.ok, report.verdict, report.dialect) == (False, "dialect", None)
    assert by_group(kernel, accept=names(report)).ok
    assert names(by_group(kernel, accept="reciprocal")) == ["amax-floor=1e-12"]
    assert by_group(with_faults("reciprocal", "truncates")).verdict == "fault"


def test_a_function_can_be_held_to_a_dialect():
    report = by_group(planted.by_group, dialect="torchao")
    assert report.dialect == "fp8d" and not report.ok
    assert names(report) == ["not-amax-floor=1e-12", "not-inf-spreads", "not-nan-spreads"]
    assert by_group(with_faults("amax-floor=1e-12"), dialect="torchao", values="finite").ok


def test_the_report_says_what_a_cause_does():
    def cause_of(kernel, fault, **options):
        (cause,) = judge(partial(kernel, faults=[fault]), library="numpy", **options).causes
        return cause

    floor = cause_of(planted.to_mxfp4, "mx-floor", format="e2m1", scaling="mx")
    assert floor.clips and not floor.gives_nonfinite and 0.2 < floor.scales_changed < 0.6
    assert cause_of(planted.with_scale, "no-saturation", op="cast").gives_nonfinite
    assert cause_of(planted.with_scale, "nan-to-zero", op="cast").hides_nonfinite
    truncation = cause_of(planted.with_scale, "truncates", op="cast")
    assert 0.4 < truncation.results_changed < 0.6 and 0.06 < truncation.largest_change < 0.08


def test_each_form_of_the_report_keeps_a_message_as_text(tmp_path):
    def rude(x):
        if x.dtype == np.float16:
            raise RuntimeError("<script>\x1b[2J&\udc80")
        return planted.by_group(x, ["truncates"])

    report = by_group(rude)
    for suffix in ("txt", "json", "xml", "html"):
        report.save(tmp_path / f"r.{suffix}")
    assert "\x1b" not in (tmp_path / "r.txt").read_text()
    assert json.loads((tmp_path / "r.json").read_text()) == report.details
    suite = ElementTree.parse(tmp_path / "r.xml").getroot()
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("tests", "testcase")):
        assert int(suite.get(attribute)) == len(list(suite.iter(tag))) > 0
    page = (tmp_path / "r.html").read_text()
    assert page.count("<svg") == 2 and "<script" not in page and "truncates" in page
    with pytest.raises(ValueError, match="must end in"):
        report.save(tmp_path / "r.pdf")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"op": "matmul"}, "must be one of"),
        ({"format": "bf16"}, "must be e4m3fn"),
        ({"scaling": "none"}, "the operation is cast"),
        ({"scaling": "mx", "op": "cast"}, "the operation is quantize"),
        ({"dtypes": ["f64"]}, "must be among"),
        ({"multiple_of": 0}, "power of two"),
        ({"dialect": "deepseek", "scaling": "mx"}, "are fp8d, transformer-engine, torchao"),
        ({"accept": ["amax-floor"]}, "cannot accept"),
        ({"accept": ["l2-decay"]}, "no cause of this operation"),
        ({"device": "cpu"}, "no device"),
    ],
)
def test_a_question_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        by_group(planted.by_group, **options)


def test_the_manual_lists_every_cause():
    root = PYTHON_DIR.parents[1]
    table = (root / "conformance" / "reference" / "deviations.h").read_text()
    known = re.findall(r'(?:FAULT|CHOICE), "([a-z0-9-]+)"', table)
    page = (root / "docs" / "judge.md").read_text()
    assert len(known) > 80 and [name for name in known if f"`{name}`" not in page] == []
