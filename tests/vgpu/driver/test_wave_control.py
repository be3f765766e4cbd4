"""A debugger that halts, changes and steps waves. `make compat` has GDB do the same.

The context-save area is read as amd-dbgapi reads gfx942's.
"""

import errno
import struct
from ctypes import c_uint32

import pytest

from rukh.checks.checker import Checker
from rukh.checks.code_files import CodeFiles
from rukh.checks.observer import Checks
from rukh.checks.reporter import Reporter
from rukh.checks.state import CheckerState
from rukh.checks.suppressions import Suppression
from rukh.engine.cpu import dispatches
from rukh.kfd import abi, debug
from rukh.settings import Check, Settings
from rukh.vgpu import Machine
from tests.support.toolchain import assemble_kernel
from tests.vgpu.bare import Device, Ring, dispatch, fails_with, until
from tests.vgpu.driver.test_debugger import Attached
from tests.vgpu.driver.test_traps import HALT, enable_runtime

WAVE_EXCEPTIONS, AREA_BYTES = 63, 1 << 16
HALTED, STEPS, BREAKPOINT = 1 << 13, 1 << 11, struct.pack("<I", 0xBF920001)
PC, STATUS, TRAPSTS, MODE = 1, 5, 6, 9  # among the hardware registers
KERNEL = f"""
    v_mov_b32 v1, 5
    v_add_u32 v1, 1, v1
    v_lshlrev_b32 v2, 2, v0
    global_store_dword v2, v1, s[0:1]
    s_endpgm
.p2align 8
    s_mov_b32 m0, 2 << 10
    s_sendmsg sendmsg(MSG_INTERRUPT)
    {HALT}
"""


class Debugged:
    """One wave of that kernel, which stores over its arguments."""

    def __init__(self, device, pipe, kernel=KERNEL, has_handler=True):
        enable_runtime(device)
        self.device, self.client = device, device.client
        self.debugger, self.ring = (
            Attached(device, pipe, WAVE_EXCEPTIONS),
            Ring(device, create=False),
        )
        self.area, self.out = device.allocate(AREA_BYTES).address, device.allocate().address
        self.ring.create(
            ctx_save_restore_address=self.area,
            ctx_save_restore_size=AREA_BYTES,
            ctl_stack_size=4096,
        )
        _, self.kernel = device.load(assemble_kernel(kernel, "gfx942"))
        self.entry = self.kernel + struct.unpack("<16xq", self.client.read(self.kernel, 24))[0]
        if has_handler:
            device.call("SET_TRAP_HANDLER", tba_addr=self.entry + 256, gpu_id=device.gpu_id)

    def launch(self, arguments, items=64):
        self.ring.submit(dispatch(self.kernel, arguments, items=items, group=items))

    def stops(self):
        """Waits for a trap, and suspends the queue."""
        self.debugger.next_event()
        return self.suspend()

    def suspend(self):
        """Gives the first wave's offset in the kernel."""
        ids = (c_uint32 * 1)(self.ring.id)
        self.client.ioctl(
            abi.AMDKFD_IOC_DBG_TRAP, debug.DebugRequest(self.debugger.pid, 6, 0, 0, 1), buffer=ids
        )
        top, size = struct.unpack("<8x2I", self.client.read(self.area, 16))
        self.vgprs, self.hardware = self.area + top - size, self.area + top - 64 - 4 * 32
        return self.register(PC) + (self.register(PC + 1) << 32) - self.entry

    def register(self, number):
        return self.client.load32(self.hardware + 4 * number)

    def resume(self, steps=False):
        self.client.store32(self.hardware + 4 * STATUS, self.register(STATUS) & ~HALTED)
        self.client.store32(self.hardware + 4 * MODE, self.register(MODE) & ~STEPS | STEPS * steps)
        ids = (c_uint32 * 1)(self.ring.id)
        request = debug.DebugRequest(self.debugger.pid, 7, buffer=1)  # the ids come first here
        self.client.ioctl(abi.AMDKFD_IOC_DBG_TRAP, request, exception_mask=ids)

    def results(self):
        until(lambda: self.ring.read_index)
        return list(struct.unpack("<64I", self.client.read(self.out, 256)))


@pytest.fixture
def debugged(open_machine, pipe):
    return Debugged(Device(open_machine("gfx942")), pipe)


def test_a_breakpoint_a_changed_register_and_a_step(debugged):
    client, addition = debugged.client, debugged.entry + 4
    original = client.read(addition, 4)
    client.write(addition, BREAKPOINT)
    debugged.launch(debugged.out)
    assert debugged.stops() == 4
    client.write(addition, original)
    client.store32(debugged.vgprs + 256 + 4 * 3, 100)
    debugged.resume(steps=True)
    assert (debugged.stops(), debugged.register(TRAPSTS)) == (8, 1 << 25)
    assert client.load32(debugged.vgprs + 256) == 6
    debugged.resume()
    assert debugged.results() == [6, 6, 6, 101] + [6] * 60


def test_watchpoints_stop_a_wave_after_the_access(debugged):
    def watch(offset, mode):
        member = debugged.out + offset, mode, -64 % 2**32, debugged.device.gpu_id
        return debugged.debugger.operate(8, set_node_address_watch=member).set_node_address_watch.id

    assert [watch(0, 0), watch(256, 1), watch(200, 1), watch(0, 2)] == [0, 1, 2, 3]
    with fails_with(errno.ENOMEM):
        watch(0, 1)
    debugged.launch(debugged.out)
    assert (debugged.stops(), debugged.register(TRAPSTS)) == (20, 1 << 13)
    debugged.resume()
    assert debugged.results() == [6] * 64


def test_a_fault_stops_the_wave_and_fails_the_queue_once_it_is_passed_on(debugged):
    debugged.launch(0x12345000)
    assert (debugged.stops(), debugged.register(TRAPSTS)) == (12, 1 << 28 | 1 << 8)
    assert debugged.ring.failure is None
    debugged.debugger.operate(1)
    until(lambda: debugged.ring.failure)
    assert debugged.ring.failure.fault.address == 0x12345000


def test_suspending_fails_if_a_wave_stays_in_the_trap_handler(open_machine, pipe, monkeypatch):
    monkeypatch.setattr(dispatches, "PREEMPTION_NANOSECONDS", 50_000_000)
    spins = """s_trap 1
        .p2align 8
        v_mov_b32 v1, 0
        global_store_dword v1, v0, s[0:1]
    1:  s_branch 1b"""
    debugged = Debugged(Device(open_machine("gfx942")), pipe, spins)
    debugged.launch(debugged.out)
    until(lambda: debugged.client.load32(debugged.out))
    ids, request = (
        (c_uint32 * 2)(debugged.ring.id, 999),
        debug.DebugRequest(debugged.debugger.pid, 6, 0, 0, 2),
    )
    debugged.client.ioctl(abi.AMDKFD_IOC_DBG_TRAP, request, buffer=ids)
    assert list(ids) == [debugged.ring.id | 1 << 30, 999 | 1 << 31]


def test_only_a_finding_that_is_not_suppressed_stops_a_wave(pipe):
    two_hazards = "v_mov_b32_dpp v3, v1 row_shr:1; v_mov_b32 v4, 0; v_mov_b32_dpp v5, v4 row_shl:1"
    kernel = KERNEL.replace("v_add_u32", two_hazards.replace(";", "\n") + "\nv_add_u32")
    with Machine("gfx942", Settings.from_environment(), Checks(Check.HAZARD)) as machine:
        device, reporter = Device(machine), Reporter([Suppression(instruction="*row_shr*")])
        state = CheckerState(device.client.process, CodeFiles(), Check.HAZARD)
        checker, debugged = (
            Checker(state, reporter, is_for_python=False),
            Debugged(device, pipe, kernel),
        )
        debugged.launch(debugged.out)
        assert debugged.stops() == 24 - 4  # as for an `s_trap`, which a real handler steps over
        assert "row_shl" in checker.error().findings[0].here.instruction
        assert reporter.suppressed == 1


def test_a_wave_at_a_barrier_is_put_back_past_it_with_no_trap_handler(open_machine, pipe):
    """If it were put back at the barrier, it would wait there twice."""
    first_waits_and_second_spins = """
        v_readfirstlane_b32 s20, v0
        s_cmp_eq_u32 s20, 0
        s_cbranch_scc0 1f
        s_barrier
        s_endpgm
    1:  v_mov_b32 v1, 0
        global_store_dword v1, v0, s[0:1]
    2:  s_branch 2b
    """
    debugged = Debugged(Device(open_machine("gfx942")), pipe, first_waits_and_second_spins, False)
    debugged.launch(debugged.out, items=128)
    until(lambda: debugged.client.load32(debugged.out))

    def is_past_it():
        offset = debugged.suspend()
        debugged.resume()
        return offset == 16

    until(is_past_it)
