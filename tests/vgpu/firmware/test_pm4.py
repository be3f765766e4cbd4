"""PM4 commands, on a compute queue of their own and from an AQL packet."""

import struct

import pytest

from rukh.kfd import abi
from tests.support.toolchain import assemble_kernel, compile_opencl
from tests.vgpu.bare import PAGE, Device, Ring, pm4, until

NOP, DISPATCH_DIRECT, DISPATCH_INDIRECT, PRED_EXEC, WRITE_DATA = 0x10, 0x15, 0x16, 0x23, 0x37
WAIT_REG_MEM, INDIRECT_BUFFER, RELEASE_MEM, SET_SH_REG = 0x3C, 0x3F, 0x49, 0x76
WAIT_REG_MEM64 = 0x93
RING_WORDS = 256


def command(opcode, *body):
    return [3 << 30 | len(body) - 1 << 16 | opcode << 8, *body]


def halves(value):
    return value % 2**32, value >> 32


def release(address, value, data=1, interrupt=0):
    return command(
        RELEASE_MEM, 0x514, data << 29 | interrupt << 24, *halves(address), *halves(value), 0
    )


def wait_until_equal(address, value):
    return command(WAIT_REG_MEM, 0x13, *halves(address), value, 0xFF, 4)


def words(device, buffer, count):
    return list(struct.unpack(f"<{count}I", device.client.read(buffer.address, 4 * count)))


def indirect(device, commands):
    buffer = device.allocate()
    device.client.write(buffer.address, struct.pack(f"<{len(commands)}I", *commands))
    return command(INDIRECT_BUFFER, *halves(buffer.address), len(commands) | 1 << 23)


class ComputeRing(Ring):
    def __init__(self, device):
        super().__init__(device, create=False)
        self.create(queue_type=abi.KFD_IOC_QUEUE_TYPE_COMPUTE)
        self.written, self.fence = 0, device.allocate()

    def send(self, commands):
        for word in commands:
            self.client.store32(self.ring.address + 4 * (self.written % RING_WORDS), word)
            self.written += 1
        self.ring_doorbell(self.written)

    def run(self, commands):
        mark = self.written + 1
        self.send(commands + release(self.fence.address, mark))
        until(lambda: self.client.load64(self.fence.address) == mark or self.failure)
        assert not self.failure


def program(device, code, out, group, scratch=None):
    """Sets the registers from the kernel's descriptor. Gives the commands, and the initiator."""
    _, address = device.load(code)
    lds, private, entry, rsrc1, rsrc2, properties = struct.unpack(
        "<II8xq24xIIH6x", device.client.read(address, 64)
    )
    user = [0] * 4 * (properties & 1) + [*halves(device.arguments(out.address))]
    commands = [
        *command(SET_SH_REG, 0x20C, *halves(address + entry >> 8)),
        *command(SET_SH_REG, 0x212, rsrc1, rsrc2 | -(-lds // 512) << 15),
        *command(SET_SH_REG, 0x207, *group),
        *command(SET_SH_REG, 0x240, *user),
    ]
    if scratch:
        assert private
        commands += command(SET_SH_REG, 0x210, *halves(scratch.address >> 8))
        commands += command(SET_SH_REG, 0x218, 4 | 64 << 12)
    return commands, 1 | (properties >> 10 & 1) << 15


def opencl(device, body):
    defined = "#define ITEM __builtin_amdgcn_workitem_id_x()\n"
    source = f"{defined} kernel void test(global uint *out) {{ {body} }}"
    return compile_opencl(source, device.gpu.profile.target.name)


def test_a_dispatch_with_lds(open_machine, target):
    device = Device(open_machine(target))
    out = device.allocate()
    code = opencl(
        device,
        """local uint shared[96];
        uint group = __builtin_amdgcn_workgroup_id_y() * 2 + __builtin_amdgcn_workgroup_id_x();
        shared[ITEM] = ITEM + 1000 * group;
        __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
        __builtin_amdgcn_s_barrier();
        __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
        out[96 * group + ITEM] = shared[95 - ITEM];""",
    )
    commands, initiator = program(device, code, out, (96, 1, 1))
    ComputeRing(device).run(
        indirect(device, commands + command(DISPATCH_DIRECT, 2, 3, 1, initiator))
    )
    assert words(device, out, 577) == [95 - i % 96 + i // 96 * 1000 for i in range(576)] + [0]


def test_a_dispatch_with_scratch(open_machine):
    device = Device(open_machine("gfx1100"))
    out, scratch = device.allocate(), device.allocate(16 * PAGE)
    body = "volatile uint a[64]; for (int i = 0; i < 64; i++) a[i] = i * ITEM; out[ITEM] = a[ITEM];"
    commands, initiator = program(device, opencl(device, body), out, (64, 1, 1), scratch)
    ComputeRing(device).run(commands + command(DISPATCH_DIRECT, 1, 1, 1, initiator))
    assert words(device, out, 64) == [i * i for i in range(64)]


@pytest.mark.parametrize("how", ["threads", "partial", "indirect"])
def test_other_ways_to_give_the_grid(device, how):
    out, sizes = device.allocate(), device.allocate()
    device.client.write(sizes.address, struct.pack("<3I", 3, 1, 1))
    code = opencl(device, "__atomic_fetch_add(out, 1, __ATOMIC_RELAXED);")
    commands, initiator = program(device, code, out, (10 | 7 << 16, 1, 1))
    launch, items = {
        "threads": (command(DISPATCH_DIRECT, 25, 1, 1, initiator | 32), 25),
        "partial": (command(DISPATCH_DIRECT, 3, 1, 1, initiator | 2), 27),
        "indirect": (command(DISPATCH_INDIRECT, *halves(sizes.address), initiator), 30),
    }[how]
    ComputeRing(device).run(commands + launch)
    assert words(device, out, 1) == [items]


def test_writes_and_the_end_of_the_ring(device):
    ring, out = ComputeRing(device), device.allocate()
    for n in range(20):
        write = command(WRITE_DATA, 5 << 8, *halves(out.address + 16 * n), n, 7)
        ring.run([*write, 2 << 30, 0xFFFF1000, *release(out.address + 16 * n + 8, n << 32 | 9, 2)])
    assert words(device, out, 80) == [word for n in range(20) for word in (n, 7, 9, n)]
    until(lambda: ring.read_index == ring.written % RING_WORDS)


def test_a_64_bit_wait(device):
    ring, out = ComputeRing(device), device.allocate()
    wait = command(WAIT_REG_MEM64, 0x15, *halves(out.address), 0, 1, *halves(2**64 - 1), 4)
    device.client.store64(out.address, 2**32 - 1)
    ring.send(wait + release(out.address + 8, 1))
    Ring(device).settle()
    assert words(device, out, 3)[2] == 0
    device.client.store64(out.address, 2**32)
    until(lambda: words(device, out, 3)[2] == 1)


def test_an_aql_packet_waits_in_its_buffer_while_other_queues_run(device, ring):
    out = device.allocate()
    skipped, kept = release(out.address + 8, 3), release(out.address + 4, 2)
    commands = [*wait_until_equal(out.address, 5), *command(PRED_EXEC, 2 << 24 | 8), *skipped]
    done = ring.start(pm4(device, *commands, *command(PRED_EXEC, 1 << 24 | 8), *kept))
    ring.settle()
    assert (done.value, words(device, out, 2)) == (1, [0, 0])
    ComputeRing(device).run(release(out.address, 0x105))
    ring.finish(done)
    assert words(device, out, 3) == [0x105, 2, 0]


def test_destroying_the_queue_stops_an_endless_kernel(device):
    ring, out = ComputeRing(device), device.allocate()
    code = opencl(device, "for (;;) ++*(volatile global uint *)out;")
    commands, initiator = program(device, code, out, (1, 1, 1))
    ring.send(commands + command(DISPATCH_DIRECT, 1, 1, 1, initiator))
    until(lambda: words(device, out, 1) != [0])
    ring.destroy()
    count = words(device, out, 1)
    Ring(device).settle()
    assert words(device, out, 1) == count


def test_a_page_fault_names_the_kernel(device):
    ring, out, event = (
        ComputeRing(device),
        device.allocate(),
        device.event(abi.KFD_IOC_EVENT_MEMORY),
    )
    commands, initiator = program(device, opencl(device, "out[1024] = 1;"), out, (1, 1, 1))
    ring.send(commands + command(DISPATCH_DIRECT, 1, 1, 1, initiator))
    assert device.wait(event)[0].memory_exception_data.va == out.address + PAGE
    assert ring.failure.symbol.name == "test"


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda _: command(0x2D, 0), "0xc0002d00 is not supported"),
        (lambda _: command(RELEASE_MEM, 0), "too short for a RELEASE_MEM"),
        (lambda _: command(PRED_EXEC, 0), "only in an indirect buffer"),
        (lambda device: indirect(device, indirect(device, [])), "nested"),
        (lambda device: indirect(device, command(NOP, 0, 0)[:2]), "past the end"),
        (
            lambda device: (
                program(device, assemble_kernel("", "gfx90a"), device.allocate(), (2000, 1, 1))[0]
                + command(DISPATCH_DIRECT, 1, 1, 1, 1)
            ),
            "[2000, 1, 1]",
        ),
    ],
)
def test_a_bad_command_hangs_the_gpu(device, make, reason):
    ring, event = ComputeRing(device), device.event(abi.KFD_IOC_EVENT_HW_EXCEPTION)
    ring.send(make(device))
    assert device.wait(event)[0].hw_exception_data.gpu_id == device.gpu_id
    assert reason in ring.failure.reason


def test_atomics_and_copies(device):
    """As ROCr empties a buffer of samples: it swaps a count out, and copies what that covers."""
    atomic_mem, copy_data, dma_data, out = 0x1E, 0x40, 0x50, device.allocate()
    device.client.write(out.address, struct.pack("<2I", 11, 12))
    ComputeRing(device).run(
        command(atomic_mem, 39, *halves(out.address), 21, 22, 0, 0, 0)
        + command(copy_data, 1 << 16 | 2 << 8 | 6, 0, 0, *halves(out.address + 8))
        + command(copy_data, 5 << 8 | 5, 31, 32, *halves(out.address + 16))
        + command(
            dma_data, 3 << 29 | 3 << 20, *halves(out.address + 4), *halves(out.address + 24), 8
        )
        + command(dma_data, 2 << 29, 41, 0, *halves(out.address + 32), 8)
    )
    assert words(device, out, 11) == [21, 22, 11, 12, 31, 0, 22, 11, 41, 41, 0]
