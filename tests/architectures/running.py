"""Loads and runs a model, in the same way for a source and for its conversions."""

import torch


def describe(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"


def distance(got, wanted):
    """The relative RMS error. It is NaN or infinite where no error can be small enough."""
    if got.shape != wanted.shape:
        return float("inf")
    wanted = wanted.float()
    return ((got.float() - wanted).norm() / wanted.norm().clamp(min=1e-30)).item()


def load(kind, directory, **options):
    """The model, and its missing, unexpected and mismatched keys."""
    model, info = kind.from_pretrained(directory, output_loading_info=True, **options)
    return model, {
        problem: {key if isinstance(key, str) else key[0] for key in info[f"{problem}_keys"]}
        for problem in ("missing", "unexpected", "mismatched")
    }


def first_floats(output):
    if isinstance(output, torch.Tensor):
        return output if output.is_floating_point() and output.ndim else None
    if isinstance(output, dict):
        # CLIP's logits are one cosine near zero, whose relative error says nothing.
        output = [value for key, value in output.items() if not key.startswith("logits_per")]
    if isinstance(output, list | tuple):
        return next((found for found in map(first_floats, output) if found is not None), None)
    return None


def copied(inputs):
    return {name: value.clone() for name, value in inputs.items()}


def forward(model, inputs):
    """The model's logits, or whatever else it gives first."""
    torch.manual_seed(0)  # some models draw masks or noise
    output = first_floats(model(**copied(inputs)))
    if output is None:
        raise ValueError("the model gives no floats")
    # Some models forbid tokens with the lowest logit there is, which would drown the others.
    return output.float().masked_fill(output <= -1e30, 0)


def generate(model, inputs):
    """Generates two tokens, and returns the logits of the first if the model reports them.

    Later logits cannot be compared, since rounding may change which token wins.
    """
    inputs = {k: v for k, v in copied(inputs).items() if k != "decoder_input_ids"}
    if model.config.is_encoder_decoder and model.generation_config.decoder_start_token_id is None:
        inputs["decoder_start_token_id"] = 0
    torch.manual_seed(0)
    output = model.generate(
        **inputs,
        max_new_tokens=2,
        do_sample=False,
        return_dict_in_generate=True,
        output_logits=True,
    )
    logits = getattr(output, "logits", None)
    return logits[0].float().masked_fill(logits[0] <= -1e30, 0) if logits else None
