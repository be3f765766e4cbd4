"""Known failures, which `known.toml` lists."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from tests.compat.cases import Status

OWNERS = ("Rukh", "the library", "its compiler", "its package")


@dataclass(frozen=True)
class KnownFailure:
    label: str  # a few words for the table of results
    suite: str
    cards: list[str]
    cases: str  # a regular expression, which is searched for in a case's name
    output: str  # another, for what it prints, so that a new kind of failure is not excused
    owner: str
    cause: str
    needs_init: bool = False  # it fails only on what `--check init` puts in unwritten memory

    def __post_init__(self):
        if self.owner not in OWNERS:
            raise ValueError(f"the owner of {self.label!r} must be one of: {', '.join(OWNERS)}")

    def covers(self, suite, card, name):
        return suite == self.suite and card in self.cards and bool(re.search(self.cases, name))


def load(has_init=False):
    entries = tomllib.loads(Path(__file__).with_suffix(".toml").read_text()).get("failure", [])
    known = [KnownFailure(**entry) for entry in entries]
    return [entry for entry in known if has_init or not entry.needs_init]


def judge(known, suite, card, results):
    """Gives the label of each known failure among the results, and a text for each surprise."""
    labels, surprises = [], []
    for result in results:
        entry = next((entry for entry in known if entry.covers(suite, card, result.name)), None)
        if result.bad and entry and re.search(entry.output, result.output):
            labels.append(entry.label)
        elif result.bad:
            surprises.append(f"{result.name} {result.status}:\n{result.output}")
        elif entry and result.status is Status.PASSED:
            surprises.append(f"{result.name} passed, but known.toml lists it as {entry.label!r}")
    return labels, surprises
