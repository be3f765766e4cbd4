"""Turns what the checks saw into findings."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from rukh.checks.backtrace import Backtrace, Frame
from rukh.checks.evidence import Kind, Side
from rukh.checks.finding import Finding, Site
from rukh.checks.source import Source
from rukh.checks.state import Allocated, Code, Sighting
from rukh.checks.suppressions import Suppression
from rukh.checks.wording import NAMES, describe, has_address, leak_summary
from rukh.codeobj.names import demangle

JSON_VERSION = 1
_SOURCES_KEPT = 64

Folded = dict[object, Finding | None]  # by what its repeats share; None if it is suppressed


def _frames(backtrace: Backtrace | None) -> tuple[Frame, ...]:
    return backtrace.frames() if backtrace else ()


def by_kernel(findings: Iterable[Finding | None]) -> list[Finding]:
    """With each kernel's together, in the order in which they were first found."""
    grouped = defaultdict[str, list[Finding]](list)
    for finding in filter(None, findings):
        grouped[finding.symbol].append(finding)
    return [finding for own in grouped.values() for finding in own]


class Reporter:
    def __init__(
        self, suppressions: Sequence[Suppression], source: Callable[[bytes], Source] = Source
    ) -> None:
        """`source` gives the lines of a code object."""
        self._suppressions = suppressions
        self._source = lru_cache(_SOURCES_KEPT)(source)
        self.suppressed = 0

    def findings(
        self, sightings: Iterable[Sighting], folded: Folded | None = None
    ) -> list[Finding]:
        """Those that are new and not suppressed, with repeats folded. `folded` has the earlier
        ones, and is brought up to date."""
        folded, new = {} if folded is None else folded, []
        for sighting in sightings:
            finding, found = self._finding(sighting), sighting.evidence
            sides = zip((finding.here, finding.other), (found.here, found.other), strict=True)
            # An unrolled loop has many instructions for one line.
            places = frozenset((at and (at.source or at.pc), it.verb) for at, it in sides if it)
            launches = (
                None if finding.here else (finding.launch, finding.other_launch, finding.allocation)
            )
            symbols = frozenset((finding.symbol, finding.other_symbol))
            # One that is suppressed must not stand for one that is not.
            key = finding.kind, symbols, places, launches, self._is_covered(finding)
            if key not in folded:
                folded[key] = self.unless_suppressed(finding)
                new.append(key)
            elif first := folded[key]:
                folded[key] = replace(first, count=first.count + finding.count)
        return by_kernel(folded[key] for key in new)

    def leaks(self, allocations: Iterable[Allocated]) -> list[Finding]:
        """One for each place that made them, the largest first."""
        sizes = defaultdict[tuple[Frame, ...], list[int]](list)
        for allocation in allocations:
            sizes[_frames(allocation.backtrace)].append(allocation.size)
        found = []
        for frames, own in sorted(sizes.items(), key=lambda item: -sum(item[1])):
            summary = leak_summary(sum(own), len(own))
            leak = Finding(
                *NAMES[Kind.LEAK], summary, "", "", None, count=len(own), allocation=frames
            )
            found.append(self.unless_suppressed(leak))
        return by_kernel(found)

    def is_suppressed(self, sighting: Sighting) -> bool:
        """This does not count it. Any thread may ask."""
        return bool(self._suppressions) and self._is_covered(self._finding(sighting))

    def _is_covered(self, finding: Finding) -> bool:
        return any(suppression.covers(finding) for suppression in self._suppressions)

    def unless_suppressed(self, finding: Finding) -> Finding | None:
        is_covered = self._is_covered(finding)
        self.suppressed += is_covered
        return None if is_covered else finding

    def _site(self, side: Side | None, code: Code | None) -> Site | None:
        if not (side and code):
            return None
        pc = code.kernel.offset_of(side.pc)
        lines = self._source(code.file).lines(pc)
        return Site(pc, code.instruction, lines, side.group, side.wave, side.lane)

    def _finding(self, sighting: Sighting) -> Finding:
        found, here, other, launch, other_launch, allocation = sighting
        summary, other_role = describe(found, other_launch.what if other_launch else "launch")
        symbol = here.kernel.name if here else ""
        return Finding(
            *NAMES[found.kind],
            summary=summary,
            kernel=demangle(symbol),
            symbol=symbol,
            here=self._site(found.here, here),
            other=self._site(found.other, other),
            other_role=other_role,
            address=found.address if has_address(found) else None,
            count=found.count,
            other_symbol=other.kernel.name if other and other_launch else None,
            launch=_frames(launch.backtrace if launch else None),
            other_launch=_frames(other_launch.backtrace if other_launch else None),
            allocation=_frames(allocation),
        )


def as_json(findings: Iterable[Finding], suppressed: int) -> str:
    listed = [finding.as_json() for finding in findings]
    document = {"version": JSON_VERSION, "findings": listed, "suppressed": suppressed}
    return json.dumps(document, indent=2) + "\n"
