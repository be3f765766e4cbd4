"""Writes the tables of docs/compatibility.md."""

import re
from collections import Counter
from dataclasses import dataclass, field

_RESULTS = "| Program | Version | Card | Passed | Failures |\n|---|---|---|---|---|\n"
_CAUSES = "| Failure | Owner | Cause |\n|---|---|---|\n"


@dataclass
class Tally:
    """What one program did on one card."""

    version: str
    passed: int = 0
    run: int = 0
    labels: list[str] = field(default_factory=list)  # one for each known failure

    def cells(self):
        failures = Counter(self.labels)
        failures["unexplained"] = self.run - self.passed - len(self.labels)
        causes = "; ".join(f"{label}: {n}" for label, n in sorted(failures.items()) if n)
        return f"{self.passed:,} of {self.run:,}", causes


def _row(*cells):
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |\n"


def _table(page, heading):
    """The text before the rows of the table with that heading, its rows, and the text after."""
    before, rows, after = re.fullmatch(
        rf"(?s)(.*{re.escape(heading)})((?:\|[^\n]*\n)*)(.*)", page
    ).groups()
    return before, rows.splitlines(keepends=True), after


def updated(page, order, tallies, known):
    """The page with new rows for `tallies`, and its old ones for the rest of `order`.

    Both have pairs of a program's title and a card.
    """
    before, old, after = _table(page, _RESULTS)
    rows = {}
    for row in old:
        title, _, card, *_ = row.removeprefix("| ").split(" | ")
        rows[title, card] = row
    for (title, card), tally in tallies.items():
        rows[title, card] = _row(title, tally.version, card, *tally.cells())
    page = before + "".join(rows[key] for key in order if key in rows) + after

    before, _, after = _table(page, _CAUSES)
    causes = dict.fromkeys(_row(entry.label, entry.owner, entry.cause) for entry in known)
    return before + "".join(causes) + after
