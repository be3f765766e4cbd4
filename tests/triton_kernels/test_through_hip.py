"""Triton's own launcher and stock HIP 6.3.3, under `rukh run`."""

import sys
from pathlib import Path

import pytest

from tests.support.clients import BUILD, ROCM_6, rukh_run
from tests.triton_kernels.cases import CASES


@pytest.mark.conformance
@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
@pytest.mark.parametrize(
    ("runtime", "python"),
    [("stock", sys.executable), ("rukh", BUILD / "python-3.13/bin/python")],
    ids=["stock", "rukh"],
)
def test_every_case_matches_numpy(target, runtime, python):
    done = rukh_run(
        target,
        *(python, "-m", "tests.triton_kernels.through_hip", *CASES[target]),
        options=("--runtime", runtime),
        PYTHONPATH=str(Path(__file__).parents[2]),
        TRITON_LIBHIP_PATH=str(ROCM_6 / "lib" / "libamdhip64.so"),
        LD_LIBRARY_PATH=str(ROCM_6 / "lib"),  # its C++ library is newer than Debian's
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == [f"ok {name}" for name in CASES[target]]
