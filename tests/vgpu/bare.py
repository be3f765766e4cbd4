"""The least runtime that can drive a GPU: ioctls, rings and doorbells, with nothing of rukh.hsa."""

import io
import struct
import time
from contextlib import contextmanager
from ctypes import c_uint32, c_uint64
from dataclasses import dataclass

import pytest
from elftools.elf.elffile import ELFFile

from rukh.kfd import abi, aql

PAGE = 4096
PATIENCE = 60  # seconds before a wait is taken for a hang
WRITABLE = abi.KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE
GTT = abi.KFD_IOC_ALLOC_MEM_FLAGS_GTT | WRITABLE
VRAM = abi.KFD_IOC_ALLOC_MEM_FLAGS_VRAM | abi.KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC | WRITABLE
USERPTR = abi.KFD_IOC_ALLOC_MEM_FLAGS_USERPTR | WRITABLE


@contextmanager
def fails_with(code):
    with pytest.raises(OSError) as caught:
        yield
    assert caught.value.errno == code


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.001)


@dataclass
class Buffer:
    address: int
    size: int
    handle: int


@dataclass
class Signal:
    handle: int
    event_id: int
    client: object

    @property
    def value(self):
        return self.client.load64(self.handle + 8)

    def store(self, value):
        self.client.store64(self.handle + 8, value)


class Device:
    def __init__(self, machine, index=0, client=None):
        self.client = client or machine.connect()
        self.gpu = machine.gpus[index]
        self.gpu_id = self.gpu.gpu_id
        self.render = self.client.open_render_node(self.gpu.render_minor)
        self.call("ACQUIRE_VM", drm_fd=self.render, gpu_id=self.gpu_id)
        self._reserved = {}

    def call(self, name, arrays=None, **fields):
        kind = {"AVAILABLE_MEMORY": "get_available_memory"}.get(name, name.lower())
        args = getattr(abi, f"kfd_ioctl_{kind}_args")(**fields)
        self.client.ioctl(getattr(abi, f"AMDKFD_IOC_{name}"), args, **(arrays or {}))
        return args

    def reserve(self, size):
        """With a guard page after it."""
        address = self.client.reserve(size + PAGE)
        self._reserved[address] = size + PAGE
        return address

    def release_all(self):
        while self._reserved:
            self.client.release(*self._reserved.popitem())

    def create(self, size, flags=GTT, **fields):
        fields = {"va_addr": 0, "gpu_id": self.gpu_id} | fields
        return self.call("ALLOC_MEMORY_OF_GPU", size=size, flags=flags, **fields)

    def map(self, handle, *gpu_ids, name="MAP_MEMORY_TO_GPU"):
        ids = (c_uint32 * (len(gpu_ids) or 1))(*(gpu_ids or [self.gpu_id]))
        return self.call(name, {"device_ids_array_ptr": ids}, handle=handle, n_devices=len(ids))

    def unmap(self, handle, *gpu_ids):
        return self.map(handle, *gpu_ids, name="UNMAP_MEMORY_FROM_GPU")

    def allocate(self, size=PAGE, flags=GTT):
        address = self.reserve(size)
        made = self.create(size, flags, va_addr=address)
        self.client.map(address, size, self.render, made.mmap_offset)
        self.map(made.handle)
        return Buffer(address, size, made.handle)

    def free(self, buffer):
        self.unmap(buffer.handle)
        self.call("FREE_MEMORY_OF_GPU", handle=buffer.handle)
        self.client.release(buffer.address, self._reserved.pop(buffer.address))

    def event(self, kind=abi.KFD_IOC_EVENT_SIGNAL, auto_reset=True):
        return self.call("CREATE_EVENT", event_type=kind, auto_reset=auto_reset).event_id

    def wait(self, *event_ids, for_all=False, milliseconds=PATIENCE * 1000, age=0):
        """The events' records, or None after a timeout."""
        records = (abi.kfd_event_data * len(event_ids))()
        for record, event_id in zip(records, event_ids, strict=True):
            record.event_id = event_id
            c_uint64.from_buffer(record).value = age  # `last_event_age` comes first
        fields = {"num_events": len(records), "wait_for_all": for_all, "timeout": milliseconds}
        result = self.call("WAIT_EVENTS", {"events_ptr": records}, **fields).wait_result
        return records if result == abi.KFD_IOC_WAIT_RESULT_COMPLETE else None

    def signal(self, value=1):
        page = self.allocate()
        signal = aql.amd_signal_t(aql.AMD_SIGNAL_KIND_USER, value, page.address + 64, self.event())
        self.client.write(page.address, bytes(signal))
        return Signal(page.address, signal.event_id, self.client)

    def load(self, code_object, into=None):
        """Gives the code's buffer and the address of the descriptor of its kernel, `test`."""
        elf = ELFFile(io.BytesIO(code_object))
        code = into or self.allocate(8 * PAGE, VRAM | abi.KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE)
        for segment in elf.iter_segments("PT_LOAD"):
            self.client.write(code.address + segment["p_vaddr"], segment.data())
        (symbol,) = elf.get_section_by_name(".dynsym").get_symbol_by_name("test.kd")
        return code, code.address + symbol["st_value"]

    def arguments(self, *pointers):
        page = self.allocate()
        self.client.write(page.address, struct.pack(f"<{len(pointers)}Q", *pointers))
        return page.address


class Ring:
    PACKETS = 16

    def __init__(self, device, create=True):
        self.device, self.client = device, device.client
        self.ring, self.shared = device.allocate(), device.allocate()
        self.inactive = device.signal(0)
        self.set(queue_inactive_signal=self.inactive.handle)
        for slot in range(self.PACKETS):
            self.client.store32(self.ring.address + 64 * slot, aql.HSA_PACKET_TYPE_INVALID)
        if create:
            self.create()

    def create(self, **changes):
        fields = {
            "ring_base_address": self.ring.address,
            "ring_size": self.PACKETS * 64,
            "write_pointer_address": self.shared.address + 56,
            "read_pointer_address": self.shared.address + 128,
            "gpu_id": self.device.gpu_id,
            "queue_type": abi.KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
            "queue_percentage": 100,
        }
        made = self.device.call("CREATE_QUEUE", **fields | changes)
        self.id = made.queue_id
        page, slot = self.device.reserve(8192), made.doorbell_offset % 8192
        self.client.map(page, 8192, self.client.kfd, made.doorbell_offset - slot)
        self.doorbell = page + slot

    def destroy(self):
        self.device.call("DESTROY_QUEUE", queue_id=self.id)

    def set(self, **fields):
        """Changes fields of the amd_queue_t."""
        values = aql.amd_queue_t(**fields)
        for name in fields:
            field = getattr(aql.amd_queue_t, name)
            data = bytes(values)[field.offset : field.offset + field.size]
            self.client.write(self.shared.address + field.offset, data)

    @property
    def read_index(self):
        return self.client.load64(self.shared.address + 128)

    @property
    def failure(self):
        return self.client.process.failure(self.id)

    def claim(self):
        index = self.client.add64(self.shared.address + 56, 1)
        if index - self.read_index >= self.PACKETS:
            until(lambda: index - self.read_index < self.PACKETS)
        return index

    def publish(self, index, packet):
        slot = self.ring.address + index % self.PACKETS * 64
        self.client.write(slot + 4, bytes(packet)[4:])
        self.client.store32(slot, int.from_bytes(bytes(packet)[:4], "little"))

    def ring_doorbell(self, index):
        self.client.store64(self.doorbell, index)

    def submit(self, packet):
        index = self.claim()
        self.publish(index, packet)
        self.ring_doorbell(index)

    def start(self, packet):
        """Submits a packet with a new completion signal, which it returns."""
        done = self.device.signal()
        packet.completion_signal = done.handle
        self.submit(packet)
        return done

    def finish(self, done):
        self.device.wait(done.event_id, self.inactive.event_id)
        assert done.value == 0, (self.inactive.value, self.failure)

    def run(self, packet):
        self.finish(self.start(packet))

    def stopped(self):
        """Waits for the firmware to report something, and gives the value."""
        assert self.device.wait(self.inactive.event_id)
        return self.inactive.value

    def settle(self):
        """Returns once the command processor has had its chance to move this queue on."""
        other = Ring(self.device)
        other.run(barrier())
        other.run(barrier())
        other.destroy()


def barrier(*signals, kind=aql.HSA_PACKET_TYPE_BARRIER_AND):
    handles = tuple(signal.handle for signal in signals)
    return aql.hsa_barrier_and_packet_t(header=kind, dep_signal=handles)


def dispatch(kernel_object, kernarg_address=0, items=1, group=1, **changes):
    fields = {
        "header": aql.HSA_PACKET_TYPE_KERNEL_DISPATCH,
        "setup": 1,
        "kernel_object": kernel_object,
        "kernarg_address": kernarg_address,
        **{f"{size}_size_{axis}": 1 for size in ("workgroup", "grid") for axis in "yz"},
        "workgroup_size_x": group,
        "grid_size_x": items,
    }
    return aql.hsa_kernel_dispatch_packet_t(**fields | changes)


def pm4(device, *words):
    buffer = device.allocate()
    device.client.write(buffer.address, struct.pack(f"<{len(words)}I", *words))
    jump = 0xC0023F00, buffer.address % 2**32, buffer.address >> 32, len(words) | 1 << 23
    return aql.amd_aql_pm4_ib(ven_hdr=1, ib_jump_cmd=jump, dw_cnt_remain=10)


def flush_caches(device):
    return pm4(device, 0xC0055800, 0, 0, 0, 0, 0, 0)
