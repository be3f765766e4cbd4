"""Turns what the checks saw into findings."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from rukh.checks.evidence import Side
from rukh.checks.finding import Finding, Site
from rukh.checks.source import Source
from rukh.checks.state import Sighting
from rukh.checks.suppressions import Suppression
from rukh.checks.wording import NAMES, describe, has_address
from rukh.codeobj.names import demangle

JSON_VERSION = 1
_SOURCES_KEPT = 64


class Reporter:
    def __init__(self, suppressions: Sequence[Suppression]) -> None:
        self._suppressions = suppressions
        self._source = lru_cache(_SOURCES_KEPT)(Source)
        self.suppressed = 0

    def findings(self, sightings: Iterable[Sighting]) -> list[Finding]:
        """Those that are not suppressed, with repeats folded."""
        folded: dict[object, Finding] = {}
        for sighting in sightings:
            finding, found = self._finding(sighting), sighting.evidence
            sides = zip((finding.here, finding.other), (found.here, found.other), strict=True)
            # An unrolled loop has many instructions for one line.
            places = frozenset(
                (site.source or site.pc, side.verb) for site, side in sides if site and side
            )
            # All that a suppression looks at is in the key, so folding can hide nothing.
            key = finding.kind, finding.symbol, places
            first = folded.get(key)
            folded[key] = replace(first, count=first.count + finding.count) if first else finding
        kept = [
            finding
            for finding in folded.values()
            if not any(suppression.covers(finding) for suppression in self._suppressions)
        ]
        self.suppressed += len(folded) - len(kept)
        return kept

    def _finding(self, sighting: Sighting) -> Finding:
        found, kernel = sighting.evidence, sighting.kernel
        source = self._source(sighting.file)

        def site(side: Side) -> Site:
            pc = kernel.offset_of(side.pc)
            instruction = sighting.instructions.get(side.pc, "")
            return Site(pc, instruction, source.lines(pc), side.group, side.wave, side.lane)

        summary, other_role = describe(found)
        return Finding(
            *NAMES[found.kind],
            summary=summary,
            kernel=demangle(kernel.name),
            symbol=kernel.name,
            here=site(found.here),
            other=site(found.other) if found.other else None,
            other_role=other_role,
            address=found.address if has_address(found) else None,
            count=found.count,
        )


def as_json(findings: Iterable[Finding], suppressed: int) -> str:
    listed = [finding.as_json() for finding in findings]
    document = {"version": JSON_VERSION, "findings": listed, "suppressed": suppressed}
    return json.dumps(document, indent=2) + "\n"
