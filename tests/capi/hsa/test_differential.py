"""The same C calls on Rukh's runtime and on stock ROCr 6.3.3, over one virtual machine."""

import difflib
from pathlib import Path

import pytest

from tests.capi.hsa.conftest import build_on_rocm_6, run_through

HERE = Path(__file__).parent
# The second run keeps only the first preloaded library, which is the driver's.
BOTH = '"$0" && echo == && LD_PRELOAD=${LD_PRELOAD%%:*} "$0"'


def with_extended_coherence(lines):
    """ROCr forgets the flag on the host's extended-scope pool, which is the second."""
    pool = None
    for line in lines:
        pool = line.split()[1] if line.startswith("pool ") else pool
        yield line.replace("flags=0xd4000002", "flags=0xd5000002") if pool == "1," else line


def observations(output):
    """The program's lines, each after the ioctls that it asked to have compared, in any order."""
    subject, ioctls = None, []
    for line in output.splitlines():
        words = line.split()
        if words[0] == "watch":
            subject = words[1]
        elif words[0] == "driver":
            ioctls += [line] * (words[1] == subject)
        else:
            yield from (*sorted(ioctls), line)
            subject, ioctls = None, []


@pytest.mark.conformance
@pytest.mark.parametrize(("card", "target"), [("mi300x", "gfx942"), ("rx7900xtx", "gfx1100")])
def test_statuses_results_and_ioctls_are_rocrs(kernels, card, target):
    program = build_on_rocm_6(HERE / "differential.c")
    # Without the variable, ROCr would serve a GPU's allocations from blocks that it keeps.
    variables = {"KERNELS": kernels(target), "HSA_DISABLE_FRAGMENT_ALLOCATOR": "1"}
    printed = run_through("recording.py", f"{card}:2", "sh", "-c", BOTH, program, **variables)
    ours, theirs = (list(observations(output)) for output in printed.split("==\n"))
    theirs = list(with_extended_coherence(theirs))
    differences = "\n".join(difflib.unified_diff(theirs, ours, "ROCr", "Rukh", lineterm="", n=1))
    assert not differences, differences
    ioctls = sum(line.startswith("driver") for line in ours)
    print(f"{len(ours) - ioctls} results and {ioctls} ioctls agree")
    assert ioctls > 100
