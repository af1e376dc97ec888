"""What the judge has found."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Cause:
    """One way in which the function differs. Shares are of ordinary values."""

    name: str
    text: str
    is_fault: bool
    size: str = ""
    results_changed: float = 0
    scales_changed: float = 0
    largest_change: float = 0
    clips: bool = False
    gives_nonfinite: bool = False
    hides_nonfinite: bool = False
    example: str | None = None


class Report:
    """True if the function is right. `str` gives the report for a terminal."""

    def __init__(self, forms: tuple[str, str, str, str], exception: Exception | None) -> None:
        as_json, text, junit, page = forms
        self._forms = {".json": as_json + "\n", ".txt": text, ".xml": junit, ".html": page}
        self.details: dict[str, Any] = json.loads(as_json)
        """The whole report, as its JSON has it."""
        self.ok: bool = self.details["ok"]
        self.verdict: str = self.details["verdict"]
        """One of "right", "dialect", "fault" and "unjudged"."""
        self.dialect: str | None = self.details["dialect"]
        """The library whose rules give all the answers, if they are not the held ones."""
        self.causes = [Cause(**cause) for cause in self.details["causes"]]
        self.exception = exception
        """The first that the function raised, with its traceback."""

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self._forms[".txt"].rstrip("\n")

    def __repr__(self) -> str:
        names = ", ".join(cause.name for cause in self.causes)
        return f"<{str(self).splitlines()[0]}{': ' if names else ''}{names}>"

    def check(self) -> "Report":
        """Raises AssertionError with the whole report, unless the function is right."""
        __tracebackhide__ = True  # pytest then points at the caller
        if not self.ok:
            raise AssertionError(str(self)) from self.exception
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the report in the form of the name's end: .txt, .json, .xml (JUnit) or .html."""
        target = Path(path)
        if target.suffix.lower() not in self._forms:
            raise ValueError(f"{target} must end in one of {', '.join(self._forms)}")
        target.write_text(self._forms[target.suffix.lower()], encoding="utf-8")
