"""Turns a model's tensors in memory into those of a quantized checkpoint.

The library plans one layer at a time, as it would for a file, and says which slice of which tensor
goes where. The tensors are then quantized where they lie.
"""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from ._client import Client
from ._convert import Path, Patterns, make_converter
from ._default import default_client
from ._dtypes import NUMBERS, in_items, name_of, numpy_dtype, torch_dtype
from ._memory import new_like
from ._operands import Array, op, scale_shape
from ._staging import is_torch

Piece = dict[str, Any]
"""See model_pieces_json in models/report_json.h."""

Named = tuple[str, Array]

_LARGEST = {"e4m3fn": 448.0, "e5m2": 57344.0, "e4m3fnuz": 240.0, "e5m2fnuz": 57344.0}
_NV_LARGEST = {False: 2688.0, True: 1536.0}
"""What a tensor's amax is scaled to, without and with a search."""


# What torch.compile, DistributedDataParallel, FSDP and activation checkpointing put into names.
_WRAPPERS = re.compile(r"^(module\.)+|(?<![^.])_(orig_mod|(fsdp|checkpoint)_wrapped_module)\.")


def _received(tensors: Mapping[str, Array] | Iterable[Named]) -> Iterator[Named]:
    """The tensors under plain names. An iterator's are copied, since it may reuse its memory."""
    for item in tensors.items() if isinstance(tensors, Mapping) else tensors:
        if not isinstance(item, tuple | list) or not isinstance(item[0], str):
            raise TypeError("give pairs of a name and a tensor, as named_parameters() yields them")
        name, tensor = item[0], item[1].detach() if is_torch(item[1]) else item[1]
        if re.search(r"\.(base_layer|lora_[AB])\.", name):
            raise ValueError(f"{name} is of a PEFT adapter: merge that into the weights first")
        if 0 in tensor.shape:
            raise ValueError(f"{name} is empty: gather a sharded parameter before you give it")
        if found := re.search("float([48])", str(tensor.dtype)):
            raise ValueError(f"{name} is FP{found[1]} already: give its values")
        if not isinstance(tensors, Collection):
            tensor = tensor.clone() if is_torch(tensor) else tensor.copy()
        while (plain := _WRAPPERS.sub("", name)) != name:
            name = plain
        yield name, tensor


def _layer_of(named: Named) -> str:
    found = re.match(r"(.*?\.)?\d+\.", named[0])
    return found[0] if found else ""


def _layers(tensors: Iterable[Named]) -> Iterator[list[Named]]:
    seen = set()
    for layer, group in itertools.groupby(tensors, _layer_of):
        if layer and layer in seen:
            raise ValueError(f"the tensors of {layer[:-1]} must follow each other")
        seen.add(layer)
        yield list(group)


def _entry_of(name: str, tensor: Array) -> tuple[str, int, tuple[int, ...]]:
    is_float = str(tensor.dtype).removeprefix("torch.") in ("float32", "float16", "bfloat16")
    return name, NUMBERS[tensor.dtype if is_float else "i64"], tuple(tensor.shape)


def _viewed_as(tensor: Array, dtype: str) -> Array:
    return tensor.view(torch_dtype(dtype) if is_torch(tensor) else numpy_dtype(dtype))


def _contiguous(tensor: Array) -> Array:
    if is_torch(tensor):
        return tensor.contiguous()
    return tensor if tensor.flags.c_contiguous else tensor.copy()


def _sliced(stack: Array, part: Mapping[str, Any] | None, tile: tuple[int, int] = (1, 1)) -> Array:
    """A view of some rows of one matrix; with a tile, of the scales of those rows."""
    if part is None:
        return stack
    matrix = stack[part["matrix"]].T if part["transposed"] else stack[part["matrix"]]
    height = tile[part["transposed"]]
    return matrix[part["first"] // height : -(-(part["first"] + part["rows"]) // height)]


def _rounded_up(amax: Array, format: str, dtype: str) -> Array:
    """The least amaxes, not below these, whose scale_inv is a number of a 16-bit dtype."""
    # An f32 times 2^-112 has the bits of the f16, followed by 13 more.
    shift, dropped = (2.0**-112, 0x1FFF) if dtype == "f16" else (1.0, 0xFFFF)
    bits = _viewed_as(amax / _LARGEST[format] * shift, "i32")
    return _viewed_as((bits + dropped) & ~dropped, "f32") / shift * _LARGEST[format]


class _Layer:
    """The pieces of one layer, and the tensors that they come from."""

    def __init__(self, client: Client, tensors: list[Named], pieces: list[Piece]) -> None:
        self.client = client
        self.tensors = [tensor for _, tensor in tensors]
        self.names = [name for name, _ in tensors]
        self.excess: dict[int, Any] = defaultdict(float)  # by source: see note_error
        self.flags: list[tuple[str, Array]] = []  # raised by Inf or NaN
        self.global_scales: dict[str, Array] = {}  # of NVFP4, as they are stored
        self.pieces = pieces
        self.sharers = defaultdict(list)
        for piece in pieces:
            self.sharers[piece.get("shares_with")].append(piece)

    def values(self, piece: Piece) -> Array:
        values = _sliced(self.tensors[piece["source"]], piece.get("from"))
        bands = piece.get("bands")
        return values.reshape(bands, -1, values.shape[-1]) if bands else values

    def new_flag(self, piece: Piece, like: Array) -> Array:
        flag = new_like(like, (1,), "i32")
        flag[...] = 0
        self.flags.append((piece["data"]["name"], flag))
        return flag

    def global_amax(self, piece: Piece, like: Array) -> Array:
        """What the tensor scale of NVFP4 follows from. It notes that scale too."""
        largest = _NV_LARGEST[piece["search"]]
        amax, scale, inverse = (new_like(like, (1,), "f32") for _ in range(3))
        is_unit = "unit_global_limit" in piece
        amax[...] = largest if is_unit else 0
        sharers = self.sharers[piece["shares_with"]] if "shares_with" in piece else [piece]
        for other in [] if is_unit else sharers:
            self.client.run(op("amax", x=self.values(other), amax=amax, accumulate=True))
        self.client.run(
            op("compute_scale", x=amax, scale_out=scale, scale_inv=inverse, maximum=largest)
        )
        self.global_scales[piece["data"]["name"]] = scale if piece["global_divides"] else inverse
        return amax

    def note_error(self, piece: Piece, x: Array, restored: Array) -> None:
        """Adds the squared error less what the limit allows, so a sum above 0 is too much."""
        exact = new_like(x, tuple(x.shape), "f32")
        exact[...] = x
        allowed = piece["unit_global_limit"] ** 2 * (exact**2).sum()
        self.excess[piece["source"]] += ((restored - exact) ** 2).sum() - allowed

    def packed(self, piece: Piece) -> tuple[Array, Array]:
        """The codes and the scales of FP4, both as bytes."""
        x, is_nv = _contiguous(self.values(piece)), "global" in piece
        cast = self.client.quantize(
            x,
            "e2m1",
            ("nv" if piece["stack_tile"][0] == 1 else "nv2d") if is_nv else "mx",
            search=piece["search"],
            global_amax=self.global_amax(piece, x) if is_nv else None,
            flag=self.new_flag(piece, x),
        )
        if "unit_global_limit" in piece:
            self.note_error(piece, x, self.client.dequantize(cast, "f32"))
        return _viewed_as(cast.data, "u8"), _viewed_as(cast.scale_inv, "u8")

    def quantized(self, piece: Piece) -> tuple[Array, Array]:
        """The codes and the scales, the latter as f32 or e8m0."""
        x, format = _contiguous(self.values(piece)), piece["data"]["dtype"]
        stored, shares = piece["scale"]["dtype"], "shares_with" in piece
        tile = (0, 0) if shares else tuple(piece["tile"])
        shape = scale_shape(x.shape, tile) or (1,)
        codes = new_like(x, tuple(x.shape), format)
        scale_inv = new_like(x, shape, "e8m0" if stored in ("u8", "e8m0") else "f32")
        cast = op("quantize", x=x, out=codes, tile=tile, flag=self.new_flag(piece, x))
        rule = {"pow2": True} if piece["pow2"] and name_of(scale_inv.dtype) == "f32" else {}
        if not shares and stored not in ("f16", "bf16"):
            self.client.run(cast | {"scale_inv": scale_inv} | rule)
            return codes, scale_inv
        amax, scale = new_like(x, shape, "f32"), new_like(x, shape, "f32")
        amax[...] = 0
        for other in self.sharers[piece["shares_with"]] if shares else [piece]:
            self.client.run(op("amax", x=self.values(other), amax=amax, tile=tile, accumulate=True))
        if stored != "f32":
            amax = _rounded_up(amax, format, stored)
        self.client.run(
            [
                op(
                    "compute_scale",
                    x=amax,
                    scale_out=scale,
                    scale_inv=scale_inv,
                    format=format,
                    **rule,
                ),
                cast | {"scale": scale},
            ]
        )
        return codes, scale_inv

    def stored_scales(self, scale_inv: Array, dtype: str) -> Array:
        if dtype not in ("f16", "bf16"):
            return _viewed_as(scale_inv, dtype)
        narrow = new_like(scale_inv, tuple(scale_inv.shape), dtype)
        narrow[...] = scale_inv
        return narrow

    def parts(self, piece: Piece) -> tuple[Array, Array | None]:
        if "bytes" in piece:  # a scale of activations, from the reference
            data = new_like(self.tensors[piece["source"]], (len(piece["bytes"]),), "u8")
            data[...] = data.new_tensor(piece["bytes"]) if is_torch(data) else piece["bytes"]
            return _viewed_as(data, piece["data"]["dtype"]), None
        if "scale" not in piece:
            values = self.values(piece)
            return _contiguous(values) if "from" in piece else values, None
        is_packed = piece["data"]["dtype"] == "e2m1"
        codes, scale_inv = self.packed(piece) if is_packed else self.quantized(piece)
        return codes, self.stored_scales(scale_inv, piece["scale"]["dtype"])

    def joined(self, pieces: list[Piece]) -> tuple[Array, Array | None]:
        """The stack that the pieces fill, and its scales."""
        stack = scales = None
        for piece in pieces:
            data, scale_inv = self.parts(piece)
            shape = tuple(piece["data"]["shape"])
            if stack is None:
                stack = new_like(data, in_items(shape, piece["data"]["dtype"]), data.dtype)
            _sliced(stack, piece["to"])[...] = data
            if scale_inv is None:
                continue
            tile = tuple(size or shape[1 + axis] for axis, size in enumerate(piece["stack_tile"]))
            grid = scale_shape(shape, tuple(piece["stack_tile"]))
            scales = new_like(data, grid, scale_inv.dtype) if scales is None else scales
            place = _sliced(scales, piece["to"], (tile[0], tile[1])) if grid else scales
            place[...] = scale_inv.reshape(place.shape)
        return stack, scales

    def checked_outputs(self) -> list[Named]:
        """The flags are read last, so that a GPU is waited for once."""
        outputs = list(self.outputs())
        for name, flag in self.flags:
            if flag[0]:
                raise ValueError(f"{name} holds NaN or Inf")
        for source, excess in self.excess.items():
            if excess > 0:
                raise ValueError(
                    f"{self.names[source]}: its error is too large without a tensor scale, which "
                    'transformers ignores in experts; pass loader="vllm"'
                )
        return outputs

    def outputs(self) -> Iterator[Named]:
        by_output = defaultdict(list)
        for piece in self.pieces:
            by_output[piece["data"]["name"]].append(piece)
        for name, pieces in by_output.items():
            first = pieces[0]
            data, scales = self.joined(pieces) if "to" in first else self.parts(first)
            stored = first["packed" if "packed" in first else "data"]
            data = data.reshape(in_items(stored["shape"], stored["dtype"]))
            yield stored["name"], _viewed_as(data, "e2m1") if stored["dtype"] == "e2m1" else data
            if "global" in first:
                scale = self.global_scales[name].reshape(first["global"]["shape"])
                yield first["global"]["name"], scale
            if scales is not None and not first["scale_is_elsewhere"]:
                yield first["scale"]["name"], scales.reshape(first["scale"]["shape"])


def _config_text(config: Any) -> str:
    if config is None:
        return ""
    if not isinstance(config, Mapping) and not hasattr(config, "to_dict"):
        raise TypeError(f"`config` is a dict or a config of transformers, not {config!r}")
    return json.dumps(
        dict(config) if isinstance(config, Mapping) else config.to_dict(), default=str
    )


def convert_tensors(
    tensors: Mapping[str, Array] | Iterable[Named],
    config: Any = None,
    scheme: str | None = None,
    like: Path | None = None,
    *,
    scheme_for: Mapping[str, str] | None = None,
    search: bool = True,
    pow2: bool = False,
    include: Patterns = (),
    exclude: Patterns = (),
    skip: Patterns = (),
    loader: str = "all",
    client: Client | None = None,
) -> Iterator[Named]:
    """Yields the names and tensors that `convert` would write for these, on their own device.

    The tensors of a layer must follow each other, and only one layer is held at a time. `config` is
    the model's, as a dict or an object of transformers; `like` brings its own.
    """
    if config is None and like is None:
        raise TypeError("give the model's `config`, or a checkpoint as `like`")
    converter = make_converter(
        scheme, like, pow2, (include, exclude, skip), loader, scheme_for, search
    )
    text = _config_text(config)

    def outputs() -> Iterator[Named]:
        for layer in _layers(_received(tensors)):
            pieces = json.loads(converter.plan(text, tuple(itertools.starmap(_entry_of, layer))))
            yield from _Layer(client or default_client(), layer, pieces).checked_outputs()

    return outputs()
