"""Optimizers whose steps run in an fp8d engine."""

from ._adamw import AdamW

__all__ = ["AdamW"]
