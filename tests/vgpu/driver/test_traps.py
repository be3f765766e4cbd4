"""The driver's half of traps and exceptions, and the debugger's ioctls."""

import errno
import os
import re
import struct
from ctypes import c_uint32, sizeof

import pytest

from rukh.kfd import abi, debug
from rukh.vgpu import describe_failure
from tests.support.toolchain import assemble_kernel
from tests.vgpu.bare import PAGE, Device, Ring, barrier, dispatch, fails_with

STORES = "\n".join(
    f"v_mov_b32 v1, ttmp{n}\n global_store_dword v0, v1, ttmp[14:15] offset:{4 * n}"
    for n in range(16)
)
HALT = "s_bitset1_b32 ttmp12, 13\n s_setreg_b32 hwreg(HW_REG_STATUS), ttmp12\n s_rfe_b64 ttmp[0:1]"


def trap_into(device, ring, handler):
    """Wave 1 of workgroup 1 traps, in packet 1. Gives the handler's memory and the trap's pc."""
    body = f"""
        s_cmp_eq_u32 s2, 1
        s_cbranch_scc0 done
        v_readfirstlane_b32 s5, v0
        s_cmp_eq_u32 s5, 64
        s_cbranch_scc0 done
        s_trap 5
    done:
        s_endpgm
    .p2align 8
        {handler}
    """
    _, kernel = device.load(assemble_kernel(body, device.gpu.profile.target.name))
    entry = kernel + struct.unpack("<16xq", device.client.read(kernel, 24))[0]
    memory = device.allocate().address
    device.call("SET_TRAP_HANDLER", tba_addr=entry + 256, tma_addr=memory, gpu_id=device.gpu_id)
    ring.run(barrier())
    ring.submit(dispatch(kernel, items=256, group=128))
    return memory, entry + 20


@pytest.mark.parametrize(
    ("name", "debugger", "expected"),
    [
        ("gfx90a", False, {6: 1, 11: 1}),
        ("gfx90a", True, {6: 1, 11: 1 << 23 | 1}),
        ("gfx942", True, {11: 1 << 6 | 1, 13: 1 << 23}),
    ],
)
def test_the_handler_starts_with_the_first_level_registers(open_machine, name, debugger, expected):
    device = Device(open_machine(name, debugger=debugger))
    ring = Ring(device)
    memory, pc = trap_into(device, ring, f"v_mov_b32 v0, 0\n{STORES}\n{HALT}")
    assert ring.stopped() == 1 << 31
    ttmp = struct.unpack("<16I", device.client.read(memory, 64))
    assert (ttmp[0] | ttmp[1] << 32, ttmp[14] | ttmp[15] << 32) == (5 << 48 | pc, memory)
    assert (ttmp[8:11], ttmp[12]) == ((1, 0, 0), 1)
    assert {number: ttmp[number] for number in expected} == expected
    fault = ring.failure.fault
    assert (fault.pc, fault.code, fault.group, fault.wave, fault.reason) == (
        pc,
        5,
        (1, 0, 0),
        1,
        "",
    )


def test_a_handler_that_fails_does_not_hide_the_trap(device, ring):
    trap_into(device, ring, ".long -1")
    assert ring.stopped() == 1 << 31
    assert describe_failure(ring.failure).startswith("trap 5; its handler failed at 0x")
    assert ring.failure.fault.instruction == "s_trap 5"


def enable_runtime(device, mode=1):
    request = abi.kfd_ioctl_runtime_enable_args(0x1234, mode)
    device.client.ioctl(abi.AMDKFD_IOC_RUNTIME_ENABLE, request)
    return request.capabilities_mask


def test_an_enabled_runtime_gets_exceptions_where_its_header_says(device):
    enable_runtime(device)
    ring, area, errors = Ring(device, create=False), device.allocate(), device.signal(0)
    device.client.write(area.address, struct.pack("<24xQI", errors.handle + 8, errors.event_id))
    ring.create(ctx_save_restore_address=area.address, ctx_save_restore_size=PAGE)
    trap_into(device, ring, f"s_mov_b32 m0, 4 << 10\n s_sendmsg sendmsg(MSG_INTERRUPT)\n{HALT}")
    assert device.wait(errors.event_id)
    assert (errors.value, ring.inactive.value) == (4, 0)


def test_enabling_the_runtime(open_machine, device):
    assert enable_runtime(Device(open_machine("gfx90a", driver_dumps=True))) == 0x80000000
    assert enable_runtime(device) == 0
    with fails_with(errno.EBUSY):
        enable_runtime(device)
    enable_runtime(device, mode=0)
    Ring(device)
    with fails_with(errno.EEXIST):
        enable_runtime(device)


def operate(device, op, buffer=None, count=0, entry_size=0, pid=None):
    request = debug.DebugRequest(pid or os.getpid(), op, 0, 0, count, entry_size)
    device.client.ioctl(abi.AMDKFD_IOC_DBG_TRAP, request, **({"buffer": buffer} if buffer else {}))
    return request.count, request.entry_size


def test_snapshots_and_suspension(device):
    enable_runtime(device)
    ring, runtime = Ring(device), (c_uint32 * 4)()
    with fails_with(errno.EINVAL):
        operate(device, 13, entry_size=64)
    with fails_with(errno.ESRCH):
        operate(device, 0, runtime, 16, pid=1)
    operate(device, 0, runtime, 16)
    assert list(runtime) == [0x1234, 0, 1, 0]
    with fails_with(errno.EALREADY):
        operate(device, 0, runtime, 16)

    assert operate(device, 13, entry_size=64) == (1, 64)  # no room: it only counts
    short = (c_uint32 * 6)()
    assert operate(device, 13, short, 1, 16) == (1, 16)
    assert (short[2] | short[3] << 32, short[4]) == (ring.ring.address, 0)
    long = (c_uint32 * 40)()
    assert operate(device, 14, long, 0xFFFFFFFF, 160) == (1, 128)
    assert (long[14], long[22]) == (device.gpu_id, 90010)

    ids = (c_uint32 * 2)(ring.id, 99)
    operate(device, 6, ids, 2)
    assert list(ids) == [ring.id, 1 << 31 | 99]
    done = ring.start(barrier())
    ring.settle()
    assert done.value == 1
    operate(device, 1)
    ring.finish(done)


@pytest.mark.conformance
def test_the_structures_are_those_generated_from_linuxs_header():
    from tinygrad.runtime.autogen import kfd

    for name, ours in vars(abi).items():
        if not re.search("dbg_|runtime_|snapshot|context_save", name.lower()):
            continue
        if name.startswith("kfd_"):
            assert sizeof(ours) == sizeof(getattr(kfd, f"struct_{name}")), name
        elif name.startswith(("KFD_", "DEBUG_")) and "CORE_DUMP" not in name:
            assert ours == getattr(kfd, name), name
    for each in debug.Exceptions:
        assert each == 1 << getattr(kfd, f"EC_QUEUE_{each.name}") - 1
