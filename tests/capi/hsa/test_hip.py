"""The tests of stock HIP and ROCm's libraries, run again with `--runtime rukh`."""

import sys
from pathlib import Path

import pytest

from tests.capi.hsa.conftest import OURS
from tests.run import test_hip, test_libraries
from tests.support import clients
from tests.support.clients import ROCM_6, build_hip, rukh_run, run_cases

PROGRAMS = Path(__file__).parents[2] / "run/programs"
conformance = pytest.mark.conformance
ABOUT_STOCK_ROCR = {
    "test_another_runtime_can_be_preloaded",
    "test_queues_from_before_vega_are_refused_by_name",
}


def suite(module, *marks):
    """A class of a module's tests."""
    tests = {
        name: staticmethod(test)
        for name, test in vars(module).items()
        if name.startswith("test_") and name not in ABOUT_STOCK_ROCR
    }
    return type("Suite", (), {**tests, "pytestmark": list(marks)})


TestHip = suite(test_hip, conformance)
TestLibraries = suite(test_libraries, *test_libraries.pytestmark)


@pytest.fixture(autouse=True)
def on_our_runtime(monkeypatch):
    really = clients.rukh_run_command
    monkeypatch.setattr(
        clients,
        "rukh_run_command",
        lambda *command, options: really(*command, options=(*OURS, *options)),
    )


def test_the_main_features():
    cases = "vector_add", "streams_and_events", "two_gpus"
    run_cases("mi210:2", test_hip.features(test_hip.QUICK), *cases)


@conformance
def test_arguments_in_the_gpus_memory_are_flushed():
    """HIP writes to the HDP register after them."""
    program = build_hip(PROGRAMS / "features.hip", "6.3.3", "gfx90a")
    run_cases("mi210", program, "vector_add", HIP_FORCE_DEV_KERNARG="1")


@conformance
def test_two_mappings_of_one_handle():
    script = Path(__file__).with_name("hip_mapping.py")
    done = rukh_run("gfx942", "env", f"LD_LIBRARY_PATH={ROCM_6}/lib", sys.executable, script)
    assert (done.returncode, done.stdout) == (0, "aaa\n"), done.stderr


@conformance
@pytest.mark.parametrize(("bug", "status"), [("none", 0), ("overrun", 66), ("freed", 66)])
def test_the_checks(bug, status):
    source = PROGRAMS.parents[1] / "checks" / "program.hip"
    program = build_hip(source, "5.2.3", "gfx90a", "-gline-tables-only")
    done = rukh_run("gfx90a", program, bug, options=["--check=all"])
    assert (done.returncode, done.stdout) == (status, "1\n"), done.stderr
    assert ("program.hip:7" in done.stderr) == bool(status)
