"""One line of the doctor's report."""

from enum import StrEnum
from typing import NamedTuple

from rukh.text import printable

_INDENT = " " * 9


class Grade(StrEnum):
    OK = "ok"
    NOTE = "note"  # runs work, but are slower or cannot do everything
    PROBLEM = "PROBLEM"  # runs fail


class Result(NamedTuple):
    grade: Grade
    text: str  # any lines after the first are details
    remedy: str = ""

    def __str__(self) -> str:
        lines = self.text.split("\n")
        if self.remedy:
            lines.append(f"Remedy: {self.remedy}")
        return self.grade.ljust(len(_INDENT)) + f"\n{_INDENT}".join(map(printable, lines))
