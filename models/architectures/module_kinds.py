"""Tells which modules of a model are Linear layers, and of what kind."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import nn

# When uses of a name disagree, the kind that allows least comes first.
KINDS = ["other", "experts", "tied", "f32", "subclass", "exposed", "linear"]


def generic(name: str) -> str:
    """The name with # for each layer's or expert's number."""
    return re.sub(r"(?<![^.])\d+(?![^.])", "#", name)


class Source:
    """What the text of a modeling file says, which also covers what a default config leaves out."""

    def __init__(self, path: str) -> None:
        self.kinds: dict[str, set[str]] = defaultdict(set)  # by the attribute's name
        self.exposed: set[str] = set()  # attributes whose `.weight` some code computes with
        tree = ast.parse(Path(path).read_text())
        for function in ast.walk(tree):
            if not isinstance(function, ast.FunctionDef):
                continue
            text = ast.unparse(function)
            if function.name == "__init__":
                for name, maker in re.findall(r"self\.(\w+) = ([\w.]+)\(", text):
                    if maker in ("nn.Linear", "torch.nn.Linear"):
                        self.kinds[name].add("linear")
                    elif re.search(
                        r"^nn\.Embedding$|WordEmbedding$|Conv1D$|Linear$|Router$|Gate$", maker
                    ):
                        self.kinds[name].add("other")
            elif not re.search(r"init|tie|resize|weight_norm", function.name):
                uses = r"\.(\w+)\.weight\b(?!\.(?:dtype|device|shape|size|is_))"
                self.exposed.update(re.findall(uses, text))


def kinds_in(model: Any, exposed: set[str]) -> Iterator[tuple[str, str]]:
    """The module and the kind of each matrix, and the name of each stack of experts."""
    ties = {
        pattern
        for module in model.modules()
        for pair in (getattr(module, "_tied_weights_keys", None) or {}).items()
        for pattern in pair
    }
    tied = re.compile("|".join(rf"(^|\.){pattern}" for pattern in ties) or "$^")
    in_f32 = {*(model._keep_in_fp32_modules or ()), *(model._keep_in_fp32_modules_strict or ())}
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, nn.Linear):
            if tied.search(f"{name}.weight") or hasattr(module, "parametrizations"):
                yield name, "tied"
            elif any(re.search(rf"(^|\.){part}(\.|$)", f"{name}.weight") for part in in_f32):
                yield name, "f32"
            elif type(module) is not nn.Linear:
                yield name, "subclass"
            else:
                yield name, "exposed" if name.rpartition(".")[2] in exposed else "linear"
            continue
        for leaf, parameter in module.named_parameters(recurse=False):
            if "Expert" in type(module).__name__ and parameter.ndim == 3:
                if tied.search(f"{name}.{leaf}"):
                    yield name, "tied"
                yield name if leaf == "weight" else f"{name}.{leaf}", "experts"
            elif leaf == "weight" and parameter.ndim == 2:
                yield name, "other"


def by_shortest_ending(kinds: dict[str, str]) -> dict[str, str]:
    """Names each module by as few of its last parts as tell its kind."""
    endings = defaultdict(set)
    for name, kind in kinds.items():
        parts = name.split(".")
        for start in range(len(parts)):
            endings[".".join(parts[start:])].add(kind)
    short = {}
    for name, kind in kinds.items():
        parts = name.split(".")
        candidates = (".".join(parts[start:]) for start in reversed(range(len(parts))))
        short[next((e for e in candidates if e != "#" and len(endings[e]) == 1), name)] = kind
    return short


def optional_linears(models: list[Any], found: list[list[tuple[str, str]]]) -> list[str]:
    """The Linear modules that a checkpoint may lack: other classes' heads, and tied ones."""
    present = [
        {name.removeprefix(f"{model.base_model_prefix}.") for name, _ in kinds}
        for model, kinds in zip(models, found, strict=True)
    ]
    optional = set()
    for model, kinds in zip(models, found, strict=True):
        for name, kind in kinds:
            bare = name.removeprefix(f"{model.base_model_prefix}.")
            is_head = name.count(".") < 4 and any(bare not in names for names in present)
            if kind == "tied":
                optional.add(generic(name))
            elif is_head and kind not in ("other", "experts") and not re.search(r"\.\d+\.", name):
                optional.add(name)
    return sorted(optional)
