"""A model's perplexity in each scheme, and its KL divergence from the original.

Each checkpoint is loaded by transformers as it was written, and runs in bf16. So FP8 schemes
that round activations do so here, and those with "dequantize" in their config do not.
"""

import argparse
import hashlib
import json
import math
import os
import subprocess
import tempfile
from pathlib import Path

import huggingface_hub
import llmcompressor
import torch
import transformers

# No weight of the default model is a whole number of blocks, so `block` is not among these.
OURS = ["dynamic", "tensor", "mx", "nvfp4", "nvfp4 --no-search", "mxfp4"]
OURS += ["mxfp4 --no-search", "nvfp4 --scheme-for self_attn=dynamic"]
PEERS = ["NVFP4A16", "MXFP4A16"]
FP8 = Path(os.environ.get("FP8D_BUILD_DIR", "build")) / "bin" / "fp8"


def load(path: Path) -> torch.nn.Module:
    model = transformers.AutoModelForCausalLM.from_pretrained(path, dtype="bfloat16")
    model(torch.zeros(1, 1, dtype=torch.long))  # which widens the weights
    return model


def log_probabilities(head: torch.Tensor, states: torch.Tensor) -> torch.Tensor:
    """In f32, by oneDNN, which on some processors is twice as fast as the default."""
    return torch.nn.functional.linear(states.float().to_mkldnn(), head).to_dense().log_softmax(-1)


def hidden_states(model: torch.nn.Module, windows: torch.Tensor) -> list[torch.Tensor]:
    return [model.base_model(window[None]).last_hidden_state[0, :-1] for window in windows]


def figures(
    head: torch.Tensor,
    windows: torch.Tensor,
    original: list[torch.Tensor],
    got: list[torch.Tensor],
) -> str:
    """No scheme changes the head, so only what goes into it is kept."""
    loss = divergence = 0.0
    for window, *states in zip(windows, original, got, strict=True):
        p, q = (log_probabilities(head, each) for each in states)
        loss += float(torch.nn.functional.nll_loss(q, window[1:]))
        divergence += float((p.exp() * (p - q)).sum(-1).mean())
    return f"{math.exp(loss / len(windows)):.2f} | {divergence / len(windows):.4f}"


def fp8(*arguments: object) -> dict:
    command = [str(each) for each in (FP8, *arguments, "--json")]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def convert(source: Path, out: Path, scheme: str) -> str:
    """Returns the weights' error and the checkpoint's size."""
    if scheme in PEERS:
        ignore = ["lm_head", "re:.*embed_tokens"]
        llmcompressor.model_free_ptq(source, out, scheme=scheme, ignore=ignore, device="cpu")
    else:
        fp8("convert", source, out, "--scheme", *scheme.split())
    return f"{fp8('compare', source, out)['relative_rms']:.2%} | {mebibytes(out)}"


def mebibytes(directory: Path) -> int:
    return round(sum(file.stat().st_size for file in directory.glob("*.safetensors")) / 2**20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("text", type=Path, help="a file of at least 512 tokens for each window")
    parser.add_argument("--windows", type=int, default=100, help="of 512 tokens each")
    parser.add_argument("--schemes", nargs="+", default=OURS + PEERS, help="with their options")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    files = ["model.safetensors", "*.json", "merges.txt"]
    source = Path(
        huggingface_hub.snapshot_download(
            arguments.model, allow_patterns=files, ignore_patterns="*/*"
        )
    )
    text = arguments.text.read_text()
    tokens = transformers.AutoTokenizer.from_pretrained(source)(text).input_ids
    if len(tokens) < 512 * arguments.windows:
        parser.error(f"the text has only {len(tokens)} tokens")
    windows = torch.tensor(tokens[: 512 * arguments.windows]).view(-1, 512)
    digest = hashlib.sha256(text.encode()).hexdigest()
    print(f"{windows.numel()} tokens of a text with SHA-256 {digest}")
    model = load(source)
    head = model.get_output_embeddings().weight.detach().float().to_mkldnn()
    original = hidden_states(model, windows)
    print("| checkpoint | perplexity | KL divergence | error of all tensors | MiB |")
    print(
        f"| original | {figures(head, windows, original, original)} | | {mebibytes(source)} |",
        flush=True,
    )
    for scheme in arguments.schemes:
        with tempfile.TemporaryDirectory() as folder:
            about = convert(source, Path(folder, "out"), scheme)
            got = hidden_states(load(Path(folder, "out")), windows)
        print(f"| {scheme} | {figures(head, windows, original, got)} | {about} |", flush=True)


if __name__ == "__main__":
    main()
