"""A file that names findings which are not to be reported."""

import os
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

from rukh.checks.finding import Finding
from rukh.checks.source import Line
from rukh.checks.wording import NAMES
from rukh.codeobj.names import is_matched, matches
from rukh.errors import RukhError
from rukh.text import quoted
from rukh.toml_file import read_toml

VERSION = 1
KNOWN = Path(__file__).with_name("known.toml")
_KINDS = sorted({word for name in NAMES.values() for word in name})
_KEYS = ("kind", "kernel", "source", "instruction", "caller", "reason")


@dataclass(frozen=True)
class Suppression:
    """It covers a finding if every part that is given matches."""

    kind: str | None = None  # or check
    kernel: str | None = None
    source: str | None = None
    instruction: str | None = None
    caller: str | None = None
    reason: str | None = None
    is_within_launches: bool = False  # so it covers no race between two

    def _matches_caller(self, finding: Finding) -> bool:
        """Whether `caller` is absent, or names a call that led to either side's launch."""
        if self.caller is None:
            return True
        frames = *finding.launch, *finding.other_launch
        names = (name for frame in frames for name in (frame.function, frame.place) if name)
        return any(matches(self.caller, name) for name in names)

    def covers(self, finding: Finding) -> bool:
        if self.is_within_launches and finding.is_between_launches:
            return False
        sites = [site for site in (finding.here, finding.other) if site]
        lines = [line for site in sites for line in site.source]
        if not finding.here:  # the host's code is all that it has
            frames = *finding.allocation, *finding.launch, *finding.other_launch
            lines = [Line(frame.file, frame.line) for frame in frames if frame.file and frame.line]
        files = [
            (name, line.line) for line in lines for name in (line.file, PurePath(line.file).name)
        ]
        places = [text for name, number in files for text in (name, f"{name}:{number}")]
        symbols = filter(None, (finding.symbol, finding.other_symbol))
        return (
            self.kind in (None, finding.check, finding.kind)
            and (self.kernel is None or any(is_matched(each, self.kernel) for each in symbols))
            and (self.source is None or any(matches(self.source, place) for place in places))
            and (
                self.instruction is None
                or any(matches(self.instruction, site.instruction) for site in sites)
            )
            and self._matches_caller(finding)
        )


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
        raise ValueError(
            "it has no kind, kernel, source, instruction or caller, so it would hide everything"
        )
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


def _named(name: str | os.PathLike[str]) -> list[Suppression]:
    if name != KNOWN.stem or os.path.exists(name):
        return read_suppressions(name)
    # It is the program that orders a library's kernels with other streams' work.
    return [replace(each, is_within_launches=True) for each in read_suppressions(KNOWN)]


def in_force(path: str | os.PathLike[str] | None) -> list[Suppression]:
    """Those of a user's file, if there is one. The word `known` names the file that ships with
    Rukh, and a list of files is parted by colons."""
    if path is None:
        return []
    names = [path] if not isinstance(path, str) or os.path.exists(path) else path.split(":")
    return [suppression for name in names for suppression in _named(name)]
