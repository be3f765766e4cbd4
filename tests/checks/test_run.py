"""`rukh run --check` on a program that stock HIP runs."""

import json
from pathlib import Path

import pytest

from tests.support.clients import build_hip, rukh_run


@pytest.fixture(
    params=[("5.2.3", "gfx90a"), pytest.param(("6.3.3", "gfx1100"), marks=pytest.mark.conformance)],
    ids="-".join,
)
def run(request):
    rocm, target = request.param
    program = build_hip(Path(__file__).with_name("program.hip"), rocm, target, "-gline-tables-only")
    return lambda bug, *options: rukh_run(target, program, bug, options=["--check=all", *options])


def test_a_correct_program_is_clean(run):
    done = run("none")
    assert (done.returncode, done.stdout, done.stderr) == (0, "1\n", "rukh: no findings\n")


@pytest.mark.parametrize(
    ("bug", "kind", "lane", "words"),
    [
        ("overrun", "out-of-bounds", 100, "0 bytes past the end of a 400-byte allocation"),
        ("freed", "use-after-free", 0, "a 400-byte allocation that was freed"),
        ("unwritten", "unwritten-output", 50, "unwritten device memory"),
    ],
)
def test_a_bug_is_reported_and_fails_the_run(run, tmp_path, bug, kind, lane, words):
    done = run(bug, f"--json={tmp_path}/found.json")
    assert (done.returncode, done.stdout) == (66, "1\n"), done.stderr
    assert words in done.stderr
    document = json.loads((tmp_path / "found.json").read_text())
    first = document["findings"][0]
    assert document["version"] == 1
    assert (first["kind"], first["kernel"]) == (kind, "add(int*, int const*, int)")
    assert (first["here"]["wave"], first["here"]["lane"]) in (divmod(lane, 32), divmod(lane, 64))
    line = first["here"]["source"][-1]
    assert (Path(line["file"]).name, line["line"]) == ("program.hip", 7)


def test_suppressed_findings_are_counted_and_do_not_fail_it(run, tmp_path):
    (tmp_path / "known.toml").write_text('version = 1\n[[suppress]]\nkernel = "add"')
    done = run("overrun", f"--suppressions={tmp_path}/known.toml")
    assert (done.returncode, done.stderr) == (0, "rukh: no findings, and 2 suppressed\n")


@pytest.fixture
def allocate():
    source = Path(__file__).with_name("allocators.hip")
    program = build_hip(source, "6.3.3", "gfx1100")
    return lambda *arguments: rukh_run("gfx1100", program, *arguments, options=["--check=all"])


@pytest.mark.conformance
@pytest.mark.parametrize("kind", ["fine", "managed", "host", "async", "2d", "3d"])
@pytest.mark.parametrize(
    ("bug", "words"),
    [
        ("none", "no findings"),
        ("overrun", "0 bytes past the end of a {}-byte allocation"),
        ("freed", "a {}-byte allocation that was freed"),
    ],
)
def test_every_allocator_is_checked_to_the_byte(allocate, kind, bug, words):
    done = allocate(kind, bug)
    assert done.returncode == (0 if bug == "none" else 66), done.stderr
    assert words.format(int(done.stdout)) in done.stderr


@pytest.mark.conformance
@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param(("plain", "copy"), id="padding-does-not-hide-a-copy-that-is-too-long"),
        pytest.param(("host", "poll"), id="waiting-for-the-host-is-no-deadlock"),
    ],
)
def test_a_program_behaves_as_it_does_unchecked(allocate, arguments):
    done = allocate(*arguments)
    assert (done.returncode, done.stderr) == (0, "rukh: no findings\n")
