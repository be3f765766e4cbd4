"""A file that names findings which are not to be reported."""

import os
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import Any

from rukh.checks.finding import Finding
from rukh.checks.wording import NAMES
from rukh.codeobj.names import shown_name, spellings
from rukh.errors import RukhError
from rukh.text import quoted
from rukh.toml_file import read_toml

VERSION = 1
_KINDS = sorted({word for name in NAMES.values() for word in name})
_KEYS = ("kind", "kernel", "source", "reason")


@dataclass(frozen=True)
class Suppression:
    """It covers a finding if every part that is given matches."""

    kind: str | None = None  # or check
    kernel: str | None = None
    source: str | None = None
    reason: str | None = None

    def covers(self, finding: Finding) -> bool:
        sites = filter(None, (finding.here, finding.other))
        lines = [line for site in sites for line in site.source]
        files = [
            (name, line.line) for line in lines for name in (line.file, PurePath(line.file).name)
        ]
        places = [text for name, number in files for text in (name, f"{name}:{number}")]
        names = [*spellings(finding.symbol), finding.kernel.partition("(")[0]]
        return (
            self.kind in (None, finding.check, finding.kind)
            and (_matches(self.kernel, names) or self.kernel == shown_name(finding.symbol))
            and _matches(self.source, places)
        )


def _matches(pattern: str | None, texts: list[str]) -> bool:
    """Only `*` is special, since C++ names have brackets."""
    if pattern is None:
        return True
    literal = pattern.replace("[", "[[]").replace("?", "[?]")
    return any(fnmatchcase(text, literal) for text in texts)


def _lowered(table: dict[str, Any]) -> dict[str, Any]:
    lowered = {}
    for key, value in table.items():
        if key.lower() in lowered:
            raise ValueError(f"{quoted(key)} is repeated, in other capitals")
        lowered[key.lower()] = value
    return lowered


def _suppression(entry: object) -> Suppression:
    if not isinstance(entry, dict):
        raise ValueError("it is not a table")
    fields = _lowered(entry)
    for key, value in fields.items():
        if key not in _KEYS:
            raise ValueError(f"{quoted(key)} is not one of {', '.join(_KEYS)}")
        if not isinstance(value, str):
            raise ValueError(f"its {key} is not a string")
    if "kind" in fields:
        fields["kind"] = fields["kind"].strip().lower()
        if fields["kind"] not in _KINDS:
            raise ValueError(f"its kind {quoted(fields['kind'])} is not one of {', '.join(_KINDS)}")
    if fields.keys() <= {"reason"}:
        raise ValueError("it has no kind, kernel or source, so it would hide everything")
    return Suppression(**fields)


def _parse(fields: dict[str, Any]) -> list[Suppression]:
    document = _lowered(fields)
    version, entries = document.pop("version", 1), document.pop("suppress", [])
    if version != VERSION:
        raise ValueError(f"its version is {quoted(version)}, and this Rukh reads version {VERSION}")
    if document or not isinstance(entries, list):
        raise ValueError("it may hold only `version` and [[suppress]] tables")
    suppressions = []
    for number, entry in enumerate(entries, 1):
        try:
            suppressions.append(_suppression(entry))
        except ValueError as error:
            raise ValueError(f"in [[suppress]] number {number}, {error}") from None
    return suppressions


def read_suppressions(path: str | os.PathLike[str]) -> list[Suppression]:
    try:
        return _parse(read_toml(path))
    except (RukhError, ValueError) as error:
        raise RukhError(f"cannot read suppressions from {os.fspath(path)!r}: {error}") from None
