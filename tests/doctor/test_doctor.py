"""`rukh doctor`, on this host and on ones that lack something."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from rukh.doctor import conditions, installations, probes, rocm
from rukh.doctor.result import Grade
from rukh.doctor.trial import failure_of_trial
from rukh.targets import TARGETS
from rukh.vgpu.machine.profile import all_profiles
from tests.support.clients import PATIENCE, ROCM_6, build_host_c

SLOW = pytest.mark.conformance
(DEBIANS_ROCR,) = Path("/usr/lib").glob("*/libhsa-runtime64.so.1")


def doctor(*options, under=(), **variables):
    """Its exit status, and its results: each a line, with those indented under it."""
    done = subprocess.run(
        [*map(str, under), sys.executable, "-m", "rukh", "doctor", *options],
        capture_output=True,
        text=True,
        env=os.environ | {"RUKH_GPU": ""} | variables,
        timeout=PATIENCE,
    )
    assert done.stderr == ""
    return done.returncode, done.stdout.replace("\n         ", " | ").splitlines()


def graded(results, grade):
    return [result for result in results if result.startswith(grade)]


def debians(results):
    (result,) = (each for each in results if f"in {DEBIANS_ROCR.parent}:" in each)
    return result


def test_a_sound_host_passes_and_a_bad_cache_is_only_a_note():
    status, results = doctor(RUKH_CACHE_DIR="/dev/null/cache")
    assert (status, graded(results, "PROBLEM")) == (0, [])
    assert "ok       a kernel runs under `rukh run`" in results
    assert debians(results).startswith("ok") and "works on gfx90a" in debians(results)
    cards = debians(results).split()
    assert {"mi210", "gfx1030"} <= set(cards) and not {"rx9070xt", "raven", "gfx803"} & set(cards)
    (cache,) = (note for note in graded(results, "note") if "/dev/null/cache" in note)
    assert "Remedy: set RUKH_CACHE_DIR" in cache


def test_a_card_that_no_rocm_drives_is_a_problem():
    status, results = doctor("--gpu", "mi210,mi455x")
    assert status == 1 and debians(results).startswith("PROBLEM")
    assert "ROCr finds 1 of 2 GPUs" in debians(results) and "a newer ROCm" in debians(results)


@pytest.mark.parametrize(
    ("call", "action", "said"),
    [
        ("process_vm_readv", "fail", "process_vm_readv: Operation not permitted"),
        pytest.param("process_vm_writev", "kill", "killed by SIGSYS", marks=SLOW),
        ("memfd_create", "kill", "killed by SIGSYS"),
    ],
)
def test_a_call_that_seccomp_forbids_is_a_problem(call, action, said):
    status, results = doctor(
        under=[build_host_c(Path(__file__).with_name("forbid.c")), call, action]
    )
    (problem,) = graded(results, "PROBLEM")
    assert status == 1 and call in problem and said in problem and "seccomp" in problem
    assert "not tried" in debians(results) and "mi210" in debians(results)


@pytest.mark.parametrize(
    ("limit", "name"),
    [
        (f"--fsize={1 << 20}", "ulimit -f"),
        pytest.param(f"--as={2 << 30}", "ulimit -v", marks=SLOW),
        pytest.param("--nofile=8", "ulimit -n", marks=SLOW),
    ],
)
def test_a_limit_that_stops_a_run_is_a_problem(limit, name):
    status, results = doctor(under=["prlimit", limit], OPENBLAS_NUM_THREADS="1", RUKH_THREADS="2")
    assert status == 1 and graded(results, "PROBLEM")
    assert any(f"Remedy: `{name} " in note for note in graded(results, "note"))


@SLOW
def test_a_variable_that_hides_the_gpus_is_named():
    status, results = doctor(HIP_VISIBLE_DEVICES="-1")
    assert status == 1 and debians(results).startswith("PROBLEM")
    assert any("`unset HIP_VISIBLE_DEVICES`" in note for note in graded(results, "note"))


@pytest.mark.parametrize(("scope", "word"), [(1, "seccomp"), (2, "ptrace_scope"), (3, "reboot")])
def test_yama_is_blamed_only_above_level_1(monkeypatch, tmp_path, scope, word):
    (tmp_path / "scope").write_text(f"{scope}\n")
    monkeypatch.setattr(probes, "_PTRACE_SCOPE", tmp_path / "scope")
    assert word in probes._remedy_for_reaching()


def test_a_tmpdir_that_takes_no_file_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert list(conditions.folders()) == []
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    (note,) = conditions.folders()
    assert "absent" in note.text and "TMPDIR" in note.remedy


def test_having_no_rocm_is_only_a_note(monkeypatch):
    monkeypatch.setattr(installations, "_folders", lambda: [])
    (result,) = rocm.examine_rocms(None, can_run=True)
    assert result.grade is Grade.NOTE and "no ROCm" in result.text and "ROCM_PATH" in result.remedy


def test_each_rocm_is_found_once(monkeypatch, tmp_path):
    for folder in "prefix/lib", "packages/torch/lib":
        (tmp_path / folder).mkdir(parents=True)
    for name in "libhsa-runtime64.so.1", "libamdhip64.so.7.1.70100":
        (tmp_path / "prefix/lib" / name).touch()
    (tmp_path / "packages/torch/lib/libhsa-runtime64.so").touch()
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "prefix"))
    monkeypatch.setenv("ROCM_HOME", str(tmp_path / "packages/../prefix"))
    monkeypatch.syspath_prepend(tmp_path / "packages")
    found = [str(each) for each in installations.find_rocms() if tmp_path in each.rocr.parents]
    assert found == [
        f"ROCm 7.1, in {tmp_path}/prefix/lib",
        f"ROCr without HIP, in {tmp_path}/packages/torch/lib",
    ]


@SLOW
@pytest.mark.parametrize("folder", [DEBIANS_ROCR.parent, ROCM_6 / "lib"], ids=["Debian", "6.3.3"])
def test_every_target_that_is_listed_works(monkeypatch, folder):
    monkeypatch.setattr(installations, "_folders", lambda: [folder])
    (found,) = installations.find_rocms()
    listed = [card.name for card in all_profiles() if card.name in TARGETS and found.drives(card)]
    libraries = map(str, found.libraries)
    assert len(listed) > 10
    assert failure_of_trial(",".join(listed), "rocm", str(len(listed)), *libraries) == ""
