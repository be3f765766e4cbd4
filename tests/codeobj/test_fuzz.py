"""Damaged files give a CodeObjectError or parse; nothing else, and in bounded memory."""

import random
import struct
import tracemalloc

import pytest

from rukh.codeobj.binary import code_objects_for
from rukh.codeobj.target_id import TargetId
from rukh.errors import CodeObjectError
from tests.codeobj.samples import GLOBALS, bundle, hip_file, kpack
from tests.support.toolchain import compile_hip

SAMPLES = {
    "code object": lambda: compile_hip(GLOBALS, "gfx90a"),
    "bundle": lambda: bundle(GLOBALS, "gfx90a"),
    "compressed": lambda: bundle(GLOBALS, "gfx90a", "--offload-compress"),
    "host": lambda: hip_file(GLOBALS, "gfx90a"),
    "kpack": lambda: kpack({"a#0": {"gfx90a": compile_hip(GLOBALS, "gfx90a")}}),
}
EXTREMES = (0, 1, 0xFF, 0xFFFF, 2**31, 2**32 - 1, 2**63 - 1, 2**64 - 1)


def is_refused(data):
    try:
        for code in code_objects_for(data, TargetId.parse("gfx90a:sramecc+:xnack-")):
            for name in code.kernel_names:
                code.descriptor(code.kernel(name).symbol)
            for relocation in code.relocations:
                relocation.patch(1 << 40)
    except CodeObjectError:
        return True
    return False


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 2, 8])):
        # Headers and tables are at the two ends.
        at = rng.choice([rng.randrange(128), -rng.randrange(9, 1024), rng.randrange(len(data))])
        at = min(at % len(data), len(data) - 8)
        if rng.random() < 0.5:
            data[at] = rng.randrange(256)
        else:
            struct.pack_into("<Q", data, at & ~3, rng.choice(EXTREMES))
    return bytes(data)


@pytest.mark.parametrize("kind", ["code object", "bundle", "compressed", "host", "kpack"])
def test_truncation_is_refused(kind):
    data = SAMPLES[kind]()
    assert not is_refused(data)
    lengths = {*range(80), *range(0, len(data), 97), len(data) - 1}
    assert [length for length in lengths if not is_refused(data[:length])] == []


@pytest.mark.parametrize("kind", SAMPLES)
@pytest.mark.parametrize("rounds", [150, pytest.param(5000, marks=pytest.mark.conformance)])
def test_random_damage(kind, rounds, request):
    data, rng = SAMPLES[kind](), random.Random(kind)
    request.getfixturevalue("memory_cap")  # only now, or it would hold for the compiler too
    tracemalloc.start()
    try:
        refused = sum(is_refused(damaged(data, rng)) for _ in range(rounds))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert refused > rounds // 10
    assert peak < 200 << 20
