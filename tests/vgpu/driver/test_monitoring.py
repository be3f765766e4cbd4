"""What tools see of a GPU: management events, a profiler's lock, and samples of its waves."""

import errno
import os
import struct
from ctypes import c_uint64
from pathlib import Path

import pytest

from rukh.kfd import abi
from rukh.vgpu.driver import monitoring
from rukh.vgpu.driver.caller import Capability
from tests.support.toolchain import assemble_kernel
from tests.vgpu.bare import Device, Ring, dispatch, fails_with, until


def test_a_listener_reads_the_events_that_it_chose(machine, device):
    descriptor = device.call("SMI_EVENTS", gpuid=device.gpu_id).anon_fd
    with open(descriptor, "r+b", buffering=0) as events:
        events.write(c_uint64(1 << 0 | 1 << 12))  # VMFAULT and PROCESS_END
        other = Device(machine)
        assert events.read(100) is None
        faults = other.event(abi.KFD_IOC_EVENT_MEMORY)
        Ring(other).submit(dispatch(0x100000))
        assert other.wait(faults)
        other.client.close()
        pid, name = os.getpid(), Path("/proc/self/comm").read_text()
        assert events.read(100).decode() == f"1 {pid:x}:{name}d {pid:x} {name}"


def lock(device, state):
    device.call("PROFILER", op=0, pmc=abi.kfd_ioctl_pmc_settings(device.gpu_id, state))


def test_one_privileged_profiler_at_a_time_has_a_gpu(machine, device, monkeypatch):
    assert device.call("PROFILER", op=2).version == 1
    monkeypatch.setattr(monitoring, "capabilities_of", lambda _: Capability(0))
    with fails_with(errno.EPERM):
        lock(device, 1)
    monkeypatch.setattr(monitoring, "capabilities_of", lambda _: Capability.PERFMON)
    other = Device(machine)
    lock(other, 1)
    for who, state, code in (
        (other, 1, errno.EALREADY),
        (device, 1, errno.EBUSY),
        (device, 0, errno.EINVAL),
    ):
        with fails_with(code):
            lock(who, state)
    other.client.close()
    lock(device, 1)


def test_an_ioctl_that_only_linux_has_is_named(device):
    with pytest.raises(OSError, match="AMDKFD_IOC_CRIU_OP"):
        device.client.ioctl(0xC0084B22, abi.kfd_ioctl_get_version_args())


# The handler counts its visits, and keeps the last pc. The kernel counts until the host stops it.
SAMPLED = """
    s_load_dwordx2 s[4:5], s[0:1], 0
    s_mov_b32 s7, 0
    s_mov_b32 s8, 0
    s_waitcnt 0
again:
    s_add_u32 s7, s7, 1
    s_add_u32 s8, s8, 2
    s_load_dword s6, s[4:5], 16 glc
    s_waitcnt 0
    s_cmp_eq_u32 s6, 0
    s_cbranch_scc1 again
    s_store_dword s7, s[4:5], 24
    s_store_dword s8, s[4:5], 28
    s_endpgm
.p2align 8
    s_mov_b32 ttmp2, 1
    s_atomic_add ttmp2, ttmp[14:15], 0
    s_store_dwordx2 ttmp[0:1], ttmp[14:15], 8
    s_and_b32 ttmp1, ttmp1, 0xffff
    s_setreg_b32 hwreg(HW_REG_STATUS), ttmp12
    s_rfe_b64 ttmp[0:1]
"""


def test_sampled_waves_visit_the_handler_and_go_on(machine, device, ring):
    def sample(who, op, interval=100, **fields):
        info = (abi.kfd_pc_sample_info * 1)((interval, 0, 0, 0, 1, 0))
        arrays = {"sample_info_ptr": info}
        return who.call("PC_SAMPLE", arrays, op=op, gpu_id=who.gpu_id, num_sample_info=1, **fields)

    _, kernel = device.load(assemble_kernel(SAMPLED, "gfx90a"))
    entry = kernel + struct.unpack("<16xq", device.client.read(kernel, 24))[0]
    memory, other = device.allocate().address, Device(machine)
    device.call("SET_TRAP_HANDLER", tba_addr=entry + 256, tma_addr=memory, gpu_id=device.gpu_id)
    trace = sample(device, 1).trace_id
    with fails_with(errno.EEXIST):
        sample(other, 1, interval=200)
    with fails_with(errno.EINVAL):
        sample(other, 3, trace_id=trace)
    sample(device, 3, trace_id=trace)
    done = ring.start(dispatch(kernel, device.arguments(memory)))
    until(lambda: device.client.load64(memory) > 20)
    with fails_with(errno.EBUSY):
        sample(device, 2, trace_id=trace)
    sample(device, 4, trace_id=trace)
    visits, pc = struct.unpack("<2Q", device.client.read(memory, 16))
    device.client.store32(memory + 16, 1)
    ring.finish(done)
    assert pc >> 48 == 0x104 and entry + 20 <= pc % 2**48 < entry + 48  # a host trap, in the loop
    later, ones, twos = struct.unpack("<Q16x2I", device.client.read(memory, 32))
    assert later == visits and twos == 2 * ones % 2**32
    device.client.close()
    sample(other, 1, interval=200)
