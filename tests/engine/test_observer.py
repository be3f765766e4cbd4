"""Any tool can observe waves, with state of its own for each thread."""

from types import SimpleNamespace

import numpy as np
from rukh.engine._native import ffi

import rukh.api.gpu
from tests.support.toolchain import assemble_kernel

BODY = """
    s_load_dwordx2 s[4:5], s[0:1], 0
    v_lshlrev_b32 v1, 2, v0
    s_barrier
    s_waitcnt 0
    global_store_dword v1, v0, s[4:5]
"""
GROUPS, ITEMS = 40, 128


def test_a_thread_safe_observer_sees_every_event_on_all_threads(open_gpu, monkeypatch):
    counters, stores, barriers = {}, [], []

    @ffi.callback("void(rukh_view *, void *)")
    def instruction(view, note):
        own = ffi.cast("uint64_t *", view.of_thread)
        own[0] += 1
        counters[int(ffi.cast("uintptr_t", own))] = own[0]

    @ffi.callback("void(rukh_view *, rukh_access *, rukh_access *)")
    def access(view, first, end):
        for each in first[0 : end - first]:
            if not each.is_scalar:
                stores.append((view.id[0], each.address, ffi.cast("uint32_t *", each.data)[0]))

    @ffi.callback("void(rukh_view *, uint32_t)")
    def barrier(view, waves):
        barriers.append((view.group, waves))

    events = {"instruction": instruction, "access": access, "barrier": barrier}
    table = ffi.new("rukh_observer *", {"is_thread_safe": True, "thread_bytes": 8, **events})
    space = SimpleNamespace(pointer=0, mapped=lambda *_: None, unmapping=lambda: None)
    observer = SimpleNamespace(
        handlers=[int(ffi.cast("uintptr_t", table))],
        instrumentation=b"",
        instrument=lambda _: None,
        note=lambda *_: ffi.NULL,
        observe=lambda _: space,
    )
    monkeypatch.setattr(rukh.api.gpu.Checks, "of", lambda _: observer)
    gpu = open_gpu("gfx90a", threads=3)
    out = gpu.zeros(ITEMS, np.uint32)
    gpu.load(assemble_kernel(BODY, "gfx90a"))["test"].launch(GROUPS, ITEMS, [out])
    gpu.synchronize()
    gpu.close()

    assert sum(counters.values()) == 6 * 2 * GROUPS  # with s_endpgm, in two waves
    assert sorted(barriers) == [(group, 0b11) for group in range(GROUPS)]
    lanes = [(group, out.address + 4 * n, n) for group in range(GROUPS) for n in range(ITEMS)]
    assert sorted(stores) == lanes
