"""Keeps the latest result of each program on each card, and writes docs/compatibility.md's tables.

The results are in results.json, so that a run of some suites leaves those of the others.
"""

import json
import re
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tests.compat.roots import CHECKOUT

RESULTS = Path(__file__).with_name("results.json")
PAGE, README = CHECKOUT / "docs" / "compatibility.md", CHECKOUT / "README.md"
_ON_RUKH = ", `--runtime rukh`"  # ends the title of a suite that repeats another on that runtime
_RESULTS = (
    "| Program | Version | Cards | Passed | With `--runtime rukh` | Failures |\n"
    "|---|---|---|---|---|---|\n"
)
_CAUSES = "| Failure | Owner | Cause |\n|---|---|---|\n"
_HEADLINE = re.compile(r"[\d,]+ of [\d,]+ cases pass")


@dataclass
class Tally:
    """What one program did on one card."""

    version: str
    passed: int = 0
    run: int = 0
    known: dict[str, int] = field(default_factory=dict)  # the failures with each label

    def add(self, passed, run, labels):
        self.passed += passed
        self.run += run
        self.known = dict(Counter(self.known) + Counter(labels))

    def failures(self):
        unexplained = self.run - self.passed - sum(self.known.values())
        counts = self.known | {"unexplained": unexplained}
        return "; ".join(f"{label}: {n}" for label, n in sorted(counts.items()) if n)


def score(tallies):
    passed, run = sum(each.passed for each in tallies), sum(each.run for each in tallies)
    return f"{passed:,} of {run:,}"


def load():
    """The tallies, by a program's title and a card."""
    rows = json.loads(RESULTS.read_text())
    return {(row.pop("title"), row.pop("card")): Tally(**row) for row in rows}


def _save(tallies):
    rows = ({"title": title, "card": card} | asdict(it) for (title, card), it in tallies.items())
    RESULTS.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")


def _row(*cells):
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |\n"


def _program_row(title, tallies):
    """One program on all its cards and on both runtimes."""
    stock = {card: tally for (name, card), tally in tallies.items() if name == title}
    ours = {card: tally for (name, card), tally in tallies.items() if name == title + _ON_RUKH}
    on_rukh = score(ours.values()) if ours else ""
    if ours and ours.keys() != stock.keys():
        on_rukh += f" on {', '.join(ours)}"
    runs = [*stock.items(), *((card + _ON_RUKH, tally) for card, tally in ours.items())]
    versions = dict.fromkeys(tally.version for _, tally in runs)
    failures = "; ".join(f"{where} ({it.failures()})" for where, it in runs if it.failures())
    cards = ", ".join(stock)
    return _row(title, ", ".join(versions), cards, score(stock.values()), on_rukh, failures)


def _with_rows(page, heading, rows):
    """The page with these rows in the table that has that heading."""
    before, after = re.fullmatch(rf"(?s)(.*{re.escape(heading)})(?:\|[^\n]*\n)*(.*)", page).groups()
    return before + "".join(rows) + after


def with_headline(text, tallies):
    before, after = _HEADLINE.split(text)
    return f"{before}{score(tallies.values())} cases pass{after}"


def updated(page, tallies, known):
    """The page with the headline and the tables for those results and known failures."""
    titles = dict.fromkeys(title.removesuffix(_ON_RUKH) for title, _ in tallies)
    causes = dict.fromkeys(_row(entry.label, entry.owner, entry.cause) for entry in known)
    page = with_headline(page, tallies)
    page = _with_rows(page, _RESULTS, (_program_row(title, tallies) for title in titles))
    return _with_rows(page, _CAUSES, causes)


def publish(tallies, known):
    """Stores the results, and rewrites the page and the README's count of them."""
    _save(tallies)
    PAGE.write_text(updated(PAGE.read_text(), tallies, known))
    README.write_text(with_headline(README.read_text(), tallies))
