"""Real models of each kind behave after conversion."""

import os
import subprocess
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
hub = pytest.importorskip("huggingface_hub")

FP8 = Path(os.environ.get("FP8D_BUILD_DIR", "build")) / "bin" / "fp8"


def download(name):
    try:
        files = ["model.safetensors", "*.json", "*.txt", "*.model"]
        hub.snapshot_download(name, allow_patterns=files, ignore_patterns="*/*")
    except OSError as error:
        pytest.skip(f"{name} could not be downloaded: {error}")


def fp8(*arguments):
    return subprocess.run([FP8, *arguments], capture_output=True, text=True)


def original_and_converted(name, kind, out):
    download(name)
    for done in fp8("convert", name, out), fp8("verify", out):
        assert done.returncode == 0, done.stdout + done.stderr
    converted, keys = kind.from_pretrained(out, output_loading_info=True)
    original, allowed = kind.from_pretrained(name, output_loading_info=True)
    assert set(keys["missing_keys"]) == set(allowed["missing_keys"])
    return original, converted


def distance(wanted, got):
    return float((got - wanted).norm() / wanted.norm())


def picture():
    """Smooth shapes, to which a model responds more steadily than to noise."""
    torch.manual_seed(0)
    return torch.nn.functional.interpolate(torch.randn(1, 3, 6, 6), size=224, mode="bicubic")


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def test_albert_fills_in_the_same_word(tmp_path):
    name = "albert/albert-base-v2"
    models = original_and_converted(name, transformers.AutoModelForMaskedLM, tmp_path / "out")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    inputs = tokenizer("The cat sat on the [MASK].", return_tensors="pt")
    masked = inputs.input_ids == tokenizer.mask_token_id
    wanted, got = (model(**inputs).logits for model in models)
    assert 0 < distance(wanted, got) < 0.25  # its one layer repeats its rounding twelve times
    assert wanted[masked].argmax() == got[masked].argmax()


def test_t5_translates(tmp_path):
    name = "google-t5/t5-small"
    _, model = original_and_converted(name, transformers.AutoModelForSeq2SeqLM, tmp_path / "out")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    inputs = tokenizer("translate English to German: The house is wonderful.", return_tensors="pt")
    text = tokenizer.decode(model.generate(**inputs)[0], skip_special_tokens=True)
    assert text == "Das Haus ist wunderbar."


def test_whisper_generates(tmp_path):
    kind = transformers.AutoModelForSpeechSeq2Seq
    models = original_and_converted("openai/whisper-tiny", kind, tmp_path / "out")
    extractor = transformers.AutoFeatureExtractor.from_pretrained(tmp_path / "out")
    silence = extractor([0.0] * 16000, sampling_rate=16000, return_tensors="pt").input_features
    tokens = [model.generate(silence, language="en", max_new_tokens=3) for model in models]
    assert torch.equal(*tokens)


def test_vit_gives_the_same_class(tmp_path):
    name, kind = "google/vit-base-patch16-224", transformers.AutoModelForImageClassification
    wanted, got = (
        m(picture()).logits for m in original_and_converted(name, kind, tmp_path / "out")
    )
    assert 0 < distance(wanted, got) < 0.15
    assert wanted.argmax() == got.argmax()


def test_dinov2_is_refused_while_transformers_cannot_load_it(tmp_path):
    name, out = "facebook/dinov2-small", tmp_path / "out"
    download(name)
    assert "its rules that split a weight" in fp8("convert", name, out).stderr
    assert fp8("convert", name, out, "--loader", "vllm").returncode == 0
    with pytest.raises(ValueError, match="one to many, one to one or many to one"):
        transformers.AutoModel.from_pretrained(out)
    assert fp8("dequantize", out, tmp_path / "back", "--dtype", "f32").returncode == 0
    models = [transformers.AutoModel.from_pretrained(path) for path in (name, tmp_path / "back")]
    assert 0 < distance(*(model(picture()).pooler_output for model in models)) < 0.15
