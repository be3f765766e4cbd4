"""`rukh run --check` on a program that stock HIP runs."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.run.test_libraries import PROGRAMS
from tests.support.clients import build_hip, rukh_run, rukh_run_command

PROGRAM = Path(__file__).with_name("program.hip")


@pytest.fixture(
    params=[("5.2.3", "gfx90a"), pytest.param(("6.3.3", "gfx1100"), marks=pytest.mark.conformance)],
    ids="-".join,
)
def run(request):
    rocm, target = request.param
    program = build_hip(PROGRAM, rocm, target, "-gline-tables-only")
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


def test_the_hosts_calls_are_in_json_and_sarif(run, tmp_path):
    done = run("overrun", f"--json={tmp_path}/found.json", f"--sarif={tmp_path}/found.sarif")
    assert "launched by main (" in done.stderr
    assert "rukh: in kernel add(int*, int const*, int):\n  out-of-bounds at " in done.stderr
    read = json.loads((tmp_path / "found.json").read_text())["findings"][0]
    calls = [(read[key][0]["function"], read[key][0]["line"]) for key in ("launch", "allocation")]
    assert calls == [("main", 18), ("main", 13)]

    sarif = json.loads((tmp_path / "found.sarif").read_text())
    result = sarif["runs"][0]["results"][0]
    assert (sarif["version"], result["ruleId"]) == ("2.1.0", "out-of-bounds")
    locations = result["locations"][0], *(it["frames"][0]["location"] for it in result["stacks"])
    places = [location["physicalLocation"] for location in locations]
    assert [place["region"]["startLine"] for place in places] == [7, 18, 13]
    assert {Path(place["artifactLocation"]["uri"]).name for place in places} == {PROGRAM.name}


@pytest.mark.parametrize(("pattern", "status"), [("a*", 66), ("subtract", 0)])
def test_only_the_chosen_kernels_are_checked(run, pattern, status):
    done = run("overrun", f"--check-kernels={pattern}")
    assert done.returncode == status
    assert ("matched no kernel" in done.stderr) == (pattern == "subtract")


def test_leaks_are_found_only_when_asked_for(run, tmp_path):
    done = run("none", "--check=leak", f"--json={tmp_path}/found.json")
    assert done.returncode == 66
    leaks = json.loads((tmp_path / "found.json").read_text())["findings"]
    assert sorted((it["kind"], it["allocation"][0]["line"]) for it in leaks) == [
        ("leak", 13),
        ("leak", 15),
    ]
    assert "leak: 400 bytes in an allocation" in done.stderr


def test_a_finding_is_printed_while_the_program_runs():
    program = build_hip(PROGRAM, "5.2.3", "gfx90a", "-gline-tables-only")
    command = rukh_run_command("gfx90a", program, "overrun", "wait", options=["--check=memory"])
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as running:
        assert running.stderr.readline().startswith("rukh: out of bounds: 4-byte read")
        assert running.poll() is None
        running.communicate("\n")
    assert running.returncode == 66


def test_waves_that_print_do_not_race_for_the_hosts_mailbox():
    program = build_hip(PROGRAMS / "features.hip", "5.2.3", "gfx90a")
    done = rukh_run("gfx90a", program, "print", options=["--check=all"])
    assert (done.returncode, done.stderr) == (0, "rukh: no findings\n")


def run_ordered(case, *options):
    program = build_hip(PROGRAM.with_name("orders.hip"), "5.2.3", "gfx90a")
    return rukh_run("gfx90a", program, case, options=["--check=all", *options])


def test_a_running_kernels_flag_orders_what_the_host_launches_next():
    done = run_ordered("running_kernel_tells_host")
    assert (done.returncode, done.stderr) == (0, "rukh: no findings\n")


@pytest.mark.parametrize("setter", ["kernel", "fill", "copy"])
def test_a_flag_orders_streams_even_if_its_setter_is_not_checked(setter):
    done = run_ordered(f"{setter}_sets_flag", "--check-kernels=a*")
    assert (done.returncode, done.stderr) == (0, "rukh: no findings\n")


def test_waiting_while_unchecked_kernels_run_is_no_deadlock():
    done = run_ordered("wait_while_others_work", "--check-kernels=await_flag")
    assert (done.returncode, done.stderr) == (0, "rukh: no findings\n")


def run_rectangles(reader, column, *options):
    program = build_hip(PROGRAM.with_name("rectangles.hip"), "5.2.3", "gfx90a", "-g")
    return rukh_run("gfx90a", program, reader, str(column), options=["--check=race", *options])


@pytest.mark.parametrize("reader", ["kernel", "late-kernel", "copy"])
def test_a_rectangles_copy_races_in_its_rows(reader, tmp_path):
    done = run_rectangles(reader, 31, f"--json={tmp_path}/found.json")
    [found] = json.loads((tmp_path / "found.json").read_text())["findings"]
    assert (found["kind"], found["address"]) == ("race", int(done.stdout, 16))
    assert found["other"] is None  # the copy engine has no instructions
    assert 31 in [frame["line"] for frame in found["launch"] + found["other_launch"]]


def test_a_librarys_known_race_does_not_hide_one_between_streams(tmp_path):
    source = tmp_path / "rectangles.hip"
    text = PROGRAM.with_name("rectangles.hip").read_text()
    source.write_text(text.replace("gather", "rocblas_check_numerics_gather"))
    program = build_hip(source, "5.2.3", "gfx90a")
    options = ["--check=race", "--suppressions=known"]
    done = rukh_run("gfx90a", program, "kernel", "31", options=options)
    assert done.returncode == 66
    assert "which nothing orders with another copy's write" in done.stderr


@pytest.mark.parametrize("reader", ["kernel", "copy"])
def test_a_rectangles_copy_does_not_race_between_its_rows(reader):
    done = run_rectangles(reader, 32)
    assert (done.returncode, done.stderr) == (0, "rukh: no findings\n")


def test_a_program_that_times_out_has_no_leaks():
    done = run_ordered("wait_while_others_work", "--check=leak", "--timeout=0.5")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (124, "rukh: no findings")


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
