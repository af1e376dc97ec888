"""Guesses a model's inputs from the signature of its `forward` and from its config."""

import contextlib
import inspect

import torch

TOKENS = 12


def setting(config, names, default, parts=()):
    """The first of `names` that is set in one of the sub-configs `parts`, or else in the config."""
    for part in [*(getattr(config, name, None) for name in parts), config]:
        for name in names:
            if value := getattr(part, name, None):
                return value
    return default


def vision_setting(config, name, default):
    return setting(config, [name], default, ["vision_config", "backbone_config"])


def image(config):
    size = vision_setting(config, "image_size", 128)
    height, width = (size, size) if isinstance(size, int) else (size[0], size[-1])
    return torch.randn(1, vision_setting(config, "num_channels", 3), height, width)


def media(config, accepted):
    """Candidates for the inputs that are not text."""
    if "pixel_values" in accepted:
        yield {"pixel_values": image(config)}
    for name in {"pixel_values", "pixel_values_videos"} & accepted:
        frames = vision_setting(config, "num_frames", 2)
        yield {name: torch.stack([image(config) for _ in range(frames)], 1)}
    parts = ["audio_config", "encoder_config"]
    names = ["num_mel_bins", "input_feat_per_channel", "feature_projection_input_dim", "input_dim"]
    bins = setting(config, names, 80, parts)
    if "input_features" in accepted:
        yield {"input_features": torch.randn(1, bins, 64)}
        yield {"input_features": torch.randn(1, 64, bins)}
    if "input_values" in accepted:
        yield {"input_values": torch.randn(1, 4000)}
        yield {"input_values": torch.randn(1, 1, 4000)}
        yield {"input_values": torch.randn(1, setting(config, ["max_length"], 64), bins)}
    if "past_values" in accepted:
        length = setting(config, ["context_length"], 32)
        channels = setting(config, ["num_input_channels"], 1)
        yield {"past_values": torch.randn(1, length, channels)}
        yield {"past_values": torch.randn(1, 64)}


def text_with_image(model, ids, accepted):
    """Text with as many placeholders as the model's vision tower gives features for one image."""
    config = model.config
    if "image_grid_thw" in accepted:  # 4 by 4 patches, each flattened
        patch = vision_setting(config, "patch_size", 14)
        width = 3 * vision_setting(config, "temporal_patch_size", 1) * patch**2
        picture = {
            "pixel_values": torch.randn(16, width),
            "image_grid_thw": torch.tensor([[1, 4, 4]]),
        }
    else:
        picture = {"pixel_values": image(config)}
        if "image_sizes" in accepted:
            picture["image_sizes"] = torch.tensor([picture["pixel_values"].shape[-2:]])
    features = model.get_image_features(**picture, return_dict=True).pooler_output[0]
    placeholders = torch.full((1, features.numel() // features.shape[-1]), config.image_token_id)
    ids = torch.cat([ids[:, :2], placeholders, ids[:, 2:]], 1)
    if "mm_token_type_ids" in accepted:
        picture["mm_token_type_ids"] = (ids == config.image_token_id).int()
    return {"input_ids": ids, **picture}


def candidates(model):
    """Inputs that the model may take. Those that exercise more of it come first."""
    accepted = set(inspect.signature(model.forward).parameters)
    size = min(setting(model.config, ["vocab_size"], 100, ["text_config"]), 100)
    ids = torch.randint(min(5, size - 1), size, (1, TOKENS))
    decoder = {"decoder_input_ids": ids[:, :6]} if "decoder_input_ids" in accepted else {}
    found = []
    if "input_ids" in accepted:
        text = {"input_ids": ids}
        if "attention_mask" in accepted:
            text["attention_mask"] = torch.ones_like(ids)
        if "qformer_input_ids" in accepted:
            text["qformer_input_ids"] = ids
        mixed = [text | other for other in media(model.config, accepted)]
        if hasattr(model.config, "image_token_id") or hasattr(model.config, "audio_token_id"):
            with contextlib.suppress(Exception):  # then the text alone has to do
                found.append(text_with_image(model, ids, accepted))
            found += [text, *mixed]
        else:
            found += [*mixed, text]
    found += media(model.config, accepted)
    return [inputs | decoder for inputs in found]
