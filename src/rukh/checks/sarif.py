"""Findings as SARIF 2.1.0, which code hosts and editors show beside the source."""

import json
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from rukh.checks.backtrace import Frame
from rukh.checks.finding import Finding, Site

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_Json = dict[str, Any]


def _message(text: str) -> _Json:
    """Braces and brackets would be taken for placeholders and links."""
    for special in "\\[]":
        text = text.replace(special, f"\\{special}")
    return {"text": text.replace("{", "{{").replace("}", "}}")}


def _line(file: str | None, line: int | None) -> _Json:
    if not (file and line):
        return {}
    uri = "file://" * file.startswith("/") + quote(file, errors="surrogateescape")
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line}}}


def _site(site: Site, symbol: str, role: str) -> _Json:
    return (_line(*site.source[0]) if site.source else {}) | {
        "logicalLocations": [{"decoratedName": symbol, "kind": "function"}],
        "message": _message(f"{role}, {site.code}" if role else site.code),
    }


def _frame(frame: Frame) -> _Json:
    return _line(frame.file, frame.line) | {"message": _message(str(frame))}


def _stack(what: str, frames: Sequence[Frame]) -> _Json:
    return {"message": _message(what), "frames": [{"location": _frame(each)} for each in frames]}


def _result(finding: Finding) -> _Json:
    stacks = {
        "The launch": finding.launch,
        "The other launch": finding.other_launch,
        "The allocation": finding.allocation,
    }
    frames = [frame for each in stacks.values() for frame in each if frame.line]
    here = [_site(finding.here, finding.symbol, "")] if finding.here else [*map(_frame, frames[:1])]
    other, symbol = finding.other, finding.other_symbol or finding.symbol
    return {
        "ruleId": finding.kind,
        "level": "error",
        "message": _message(finding.summary),
        "locations": here,
        "relatedLocations": [_site(other, symbol, finding.other_role)] if other else [],
        "stacks": [_stack(what, each) for what, each in stacks.items() if each],
        "occurrenceCount": finding.count,
    }


def as_sarif(findings: Iterable[Finding]) -> str:
    results = [_result(finding) for finding in findings]
    rules = [{"id": kind} for kind in dict.fromkeys(result["ruleId"] for result in results)]
    tool = {"driver": {"name": "Rukh", "version": version("rukh"), "rules": rules}}
    document = {
        "$schema": _SCHEMA,
        "version": "2.1.0",
        "runs": [{"tool": tool, "results": results}],
    }
    return json.dumps(document, indent=2) + "\n"
