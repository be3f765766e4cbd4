"""What the driver gives a queue: an engine, compute units, GWS, and the ring that it asked for."""

import errno
import struct
import threading
from ctypes import c_uint32

import pytest

from rukh.kfd import abi
from tests.support.toolchain import assemble_kernel
from tests.vgpu.bare import Device, Ring, barrier, dispatch, fails_with, until
from tests.vgpu.firmware.test_pm4 import DISPATCH_DIRECT, ComputeRing, command, program, words

SDMA, XGMI = abi.KFD_IOC_QUEUE_TYPE_SDMA, abi.KFD_IOC_QUEUE_TYPE_SDMA_XGMI
BY_ENGINE = abi.KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID


def test_processes_compete_for_each_copy_engines_eight_queues(open_machine):
    machine = open_machine("mi210")  # two engines for PCIe, and three for XGMI
    greedy, other = Ring(Device(machine), create=False), Ring(Device(machine), create=False)
    for _ in range(8):
        greedy.create(queue_type=BY_ENGINE, sdma_engine_id=1)
        greedy.create(queue_type=SDMA)
    for wanted in {"queue_type": BY_ENGINE, "sdma_engine_id": 1}, {"queue_type": SDMA}:
        with fails_with(errno.ENOMEM):
            other.create(**wanted)
    with fails_with(errno.EINVAL):
        other.create(queue_type=BY_ENGINE, sdma_engine_id=5)
    other.create(queue_type=BY_ENGINE, sdma_engine_id=4)
    other.create(queue_type=XGMI)
    greedy.client.close()
    other.create(queue_type=BY_ENGINE, sdma_engine_id=1)


def test_a_queue_that_gets_no_thread_holds_nothing(open_machine, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    machine = open_machine("mi210")
    ring = Ring(Device(machine), create=False)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        with pytest.raises(RuntimeError):
            ring.create(queue_type=BY_ENGINE)
    for _ in range(8):
        ring.create(queue_type=BY_ENGINE)
    ring.client.close()
    assert machine.parts.system_memory.used == 0


def test_a_small_ring_is_raised_to_1024_bytes(device):
    ring = Ring(device, create=False)
    ring.create(ring_size=64)
    for _ in range(20):
        ring.run(barrier())
    assert ring.read_index == 20


def test_an_aql_queues_indices_may_lie_anywhere(device):
    ring, indices = Ring(device, create=False), device.allocate().address
    ring.create(read_pointer_address=indices, write_pointer_address=ring.shared.address + 56)
    ring.run(barrier())
    assert (device.client.load64(indices), ring.read_index) == (1, 0)


def test_a_suspended_queue_has_saved_no_waves(device):
    ring, stack = Ring(device, create=False), (c_uint32 * 4)(9, 9, 9, 9)
    ring.create(ctl_stack_size=8192)
    with fails_with(errno.EINVAL):
        device.call("GET_QUEUE_WAVE_STATE", {"ctl_stack_address": stack}, queue_id=ring.id)
    device.call("UPDATE_QUEUE", queue_id=ring.id)
    device.call("GET_QUEUE_WAVE_STATE", {"ctl_stack_address": stack}, queue_id=ring.id)
    assert list(stack) == [8192, 0, 8192, 0]


def test_a_queue_destroyed_within_a_command_is_reset_alone(device, ring):
    resets, stuck = device.event(abi.KFD_IOC_EVENT_HW_EXCEPTION), ComputeRing(device)
    stuck.send(command(DISPATCH_DIRECT, 1, 1, 1, 1)[:3])
    until(lambda: stuck.read_index == 3)
    stuck.destroy()
    assert device.wait(resets)
    ring.run(barrier())


# ---- Compute units ----


def set_mask(device, ring, mask):
    bits = (c_uint32 * 10).from_buffer_copy(mask.to_bytes(40, "little"))
    device.call("SET_CU_MASK", {"cu_mask_ptr": bits}, queue_id=ring.id, num_cu_mask=320)


def reads_ids(target, *registers):
    """Each wave appends two registers to the array that follows a counter."""
    return assemble_kernel(
        f"""s_load_dwordx2 s[4:5], s[0:1], 0
        s_getreg_b32 s6, hwreg({registers[0]})
        s_getreg_b32 s7, hwreg({registers[1]})
        s_mov_b32 exec_lo, 1
        s_mov_b32 exec_hi, 0
        v_mov_b32 v0, 0
        v_mov_b32 v1, 8
        v_mov_b32 v2, s6
        v_mov_b32 v3, s7
        s_waitcnt 0
        global_atomic_add v0, v0, v1, s[4:5] {"sc0" if target == "gfx942" else "glc"}
        s_waitcnt 0
        global_store_dwordx2 v0, v[2:3], s[4:5] offset:8
        s_endpgm""",
        target,
    )


def ids_of_waves(device, ring, code, groups, group):
    out = device.allocate(8 * 4096)
    if isinstance(ring, ComputeRing):
        commands, initiator = program(device, code, out, (group, 1, 1))
        ring.run(commands + command(DISPATCH_DIRECT, groups, 1, 1, initiator))
    else:
        ring.run(
            dispatch(device.load(code)[1], device.arguments(out.address), groups * group, group)
        )
    (size,) = words(device, out, 1)
    return list(struct.iter_unpack("<2I", device.client.read(out.address + 8, size)))


def test_an_mi300xs_waves_are_where_the_mask_allows(open_machine):
    """The fields are HIP's for `__smid`, and the mask's order is the one that Linux describes."""
    device = Device(open_machine("mi300x"))
    ring, code = Ring(device), reads_ids("gfx942", "HW_REG_HW_ID", "HW_REG_XCC_ID")

    def units(queue, groups):
        found = ids_of_waves(device, queue, code, groups, 64)
        return {(die, word >> 13 & 3, word >> 8 & 15) for word, die in found}

    assert len(units(ring, 304)) == 304
    set_mask(device, ring, 1 << 0 | 1 << 1 | 1 << 9 | 1 << 35)
    assert units(ring, 40) == {(0, 0, 0), (1, 0, 0), (1, 1, 0), (3, 0, 1)}

    on_one_die = ComputeRing(device)
    update = {"ring_base_address": on_one_die.ring.address, "queue_percentage": 5 << 8 | 100}
    device.call("UPDATE_QUEUE", queue_id=on_one_die.id, **update)
    found = units(on_one_die, 100)
    assert len(found) == 38 and {die for die, _, _ in found} == {5}


def test_rdnas_mask_is_of_pairs_and_each_wave_has_its_own_slot(open_machine):
    device = Device(open_machine("rx7900xtx"))  # six engines, of two arrays
    ring, code = Ring(device), reads_ids("gfx1100", "HW_REG_HW_ID1", "HW_REG_HW_ID2")
    with fails_with(errno.EINVAL):
        set_mask(device, ring, 0b0110)
    set_mask(device, ring, 3 << 2 * (12 + 6 + 2))
    found = [word for word, _ in ids_of_waves(device, ring, code, 4, 512)]
    assert {(word >> 18 & 7, word >> 16 & 1, word >> 10 & 15) for word in found} == {(2, 1, 1)}
    places = sorted((word >> 8 & 3, word & 31) for word in found)
    assert places == [(simd, slot) for simd in range(4) for slot in range(16)]


# ---- Global wave sync ----


def test_one_queue_has_the_counters(device, ring):
    other = ComputeRing(device)
    with fails_with(errno.EINVAL):
        device.call("ALLOC_QUEUE_GWS", queue_id=ring.id, num_gws=0)
    device.call("ALLOC_QUEUE_GWS", queue_id=other.id, num_gws=1)
    with fails_with(errno.EBUSY):
        device.call("ALLOC_QUEUE_GWS", queue_id=ring.id, num_gws=1)
    other.destroy()
    device.call("ALLOC_QUEUE_GWS", queue_id=ring.id, num_gws=1)


INCREMENT = """global_load_dword v1, v2, s[4:5] glc
    s_waitcnt 0
    s_sleep 1
    v_add_u32 v1, 1, v1
    global_store_dword v2, v1, s[4:5]"""
SIGNAL = "ds_gws_sema_v offset:3 gds"
FIRST_WAVE = "v_readfirstlane_b32 s3, v0\n s_cmp_eq_u32 s3, 0\n s_cbranch_scc0 end"


@pytest.mark.parametrize(
    ("last_group", "rest"),
    [
        (f"{FIRST_WAVE}\n {SIGNAL}", f"{INCREMENT}\n {SIGNAL}"),
        ("v_mov_b32 v4, 7\n ds_gws_sema_br v4 offset:3 gds", "global_atomic_add v2, v3, s[4:5]"),
    ],
    ids=["lock", "bulk"],
)
def test_waves_wait_at_a_semaphore(device, last_group, rest):
    """The last workgroup lets the 28 waves of the others pass, one at a time or all at once."""
    code = assemble_kernel(
        f"""s_load_dwordx2 s[4:5], s[0:1], 0
        s_mov_b32 m0, 0
        s_mov_b64 exec, 1
        v_mov_b32 v2, 0
        v_mov_b32 v3, 1
        s_waitcnt 0
        s_cmp_eq_u32 s2, 7
        s_cbranch_scc0 waits
        {last_group}
        s_endpgm
    waits:
        ds_gws_sema_p offset:3 gds
        {rest}
    end:
        s_endpgm""",
        "gfx90a",
    )
    queue, out = ComputeRing(device), device.allocate()
    device.call("ALLOC_QUEUE_GWS", queue_id=queue.id, num_gws=1)
    commands, initiator = program(device, code, out, (256, 1, 1))
    queue.run(commands + command(DISPATCH_DIRECT, 8, 1, 1, initiator))
    assert words(device, out, 1) == [28]
