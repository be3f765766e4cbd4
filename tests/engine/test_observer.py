"""Any tool can observe waves."""

from types import SimpleNamespace

import numpy as np
from rukh.engine._native import ffi

import rukh.api.gpu
from rukh.checks.shadow_registers import instrument
from tests.support.toolchain import assemble_kernel

BODY = """
    s_load_dwordx2 s[4:5], s[0:1], 0
    v_lshlrev_b32 v1, 2, v0
    s_barrier
    s_waitcnt 0
    global_store_dword v1, v0, s[4:5]
"""
GROUPS, ITEMS = 40, 128


class Watcher:
    audience, sees_instructions, is_on_demand = 1, True, False
    instrumentation = identity = b"accesses alone"

    @staticmethod
    def instrument(ir, form):
        instrument(ir, [])

    @staticmethod
    def note(inst, kernel):
        return bytes(ffi.buffer(ffi.new("rukh_heading *", {"audience": 1})))


def test_an_observer_sees_every_event_on_all_threads(open_gpu, monkeypatch):
    counters, stores, barriers = {}, [], []

    @ffi.callback("void(rukh_view *, void *)")
    def instruction(view, note):
        counters[view.group] = counters.get(view.group, 0) + 1

    @ffi.callback("void(rukh_view *, rukh_access *)")
    def access(view, shown):
        for run in () if shown.is_scalar else shown.runs[0 : shown.run_count]:
            data = tuple(shown.data[run.lane : run.lane + run.lanes])
            stores.append((view.id[0], run.address, run.bytes, data))

    @ffi.callback("void(rukh_view *, uint32_t)")
    def barrier(view, waves):
        barriers.append((view.group, waves))

    events = {"instruction": instruction, "access": access, "barrier": barrier}
    table = ffi.new("rukh_observer *", events)
    space = SimpleNamespace(
        pointer=0, of_kernel=lambda _: Watcher, mapped=lambda *_: None, unmapping=lambda _: None
    )
    observer = SimpleNamespace(
        handlers=[int(ffi.cast("uintptr_t", table))], observe=lambda _: space
    )
    monkeypatch.setattr(rukh.api.gpu.Checks, "of", lambda _: observer)
    gpu = open_gpu("gfx90a", threads=3)
    out = gpu.zeros(ITEMS, np.uint32)
    gpu.load(assemble_kernel(BODY, "gfx90a"))["test"].launch(GROUPS, ITEMS, [out])
    gpu.synchronize()
    gpu.close()

    assert counters == dict.fromkeys(range(GROUPS), 6 * 2)  # with s_endpgm, in two waves
    assert sorted(barriers) == [(group, 0b11) for group in range(GROUPS)]
    assert sorted(stores) == [
        (group, out.address + 4 * first, 256, tuple(range(first, first + 64)))
        for group in range(GROUPS)
        for first in (0, 64)
    ]
