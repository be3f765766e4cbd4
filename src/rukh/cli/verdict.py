"""How `rukh run --check` ends: with its findings, and a status that says whether there were any."""

from pathlib import Path

from rukh.checks import Reporter, as_json, read_suppressions
from rukh.cli.outputs import can_write, open_output
from rukh.errors import RukhError
from rukh.run.checks import CheckService
from rukh.settings import Settings
from rukh.text import printable, say

FINDINGS_STATUS = 66  # as ThreadSanitizer's, so that it is told from the program's own failures


class Verdict:
    def __init__(
        self, settings: Settings, suppressions: str | None, json_path: Path | None
    ) -> None:
        if not settings.checks and (suppressions is not None or json_path):
            raise RukhError("--suppressions and --json are about findings, so they need --check")
        if json_path and not can_write(json_path):
            raise RukhError(f"cannot write findings to {printable(json_path)}")
        self._reporter = Reporter([] if suppressions is None else read_suppressions(suppressions))
        self._json_path = json_path
        self.checks = CheckService(self._reporter) if settings.checks else None

    def deliver(self, status: int) -> int:
        """The status to end with. A program that failed keeps its own."""
        if not self.checks:
            return status
        findings, suppressed = self.checks.findings(), self._reporter.suppressed
        for finding in findings:
            say(f"{finding}\n")
        count = {0: "no findings", 1: "1 finding"}.get(len(findings), f"{len(findings)} findings")
        say(count + (f", and {suppressed} suppressed" if suppressed else ""))
        if self._json_path:
            try:
                with open_output(self._json_path) as file:
                    file.write(as_json(findings, suppressed))
            except OSError as error:
                say(printable(f"cannot write findings to {self._json_path}: {error.strerror}"))
                return status or 1
        return status or (FINDINGS_STATUS if findings else 0)
