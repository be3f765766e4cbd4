"""The approximate instructions that statistics name."""

import pytest

from tests.support.records import kernel_runs
from tests.support.toolchain import assemble_kernel
from tests.vgpu.bare import Device, Ring, dispatch

BODY = """
    v_rcp_f32 v1, v0
    s_cmp_eq_u32 s2, 0
    s_cbranch_scc1 1f
    v_exp_f32 v1, v1
    1: v_add_f32 v1, v1, v1
"""


@pytest.fixture
def device(open_machine, tier, monkeypatch):
    monkeypatch.setenv("RUKH_TIER", tier)
    return Device(open_machine("gfx90a"))


def test_only_those_that_a_wave_has_executed(device):
    ring, runs = Ring(device), kernel_runs(device.client)
    for _ in range(2):  # the second time, their handlers are there already
        _, kernel = device.load(assemble_kernel(BODY, "gfx90a"))
        for groups, names in (1, ("v_rcp_f32",)), (2, ("v_exp_f32", "v_rcp_f32")):
            ring.run(dispatch(kernel, items=groups))
            assert runs[-1].approximate == set(names)
