"""Converts whole models, with the library behind `fp8 convert`."""

import json
import math
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from ._client import Client
from ._default import default_client
from ._library import native

Path: TypeAlias = str | os.PathLike[str]
Patterns: TypeAlias = str | Iterable[str]


def make_converter(
    scheme: str | None,
    like: Path | None,
    pow2: bool,
    patterns: tuple[Patterns, Patterns, Patterns],
    loader: str,
    scheme_for: Mapping[str, str] | None,
    search: bool,
) -> Any:
    """`patterns` are those to include, to exclude and to skip."""
    lists = [(given,) if isinstance(given, str) else tuple(given) for given in patterns]
    if like is not None and (scheme or scheme_for or pow2 or any(lists)):
        raise ValueError(
            "with `like` the reference decides, so it takes no scheme, scheme_for, pow2, include, "
            "exclude or skip"
        )
    if like == "":
        raise ValueError("the reference's name is empty")
    reference = b"" if like is None else os.fsencode(like)
    if scheme_for is not None and not isinstance(scheme_for, Mapping):
        raise TypeError('`scheme_for` maps patterns to schemes, as {"self_attn": "dynamic"}')
    others = tuple(f"{pattern}={name}" for pattern, name in (scheme_for or {}).items())
    return native.Converter(scheme or "dynamic", pow2, *lists, loader, reference, others, search)


def convert(
    model: Path,
    out: Path | None = None,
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
    max_error: float | None = None,
    dry_run: bool = False,
    client: Client | None = None,
) -> dict[str, Any]:
    """Writes the checkpoint that `fp8 convert` would, and returns what its `--json` prints.

    Each keyword but `client` is the command's option of that name. Its warnings become Python's.
    """
    if out is None and not dry_run:
        raise TypeError("only a dry run needs no `out`")
    if max_error is not None and (isinstance(max_error, str) or not 0 <= max_error <= 1):
        raise ValueError("max_error is a fraction: 3% is 0.03")
    converter = make_converter(
        scheme, like, pow2, (include, exclude, skip), loader, scheme_for, search
    )
    client = client or default_client()
    text = converter.convert(
        client._link,
        client._timeout_ms,
        os.fsencode(model),
        b"" if out is None else os.fsencode(out),
        dry_run,
        math.inf if max_error is None else max_error,
    )
    report: dict[str, Any] = json.loads(text)
    for warning in report["warnings"]:
        warnings.warn(warning, stacklevel=2)
    return report
