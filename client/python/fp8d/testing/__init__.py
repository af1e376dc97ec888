"""Judges another implementation of an FP8 operation, and names the causes of its differences."""

from ._judge import judge
from ._report import Cause, Report

__all__ = ["Cause", "Report", "judge"]
