"""Events and signals, which a program sets and waits for with no call to the service."""

import sys
from pathlib import Path

import pytest

from tests.support.clients import build_hsa, build_libdrm, rukh_run

PROGRAMS = Path(__file__).parent / "programs"
either_runtime = pytest.mark.parametrize(
    "options", [(), ("--runtime", "rukh")], ids=["stock", "rukh"]
)


def test_events_behave_as_linuxs_do():
    done = rukh_run("gfx90a", build_libdrm(PROGRAMS / "events.c"))
    assert (done.returncode, done.stderr) == (0, "")


@either_runtime
def test_a_wait_ends_at_its_timeout_or_however_the_signal_changes(options):
    done = rukh_run("gfx90a", build_hsa(PROGRAMS / "waits.c"), options=options)
    assert done.returncode == 0, done.stderr


def test_a_library_that_is_being_loaded_may_join_a_thread_that_waits():
    library = build_hsa(PROGRAMS / "waits.c", "-DON_LOAD", "-shared", "-fPIC")
    done = rukh_run("gfx90a", sys.executable, "-c", f"import ctypes; ctypes.CDLL({str(library)!r})")
    assert done.returncode == 0, done.stderr
