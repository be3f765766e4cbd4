"""The options of `make compat`, and the pytest hooks that add up its results and write the page."""

import re
from argparse import ArgumentTypeError
from collections import Counter
from dataclasses import dataclass
from math import ceil

import pytest

from tests.compat import known, page
from tests.compat.suites import SUITES
from tests.compat.suites.base import Suite

_SEED = 1
_PARTS_OF_WHOLE = 32
# Cards run in this order, so that rocPRIM's two long parts start early and on different cores.
_CARDS = sorted({card for suite in SUITES for card in suite.cards}, reverse=True)


@dataclass(frozen=True)
class Part:
    """One of pytest's tests: every `count`th case of a suite's order on a card, from `index`."""

    suite: Suite
    card: str
    index: int
    count: int
    size: int | None

    def __str__(self):
        return f"{self.suite.name}-{type(self.suite).__name__}-{self.card}-{self.index}"


def _size(text):
    if text == "all":
        return text
    if not text.isdecimal() or int(text) == 0:
        raise ArgumentTypeError(f"{text!r} is neither a positive number nor 'all'")
    return int(text)


def _pattern(text):
    try:
        return re.compile(text)
    except re.error as error:
        raise ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def pytest_addoption(parser):
    names = list(dict.fromkeys(suite.name for suite in SUITES))
    add = parser.getgroup("compat").addoption
    add("--suite", action="append", choices=names, help="run only this suite; may be repeated")
    add("--card", action="append", choices=_CARDS, help="run only on this card; may be repeated")
    add("--seed", type=int, default=_SEED, help="which sample to draw")
    add("--size", type=_size, help="cases for each program and card, or 'all'")
    add("--large", action="store_true", help="lift the bounds on problem sizes")
    add("--case", type=_pattern, help="draw only from cases whose names have this expression")
    add("--check", metavar="LIST", help="run under these checks, and fail on any unknown finding")
    add("--patience", type=int, default=600, help="seconds after which a case has hung")


def parts_of(suite, card, size):
    if size == "all" and suite.size:
        return [Part(suite, card, i, _PARTS_OF_WHOLE, None) for i in range(_PARTS_OF_WHOLE)]
    if not suite.size:  # it has only a few cases
        return [Part(suite, card, 0, 1, None)]
    size = size or suite.size
    count = ceil(size / suite.batch_size)
    return [Part(suite, card, i, count, len(range(i, size, count))) for i in range(count)]


def pytest_generate_tests(metafunc):
    if "part" not in metafunc.fixturenames:
        return
    option = metafunc.config.option
    parts = [
        part
        for card in _CARDS
        for suite in SUITES
        if card in suite.cards
        if suite.name in (option.suite or [suite.name]) and card in (option.card or [card])
        for part in parts_of(suite, card, option.size)
    ]
    if not parts:
        raise pytest.UsageError("none of those suites runs on those cards")
    metafunc.parametrize("part", parts, ids=str)


def pytest_terminal_summary(terminalreporter, config):
    """Adds up what the tests recorded, which under xdist they did in other processes."""
    if hasattr(config, "workerinput"):  # each of those gets this call too, with its own share
        return
    tallies, parts_done, parts = {}, Counter(), {}
    for outcome in "passed", "failed":
        for report in terminalreporter.getreports(outcome):
            if found := dict(report.user_properties).get("compat"):
                key = found["title"], found["card"]
                tally = tallies.setdefault(key, page.Tally(found["version"]))
                tally.add(found["passed"], found["run"], found["labels"])
                parts_done[key] += 1
                parts[key] = found["parts"]
    order = [(suite.title, card) for suite in SUITES for card in suite.cards]
    for title, card in filter(tallies.__contains__, order):
        tally = tallies[title, card]
        terminalreporter.line(f"{title:48}{card:12}{page.score([tally]):>16}  {tally.failures()}")

    option = config.option
    if option.seed != _SEED or option.size or option.large or option.case or option.check:
        return
    if whole := {key: tally for key, tally in tallies.items() if parts_done[key] == parts[key]}:
        latest = page.load() | whole
        latest = {key: latest[key] for key in order if key in latest}
        page.publish(latest, known.load())
        terminalreporter.line(
            f"Results in docs/compatibility.md: {len(whole)} from this run, "
            f"and {len(latest) - len(whole)} from earlier ones."
        )
