"""Builds a seeded tiny model of an architecture, and saves it with its inputs and outputs."""

import shutil

import torch
import transformers
from inputs import candidates
from running import describe, distance, forward, generate, load
from shrink import RECIPES, tiny_config
from tensors import has_single_experts, header
from transformers.models.auto import modeling_auto

MOST_PARAMETERS = 24_000_000
# Where an architecture's class is looked up, best first.
MAPPINGS = [
    getattr(modeling_auto, f"MODEL_{task}MAPPING_NAMES")
    for task in (
        "FOR_IMAGE_TEXT_TO_TEXT_",
        "FOR_SPEECH_SEQ_2_SEQ_",
        "FOR_SEQ_TO_SEQ_CAUSAL_LM_",
        "FOR_MASKED_LM_",
        "FOR_CAUSAL_LM_",
        "FOR_MULTIMODAL_LM_",
        "FOR_CTC_",
        "FOR_IMAGE_CLASSIFICATION_",
        "FOR_VIDEO_CLASSIFICATION_",
        "FOR_AUDIO_CLASSIFICATION_",
        "FOR_SEQUENCE_CLASSIFICATION_",
        "",
    )
]


def model_types():
    return sorted({model_type for mapping in MAPPINGS for model_type in mapping})


def class_of(model_type):
    name = next(mapping[model_type] for mapping in MAPPINGS if model_type in mapping)
    return getattr(transformers, name if isinstance(name, str) else name[0])


def gains(shape):
    """Factors that differ by matrix, row and column, so that no scale can stand in for another."""
    *stack, rows, columns = shape
    by_matrix = torch.empty(*stack, 1, 1).uniform_(0.6, 1.4)
    return by_matrix * torch.linspace(0.5, 1.5, rows)[:, None] * torch.linspace(0.7, 1.3, columns)


def new_model(kind, config):
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in kind(config).parameters())
    if count > MOST_PARAMETERS:
        raise ValueError(f"still has {count:,} parameters")
    torch.manual_seed(0)
    # In this mode `torch.empty` gives NaN, which shows the weights that a model does not set.
    torch.use_deterministic_algorithms(True, warn_only=True)
    model = kind(config).float().eval()
    torch.use_deterministic_algorithms(False)
    for parameter in model.parameters():
        if not parameter.is_floating_point():
            continue
        # Zeros would survive a wrong scale, and would hide the layers before them.
        if not (parameter.any() and parameter.isfinite().all()):
            parameter.normal_(std=0.02)
        # A frozen table, such as Marian's sinusoids, is computed again when the model is loaded.
        if parameter.requires_grad and parameter.ndim in (2, 3):
            parameter.mul_(gains(parameter.shape))
    return model


def first_that_runs(model):
    failure = None
    for inputs in candidates(model):
        try:
            output = forward(model, inputs)
        except Exception as error:
            failure = error if failure is None or "input_ids" in inputs else failure
            continue
        if output.isfinite().all():
            return inputs, output
        failure = ValueError("its outputs are not finite")
    raise failure or ValueError("its inputs are unknown")


def load_back(kind, directory, inputs, output):
    model, keys = load(kind, directory)
    if any(keys.values()):
        raise ValueError(f"its own save does not load: {keys}")
    if not distance(forward(model, inputs), output) < 1e-3:
        raise ValueError("its own save gives other outputs")
    return model


def save(model, directory):
    """Saves the sources and the reference, if the model's own save loads back rightly."""
    kind = type(model)
    inputs, output = first_that_runs(model)
    model.save_pretrained(directory / "source")
    loaded = load_back(kind, directory / "source", inputs, output)
    reference = {"class": kind.__name__, "inputs": inputs, "output": output}
    try:
        reference["generated"] = generate(loaded, inputs)
    except Exception as error:  # what the source cannot do is not asked of its conversions
        reference["no_generate"] = describe(error)
    if has_single_experts(header(directory / "source")):
        try:
            model.save_pretrained(directory / "stacked", save_original_format=False)
            if has_single_experts(header(directory / "stacked")):
                raise ValueError("the model has no stacks")
            load_back(kind, directory / "stacked", inputs, output)
        except Exception:
            shutil.rmtree(directory / "stacked", ignore_errors=True)
    torch.save(reference, directory / "reference.pt")


def build(model_type, directory):
    """Writes `source/`, `reference.pt` and perhaps `stacked/`. Raises if no recipe works."""
    kind, failures = class_of(model_type), []
    for recipe in RECIPES:
        try:
            config = tiny_config(model_type, recipe)
            if kind.config_class is type(config.get_text_config()) is not type(config):
                config = config.get_text_config()
            return save(new_model(kind, config), directory)
        except Exception as error:
            failures.append(describe(error))
            shutil.rmtree(directory / "source", ignore_errors=True)
    raise ValueError(" | ".join(dict.fromkeys(failures)))
