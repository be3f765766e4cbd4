"""The parts of `make compat` that judge a run, which must not excuse a failure."""

import shutil
import sys
from types import SimpleNamespace

import pytest

from tests.compat import known, page, plugin
from tests.compat.cases import Case, Result, Status, sample
from tests.compat.following import read_gtest, run_batch
from tests.compat.suites import SUITES

PROGRAM = """
import os, sys, time
for name in sys.argv[1:]:
    print(f"[ RUN      ] {name}", flush=True)
    if name == "crashes": os.abort()
    if name == "exits": sys.exit(0)
    if name == "hangs": time.sleep(600)
    word = {"fails": "FAILED", "skips": "SKIPPED"}.get(name, "OK")
    print(f"[ {word:>8} ] {name} (0 ms)", flush=True)
"""
ENTRY = known.KnownFailure(
    "bad sort", "rocprim", ["mi210"], "^sort/", "differs", "its compiler", "It drops a | wait."
)


def test_a_batch_goes_on_after_a_crash_or_a_hang():
    names = "first", "crashes", "fails", "exits", "hangs", "skips", "last"

    def command(cases):
        return [sys.executable, "-I", "-S", "-c", PROGRAM, *(case.key for case in cases)]

    results = run_batch([Case(name, name) for name in names], command, read_gtest, patience=5)
    words = ["passed", "crashed", "failed", "crashed", "hung", "skipped", "passed"]
    assert [result.status for result in results] == words


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_failure_whose_line_is_split_keeps_its_name_and_output(order):
    failure = "[  FAILED  ] a, where GetParam() = { n: 1 }\n"
    lines = {
        "a": f"[ RUN      ] a\n1 is not 2\n{failure} (3 ms)\n",
        "b": "[ RUN      ] b\n[       OK ] b (1 ms)\n",
    }
    output = "".join(map(lines.get, order)) + f"[  FAILED  ] 1 test, listed below:\n{failure}"
    cases = [Case(name, name) for name in "ab"]
    failed, passed = run_batch(cases, lambda _: ["printf", output], read_gtest, patience=5)
    assert (failed.status, passed.status) == (Status.FAILED, Status.PASSED)
    assert "1 is not 2" in failed.output


@pytest.mark.parametrize(
    "last_lines, statuses",
    [
        ("[ RUN      ] b\n[  FAILED  ] a\n", ["failed", "failed"]),
        ("[ RUN      ] a\n", ["crashed", "passed"]),
    ],
)
def test_a_case_of_several_tests_does_not_hide_one_that_never_ended(last_lines, statuses):
    output = "[ RUN      ] a\n[  FAILED  ] a (1 ms)\n[ RUN      ] b\n[       OK ] b (1 ms)\n"
    cases = [Case(name, name) for name in "ab"]
    results = run_batch(cases, lambda _: ["printf", output + last_lines], read_gtest, patience=5)
    assert [result.status for result in results] == statuses


def test_skipped_cases_are_replaced():
    def run(cases):
        return [Result(c.name, Status.SKIPPED if int(c.key) % 2 else Status.PASSED) for c in cases]

    results = sample((Case(str(n), str(n)) for n in range(100)), run, size=10, batch_size=4)
    assert sum(result.status is Status.PASSED for result in results) >= 10


def test_a_known_failure_excuses_only_itself():
    def judge(card, name, status, output="differs"):
        labels, surprises = known.judge([ENTRY], "rocprim", card, [Result(name, status, 0, output)])
        return labels, len(surprises)

    assert judge("mi210", "sort/1", Status.FAILED) == (["bad sort"], 0)
    assert judge("mi210", "sort/1", Status.PASSED) == ([], 1)
    assert judge("mi210", "sort/1", Status.CRASHED, "memory fault") == ([], 1)
    assert judge("mi210", "scan/1", Status.FAILED) == ([], 1)
    assert judge("mi100", "sort/1", Status.FAILED) == ([], 1)


def test_the_page_adds_up_each_programs_cards():
    results = "| Program | Version | Cards | Passed | With `--runtime rukh` | Failures |\n"
    results += "|---|---|---|---|---|---|\n"
    causes = "\n| Failure | Owner | Cause |\n|---|---|---|\n"
    before = f"0 of 5 cases pass.\n{results}| Old | 1 | mi210 | 0 of 5 |  |  |\n{causes}\nEnd.\n"
    tallies = {
        ("A", "mi100"): page.Tally("2", 5, 5),
        ("A", "mi210"): page.Tally("2"),
        ("A, `--runtime rukh`", "mi100"): page.Tally("2", 5, 5),
    }
    tallies["A", "mi210"].add(499, 500, ["bad sort"])
    tallies["A", "mi210"].add(498, 500, ["bad sort"])
    assert page.updated(before, tallies, [ENTRY]) == (
        f"1,007 of 1,010 cases pass.\n{results}| A | 2 | mi100, mi210 | 1,002 of 1,005 "
        "| 5 of 5 on mi100 | mi210 (bad sort: 2; unexplained: 1) |\n"
        f"{causes}| bad sort | its compiler | It drops a \\| wait. |\n\nEnd.\n"
    )


def test_the_page_and_the_readme_have_the_stored_results():
    text, readme = page.PAGE.read_text(), page.README.read_text()
    assert text == page.updated(text, page.load(), known.load())
    assert readme == page.with_headline(readme, page.load())


def end_a_run(parts_by_card, **of_config):
    """Gives the summary of a run in which one part of the first suite passed on each card."""
    common = {"title": SUITES[0].title, "version": "9", "passed": 7, "run": 7, "labels": []}
    reports = [
        SimpleNamespace(user_properties=[("compat", common | {"card": card, "parts": parts})])
        for card, parts in parts_by_card.items()
    ]
    lines = []
    reporter = SimpleNamespace(getreports={"passed": reports, "failed": []}.get, line=lines.append)
    option = SimpleNamespace(seed=1, size=None, large=False, case=None, check=None)
    plugin.pytest_terminal_summary(reporter, SimpleNamespace(option=option, **of_config))
    return lines


def test_a_run_replaces_its_whole_results_and_a_worker_writes_nothing(tmp_path, monkeypatch):
    for name in "RESULTS", "PAGE", "README":
        copy = tmp_path / name
        shutil.copy(getattr(page, name), copy)
        monkeypatch.setattr(page, name, copy)
    before = page.load()
    whole, unfinished, *_ = SUITES[0].cards
    assert end_a_run({whole: 1}, workerinput={}) == []
    assert page.load() == before

    assert ": 1 from this run" in end_a_run({whole: 1, unfinished: 2})[-1]
    expected = before | {(SUITES[0].title, whole): page.Tally("9", 7, 7)}
    assert page.load() == expected
    run = sum(tally.run for tally in expected.values())
    assert all(f" of {run:,} cases pass" in file.read_text() for file in (page.PAGE, page.README))
