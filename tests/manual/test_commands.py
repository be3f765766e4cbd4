"""Runs each block of shell commands in the manual, among stand-ins for the reader's own files."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from rukh.cli import main
from tests.manual.blocks import BLOCKS, PAGES, ROOT, first
from tests.support.clients import PATIENCE, build_hip
from tests.support.toolchain import compile_opencl

HERE = Path(__file__).parent
SYNOPSIS = re.compile(r"rukh (\w+) (\[|[A-Z]|--gpu [A-Z])")
# The commands that are left out of their blocks, with why, and with what runs them or their like.
RUN_ELSEWHERE = {
    r"^pip install": ("it needs a package index", "tests/wheel/test_install.py"),
    r"^make (compat|conformance)|bin/pytest": ("it runs the suites", "Makefile"),
    r"^scripts/enter-compat": ("it needs the roots of `make compat`", "tests/compat/roots.py"),
    r"-- gdb ": ("it needs the GDB that `make compat` builds", "tests/compat/debugger.py"),
    r"--engine cuda": ("it needs an NVIDIA GPU, as `make test-cuda` does", "tests/cuda/plugin.py"),
    r"/proc/\$PID/": ("it needs a running program", "tests/manual/test_commands.py"),
}
NEEDS_CLIENTS = re.compile(r"train\.py|pyopencl")

PYOPENCL = """
import numpy as np, pyopencl as cl, pyopencl.array
(platform,) = (p for p in cl.get_platforms() if p.name == "Rukh")
x = cl.array.to_device(cl.CommandQueue(cl.Context(platform.get_devices())), np.float32([1, 2]))
assert (x + x).get().tolist() == [2, 4]
"""
USES_OCML = """
float __ocml_sin_f32(float);
kernel void sine(global float *x) { *x = __ocml_sin_f32(*x); }
"""


def runs_here(line):
    return not any(re.search(pattern, line) for pattern in RUN_ELSEWHERE)


def cases(synopses):
    for page, language, text in BLOCKS:
        if page == "docs/ci.md":  # tests/examples runs these, each in its example's folder
            continue
        block = "".join(filter(runs_here, text.splitlines(keepends=True)))
        if language == "sh" and block and bool(SYNOPSIS.match(block)) == synopses:
            marks = [pytest.mark.conformance] * bool(NEEDS_CLIENTS.search(block))
            yield pytest.param(page, block, id=f"{page}: {block.splitlines()[0][:50]}", marks=marks)


def without_operands(text):
    """An instruction's place and registers depend on the version of hipcc."""
    return re.sub(r"pc 0x\w+: (\w+) .*  \(", r"\1 (", text)


@pytest.fixture
def folder(tmp_path):
    files = {
        "saxpy.cl": first("docs/python.md", "c"),
        "test_double.py": first("docs/testing.md", "python"),
        "saxpy.hip": (HERE / "saxpy.hip").read_text(),
        "reverse.hip": first("README.md", "cpp"),
        "kernels.cl": USES_OCML,
        "Makefile": "check:\n\t./program\n",
        "my_pyopencl_program.py": PYOPENCL,
        "train.py": (ROOT / "tests/run/programs/train.py").read_text(),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for name in "program", "my_hip_tests":
        (tmp_path / name).symlink_to(build_hip(HERE / "saxpy.hip", "5.2.3", "gfx90a"))
    (tmp_path / "saxpy.hsaco").write_bytes(compile_opencl(files["saxpy.cl"], "gfx942"))
    return tmp_path


def shell(script, folder, **more):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    hipcc = {"HIP_PLATFORM": "amd", "HIPCC_COMPILE_FLAGS_APPEND": "-w"}
    environment = os.environ | hipcc | {"PATH": path, "PYTEST_ADDOPTS": "", **more}
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.parametrize(("page", "block"), list(cases(synopses=False)))
def test_commands_work_and_print_what_is_shown(folder, page, block):
    script, shown = block, []
    if block.startswith("$ "):
        script = "\n".join(re.findall(r"(?m)^\$ (.*)", block))
        script = script.replace("\necho $?", " || echo $?")
        shown = re.findall(r"(?m)^(?!\$ ).+", without_operands(block))
    script = script.replace("rukh capture", "rukh run --gpu mi210 -- rukh capture")
    printed = shell(script, folder, **({"FAULT": "1"} if page == "docs/faults.md" else {}))
    lines = [r"(?:.*\n)*" if line.strip() == "..." else re.escape(f"{line}\n") for line in shown]
    assert not shown or re.fullmatch("".join(lines), without_operands(printed)), printed


@pytest.mark.parametrize(("page", "block"), list(cases(synopses=True)))
def test_a_synopsis_has_its_commands_options(page, block):
    command = SYNOPSIS.match(block)[1]
    usage = CliRunner().invoke(main, [command, "--help"]).output
    offered = [set(names.split(", ")) for names in re.findall(r"(?m)^  (-\w, \S+|-\S+)", usage)]
    named = set(re.findall(r"(?<![\w-])--?\w[\w-]*", block))
    assert named <= set().union(*offered)
    if "[OPTIONS]" in block:
        section = PAGES[page].partition(block.strip())[2].split("\n## ")[0]
        named = set(re.findall(r"--\w[\w-]*", section))
    assert [names for names in offered if not names & (named | {"--gpu", "--help"})] == []


def test_python_runs_what_clang_built(folder):
    (folder / "saxpy.hsaco").unlink()
    (folder / "example.py").write_text(example := first("docs/python.md", "python"))
    printed = shell(first("docs/python.md", "sh") + "python example.py", folder)
    assert printed == example.rpartition("# ")[2]


def test_the_example_files_are_taken(folder):
    (folder / "machine.toml").write_text(first("docs/machines.md", "toml"))
    (folder / "known.toml").write_text(first("docs/checks.md", "toml"))
    options = "--machine machine.toml --check all --suppressions known.toml"
    printed = shell(f"rukh run {options} -- ls /dev/dri", folder)
    assert printed.count("renderD") == 2


def test_a_monitor_joins_a_running_program(folder):
    (block,) = (text for _, _, text in BLOCKS if "/proc/$PID/" in text)
    stand_in = "cat /sys/class/drm/card0/device/product_name"
    program = "sh", "-c", "echo $$; read line"
    command = [sys.executable, "-m", "rukh", "run", "--gpu", "mi300x", "--", *program]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        pid = run.stdout.readline().strip()
        printed = shell(block.replace("amd-smi metric", stand_in), folder, PID=pid)
    assert printed == "AMD Instinct MI300X\n"


@pytest.mark.parametrize("pattern", RUN_ELSEWHERE)
def test_what_runs_elsewhere_is_still_in_the_manual(pattern):
    commands = "".join(text for _, language, text in BLOCKS if language == "sh")
    assert re.search(pattern, commands, re.MULTILINE)
    assert (ROOT / RUN_ELSEWHERE[pattern][1]).exists()
