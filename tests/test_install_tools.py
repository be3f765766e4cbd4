"""scripts/install-tools, among stand-ins for the system's programs."""

import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts/install-tools"
DEBIAN = {
    "dpkg-query": 'case "$*" in *clang-22 | *hipcc) exit 1 ;; *) printf installed ;; esac',
    "apt-get": 'echo "apt-get $*"',
    "id": "echo 0",
}
TOOLS = "cc c++ clang-22 clang-offload-bundler-22 ld.lld-22 llvm-mc-22 hipcc rocminfo clinfo"
BY_HAND = "apt-get install clang-22 hipcc\n"


def install_tools(folder, programs):
    (folder / "env").symlink_to(shutil.which("env"))
    for name, text in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    command = [shutil.which("bash"), SCRIPT]
    return subprocess.run(command, env={"PATH": folder}, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("programs", "cause", "what"),
    [
        ({"cc": "", "c++": ""}, "no apt", "not on the PATH: clang-22 "),
        (DEBIAN | {"id": "echo 1000"}, "takes root", BY_HAND),
        (DEBIAN | {"id": "echo 1000", "sudo": "echo no >&2; exit 1"}, "takes root", BY_HAND),
        (DEBIAN | {"apt-get": "exit 100"}, "apt failed", BY_HAND),
    ],
)
def test_one_message_says_what_to_get(tmp_path, programs, cause, what):
    done = install_tools(tmp_path, programs)
    first = done.stderr.strip().splitlines()[0]
    assert done.returncode == 1 and first.startswith("Cannot install") and cause in first
    assert done.stderr.count("Cannot install") == 1 and what in done.stderr


@pytest.mark.parametrize("user", [{}, {"id": "echo 1000", "sudo": 'exec env "$@"', "true": ""}])
def test_only_what_is_missing_is_installed(tmp_path, user):
    done = install_tools(tmp_path, DEBIAN | user)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith("apt-get install --quiet --yes clang-22 hipcc\n")


def test_another_system_that_has_the_tools_goes_on(tmp_path):
    done = install_tools(tmp_path, dict.fromkeys(TOOLS.split(), ""))
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
