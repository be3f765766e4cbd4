"""`rukh scan --check`, as users see it."""

import json
import subprocess
import sys

import pytest

from tests.support.toolchain import assemble_kernel

BODY = """
    s_load_dwordx2 s[4:5], s[0:1], 0
    {wait}
    v_mov_b32 v1, s4
    {nop}
    v_mov_b32_dpp v2, v1 row_shr:1
"""
RIGHT = {"wait": "s_waitcnt lgkmcnt(0)", "nop": "s_nop 1"}


@pytest.fixture
def scan(tmp_path):
    def scan(*options, **parts):
        (path := tmp_path / "test.hsaco").write_bytes(
            assemble_kernel(BODY.format(**RIGHT | parts), "gfx942")
        )
        command = [sys.executable, "-m", "rukh", "scan", path, *options]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    return scan


def test_correct_code_is_clean(scan):
    done = scan("--check=wait,hazard")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "no findings")


def test_a_missing_wait_state_is_told_with_both_instructions(scan):
    done = scan("--check=wait,hazard", nop="s_nop 0")
    assert done.returncode == 66
    assert "it needs 2 wait states, and has 1" in done.stdout
    assert "v_mov_b32_dpp v2, v1" in done.stdout
    assert "v_mov_b32_e32 v1, s4" in done.stdout


def test_json_and_sarif_have_each_finding(scan, tmp_path):
    done = scan("--check=all", "--json", "--sarif=found.sarif", wait="", nop="")
    findings = json.loads(done.stdout)["findings"]
    assert {(it["kind"], it["symbol"], it["target"]) for it in findings} == {
        ("missing-wait", "test", "gfx942"),
        ("missing-nop", "test", "gfx942"),
    }
    results = json.loads((tmp_path / "found.sarif").read_text())["runs"][0]["results"]
    assert [it["ruleId"] for it in results] == [it["kind"] for it in findings]


@pytest.mark.parametrize(
    ("options", "last"),
    [
        (["--check=hazard"], "no findings"),
        (["--check=wait", "--check-kernels=other*"], "no findings"),
        (["--check=wait", "--suppressions=known:own.toml"], "no findings, and 1 suppressed"),
        (["--check=wait", "--suppressions=known"], "1 finding"),
    ],
)
def test_findings_can_be_chosen(scan, tmp_path, options, last):
    (tmp_path / "own.toml").write_text('[[suppress]]\nkernel = "test"')
    assert scan(*options, wait="").stdout.splitlines()[-1] == last


@pytest.mark.parametrize(
    ("option", "words"),
    [("--check=race", "only `wait` and `hazard`"), ("--sarif=found.sarif", "--check")],
)
def test_a_bad_option_is_refused(scan, option, words):
    done = scan(option)
    assert done.returncode == 1
    assert words in done.stderr


def test_the_input_is_not_overwritten(scan, tmp_path):
    assert scan("--check=all", "--sarif=test.hsaco").returncode == 1
    assert (tmp_path / "test.hsaco").read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("name", "contents", "options"),
    [("a:b.toml", b"version = 1", ["--suppressions=a:b.toml"]), ("other.hsaco", b"\x7fELF", [])],
)
def test_suppressions_and_other_code_are_not_overwritten(scan, tmp_path, name, contents, options):
    (tmp_path / name).write_bytes(contents)
    assert "would overwrite" in scan("--check=all", f"--sarif={name}", *options).stderr
    assert (tmp_path / name).read_bytes() == contents


def test_a_pattern_that_matches_nothing_is_told(scan):
    done = scan("--check=all", "--check-kernels=tset")
    assert done.stderr == "rukh: --check-kernels 'tset' matched no kernel\n"
