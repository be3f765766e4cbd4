"""How a command with `--check` ends: with a summary of its findings, and files that hold them."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from rukh.checks import Finding, Reporter, as_json, in_force
from rukh.cli.outputs import can_write, open_output
from rukh.codeobj.names import shown_name
from rukh.errors import RukhError
from rukh.settings import Check
from rukh.text import printable, quoted, say

FINDINGS_STATUS = 66  # as ThreadSanitizer's, so that it is told from the program's own failures


def counted(findings: int, suppressed: int) -> str:
    count = {0: "no findings", 1: "1 finding"}.get(findings, f"{findings} findings")
    return count + (f", and {suppressed} suppressed" if suppressed else "")


def say_unmatched(pattern: str) -> None:
    """Or a misspelt name would pass for a clean kernel."""
    say(f"--check-kernels {quoted(pattern)} matched no kernel")


def _brief(finding: Finding) -> str:
    here, frames = finding.here, finding.launch or finding.allocation
    place = str(here.source[0]) if here and here.source else f"pc {here.pc:#x}" if here else ""
    where = f" at {place or frames[0]}" if place or frames else ""
    return f"  {finding.kind}{where}" + f", {finding.count:,} times in all" * (finding.count > 1)


def _summaries(findings: Sequence[Finding]) -> Iterator[str]:
    for symbol, own in groupby(findings, lambda finding: finding.symbol):
        heading = f"in kernel {shown_name(symbol)}:" if symbol else "in no kernel:"
        yield "\n".join([heading, *map(_brief, own)])


class Verdict:
    def __init__(
        self,
        checks: Check,
        suppressions: str | None,
        json_path: Path | None,
        sarif_path: Path | None,
    ) -> None:
        if not checks and (suppressions is not None or json_path):
            raise RukhError("--suppressions and --json are about findings, so they need --check")
        if not checks and sarif_path:
            raise RukhError("--sarif is about findings, so it needs --check")
        for path in filter(None, (json_path, sarif_path)):
            if not can_write(path):
                raise RukhError(f"cannot write findings to {printable(path)}")
        self.reporter = Reporter(in_force(suppressions))
        self._json_path, self._sarif_path = json_path, sarif_path

    def deliver(self, findings: Sequence[Finding], status: int) -> int:
        """Sums up findings that have been printed, and writes them."""
        for summary in _summaries(findings):
            say(summary)
        say(counted(len(findings), self.reporter.suppressed))
        return self.write(findings, status)

    def write(self, findings: Sequence[Finding], status: int) -> int:
        """Gives the status to end with. A command that has failed keeps its own."""
        texts = {}
        if self._json_path:
            texts[self._json_path] = as_json(findings, self.reporter.suppressed)
        if self._sarif_path:
            from rukh.checks.sarif import as_sarif

            texts[self._sarif_path] = as_sarif(findings)
        for path, text in texts.items():
            try:
                with open_output(path) as file:
                    file.write(text)
            except OSError as error:
                say(printable(f"cannot write findings to {path}: {error.strerror}"))
                status = status or 1
        return status or (FINDINGS_STATUS if findings else 0)
