"""Holds a converted directory against its source, by loading it as transformers' users do.

Each check returns if the checkpoint is right. Otherwise it raises `Fault`, or whatever the loader
or the model raised.
"""

import contextlib
import functools
import re
from unittest import mock

import torch
import transformers
from running import distance, forward, generate, load
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

FP8 = torch.float8_e4m3fn
# Rounding to e4m3 costs a matrix about 2.7%, and one value at most 6.25%.
# These are the limits for a matrix, and for one of few values. MXFP4 costs about 11.2%.
FP8_ERRORS, FP4_ERRORS = (0.04, 0.0625), (0.14, 0.2)
# Outputs may be off by OUTPUT_ERROR, or by NOISE_FACTOR times what rounding does to the source.
OUTPUT_ERROR, NOISE_FACTOR = 0.05, 3
SAME_WEIGHTS_ERROR = 1e-3
# transformers drops the tensor scales of NVFP4 experts, so convert makes them 1.
IGNORED = re.compile(r"experts\.\d+\.\w+\.weight_global_scale$")


class Fault(Exception):
    pass


def some(names):
    first, *others = sorted(names)
    return f"{first} and {len(others)} more" if others else first


def check_keys(keys):
    found = [f"{problem} {some(names)}" for problem, names in keys.items() if names]
    if found:
        raise Fault("; ".join(found))


def widen(name, weights):
    """An FP8 parameter times its scales, which cover rows, 128x128 blocks or the whole of it."""
    codes = weights[name].float()
    if (scales := weights.get(f"{name}_scale")) is not None:
        return codes * scales.float()
    if (scales := weights.get(f"{name}_scale_inv")) is None:
        raise Fault(f"{name} holds FP8 codes and has no scales")
    *stack, rows, columns = codes.shape
    if scales.shape != (*stack, -(-rows // 128), -(-columns // 128)):
        raise Fault(f"{name} is {list(codes.shape)}, and its scales are {list(scales.shape)}")
    scales = scales.float().repeat_interleave(128, -2).repeat_interleave(128, -1)
    return codes * scales[..., :rows, :columns]


def restack(name, weights):
    """Llama 4's stack [experts, K, N], from the one Linear per expert that its loader may build."""
    parent, _, stack = name.rpartition(".")
    parts = ["gate_proj", "up_proj"] if stack == "gate_up_proj" else [stack]
    experts = []
    while f"{parent}.{len(experts)}.{parts[0]}.weight" in weights:
        experts.append(torch.cat([weights[f"{parent}.{len(experts)}.{p}.weight"] for p in parts]).T)
    if not experts:
        raise Fault(f"the loaded model has no {name}")
    return torch.stack(experts)


def check_weights(model, wanted, *, compressed=False, limits=FP8_ERRORS):
    """`compressed` is for a model that has not run, and so may still hold codes and scales."""
    weights = model.state_dict()
    codes = [name for name, tensor in weights.items() if tensor.dtype == FP8]
    if not compressed and (left := set(codes) & set(wanted)):
        raise Fault(f"still FP8 after a forward call: {some(left)}")
    weights |= {name: widen(name, weights) for name in codes}
    errors = {}
    for name, source in wanted.items():
        got = weights[name] if name in weights else restack(name, weights)
        if got.dtype == source.dtype and torch.equal(got, source):
            continue
        error = distance(got, source)
        if not error <= limits[source.numel() < 1024]:
            errors[name] = error
    if errors:
        raise Fault(f"weight off by {errors[min(errors)]:.3g}: {some(errors)}")


def rounded(tensor, headroom):
    """The tensor after a trip through FP8, with a scale for each row."""
    scale = tensor.float().abs().amax(-1, keepdim=True).clamp(min=1e-30) * headroom / 448
    return ((tensor / scale).to(FP8).float() * scale).to(tensor.dtype)


class Judge:
    """Judges the conversions of one source that `tiny.build` has saved."""

    def __init__(self, directory):
        self.source = directory / "source"
        self.reference = torch.load(directory / "reference.pt")
        self.kind = getattr(transformers, self.reference["class"])
        self.weights = load(self.kind, self.source)[0].state_dict()
        self.noises = {}

    def noise(self, run, wanted):
        """How far rounding alone moves the source's outputs: random models can be chaotic."""
        if run not in self.noises:
            errors = []
            for headroom in (1, 1.3):  # two different roundings
                model, _ = load(self.kind, self.source)
                for name, parameter in model.named_parameters():
                    if parameter.ndim in (2, 3) and not re.search(r"embed\w*\.weight", name):
                        parameter.data = rounded(parameter, headroom)
                for module in model.modules():
                    if isinstance(module, torch.nn.Linear):
                        module.register_forward_pre_hook(
                            lambda _, args, h=headroom: (rounded(args[0], h), *args[1:])
                        )
                errors.append(distance(run(model, self.reference["inputs"]), wanted))
            self.noises[run] = max(errors)
        return self.noises[run]

    def check_run(self, model, run, wanted):
        try:
            got = run(model, self.reference["inputs"])
        except Exception as error:
            raise Fault(f"{run.__name__} raises") from error
        if wanted is None:
            return
        if not got.isfinite().all():
            raise Fault(f"{run.__name__} gives NaN or Inf")
        error = distance(got, wanted)
        if error <= OUTPUT_ERROR:
            return
        noise = self.noise(run, wanted)
        if error > NOISE_FACTOR * noise:
            raise Fault(f"{run.__name__} is off by {error:.3g}, where rounding gives {noise:.3g}")

    def on_cpu(self, directory):
        """Keys, `generate`, outputs and weights, with the loader's default settings."""
        model, keys = load(self.kind, directory)
        check_keys(keys)
        # `generate` comes first: a forward call widens the weights, which it might go around.
        if "generated" in self.reference:
            self.check_run(model, generate, self.reference["generated"])
        self.check_run(model, forward, self.reference["output"])
        check_weights(model, self.weights)

    def weights_only(self, directory):
        """The same for FP4, whose rounding would hide a fault in the outputs. It rounds no
        activations, so the outputs must be those of the source's model with the loaded weights."""
        model, keys = load(self.kind, directory)
        check_keys(keys | {"unexpected": [n for n in keys["unexpected"] if not IGNORED.search(n)]})
        runs = {generate: "generated", forward: "output"}
        inputs = self.reference["inputs"]
        outputs = {run: run(model, inputs) for run, key in runs.items() if key in self.reference}
        check_weights(model, self.weights, limits=FP4_ERRORS)
        twin, held = load(self.kind, self.source)[0], model.state_dict()
        weights = {
            name: held[name] if name in held else restack(name, held) for name in self.weights
        }
        twin.load_state_dict(weights, assign=True)  # which keeps their dtypes: experts are bf16
        for run, got in outputs.items():
            if self.reference[runs[run]] is None:
                continue
            if not (error := distance(got, run(twin, inputs))) <= SAME_WEIGHTS_ERROR:
                raise Fault(f"{run.__name__} is off by {error:.3g}")

    def in_bf16(self, directory):
        """Keys and weights of a mixture, which is widened in the first forward call."""
        model, keys = load(self.kind, directory, dtype="bfloat16")
        check_keys(keys | {"unexpected": [n for n in keys["unexpected"] if not IGNORED.search(n)]})
        if not forward(model, self.reference["inputs"]).isfinite().all():
            raise Fault("forward gives NaN or Inf")
        check_weights(model, self.weights, limits=FP4_ERRORS)

    def as_on_gpu(self, directory):
        """Keys and weights of a `block` checkpoint in the FP8 modules that a GPU would get."""
        with mock.patch.object(FineGrainedFP8HfQuantizer, "validate_environment"):
            model, keys = load(self.kind, directory)
        check_keys(keys)
        check_weights(model, self.weights, compressed=True)

    def dequantized(self, directory):
        model, keys = load(self.kind, directory)
        check_keys(keys)
        check_weights(model, self.weights)

    @functools.cached_property
    def base(self):
        """The source's weights and keys through `AutoModel`, or None if that does not load it."""
        with contextlib.suppress(Exception):
            model, keys = load(transformers.AutoModel, self.source)
            # A masked LM is saved without the pooler that its base class has.
            lacking = {name for name in keys["missing"] if "pooler" not in name}
            if type(model) is not self.kind and not lacking and not keys["mismatched"]:
                weights = {k: v for k, v in model.state_dict().items() if k not in keys["missing"]}
                return weights, keys
        return None

    def through_base_class(self, directory):
        """Keys and weights through `AutoModel`, which drops the head and a prefix of each name."""
        if self.base is None:
            return
        weights, allowed = self.base
        model, keys = load(transformers.AutoModel, directory)
        # Where the source has a weight too many or too few, the same goes for its scale.
        check_keys(
            {
                problem: {
                    n for n in names if not {n, n.removesuffix("_scale")} & set(allowed[problem])
                }
                for problem, names in keys.items()
            }
        )
        check_weights(model, weights, compressed=True)
