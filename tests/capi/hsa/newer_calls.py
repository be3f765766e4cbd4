"""Run under `--runtime rukh` on one GPU. Debian's ROCr lacks these calls, so C cannot."""

import errno
import os
import warnings
from ctypes import CDLL, CFUNCTYPE, byref, c_int, c_uint32, c_uint64, c_void_p, string_at
from pathlib import Path

hsa = CDLL("libhsa-runtime64.so.1")
VISITOR = CFUNCTYPE(c_int, c_uint64, c_void_p)
INVALID_ARGUMENT, INVALID_ALLOCATION, INVALID_AGENT, RESOURCE_FREE = 0x1001, 0x1003, 0x1004, 0x100A
ERROR, INCOMPATIBLE_ARGUMENTS = 0x1000, 0x100D
RESERVED, VIRTUAL, NO_REGISTER = 5, 6, 1
NONE, READ_ONLY, READ_WRITE = 0, 1, 3
SIZE = 2 << 20


def call(name, *arguments, gives=0):
    words = (c_uint64(each) if isinstance(each, int) else each for each in arguments)
    status = getattr(hsa, f"hsa_{name}")(*words)
    assert status == gives, (name, hex(status))


def result_of(name, *arguments):
    """`...` stands where the result's address goes."""
    result = c_uint64()
    call(name, *(byref(result) if each is ... else each for each in arguments))
    return result.value


def listed(name, *arguments):
    found = []
    call(name, *arguments, VISITOR(lambda handle, _: found.append(handle) or 0), 0)
    return found


def grant(address, size, permission, agent=None, gives=0):
    entry = (c_uint64 * 2)(permission, agent or gpu)
    call("amd_vmem_set_access", address, size, entry, 1, gives=gives)


def host_access(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        if start <= address < end:
            return line.split()[1][:2]


def copy(target, source):
    done = result_of("signal_create", 1, 0, 0, ...)
    call("amd_memory_async_copy", target, gpu, source, gpu, 4, 0, 0, done)
    call("signal_wait_scacquire", done, 0, 0, 2**64 - 1, 0)


def described(address):
    """The type, the host's base and the size, from `hsa_amd_pointer_info`."""
    info = (c_uint64 * 7)(56)
    call("amd_pointer_info", address, info, 0, 0, 0)
    return info[0] >> 32, info[2], info[3]


def available():
    return result_of("agent_get_info", gpu, 0xA015, ...)


call("init")
cpu, gpu = listed("iterate_agents")
host_pool, pool = (listed("amd_agent_iterate_memory_pools", agent)[0] for agent in (cpu, gpu))
before = available()
base = result_of("amd_vmem_address_reserve", ..., 3 * SIZE, 0, 0)
handle = result_of("amd_vmem_handle_create", pool, SIZE, 1, 0, ...)
for address in (base, base + SIZE):
    call("amd_vmem_map", address, SIZE, 0, handle, 0)
for wrong in (base + 4096, base + 3 * SIZE):
    call("amd_vmem_map", wrong, SIZE, 0, handle, 0, gives=INVALID_ARGUMENT)
assert described(base) == (VIRTUAL, base, SIZE)
assert described(base + 2 * SIZE) == (RESERVED, base, 3 * SIZE)
call("amd_vmem_handle_release", handle)
call("amd_vmem_handle_release", handle, gives=INVALID_ALLOCATION)

assert result_of("amd_vmem_get_access", base, ..., gpu) == NONE
grant(base, SIZE, 4, gives=INVALID_ARGUMENT)
grant(base, 3 * SIZE, READ_WRITE, gives=INVALID_ALLOCATION)
assert result_of("amd_vmem_get_access", base, ..., gpu) == NONE
grant(base, 2 * SIZE, READ_WRITE)
assert result_of("amd_vmem_get_access", base + 4097, ..., gpu) == READ_WRITE
call("amd_vmem_get_access", base, byref(c_int()), cpu, gives=INVALID_AGENT)
call("amd_vmem_get_access", base + 2 * SIZE, byref(c_int()), gpu, gives=INVALID_ALLOCATION)

# What goes in through one mapping comes out through the other.
host = result_of("amd_memory_pool_allocate", host_pool, 8, 0, ...)
call("amd_agents_allow_access", 1, byref(c_uint64(gpu)), 0, host)
words = (c_uint32 * 2).from_address(host)
words[0] = 0xFEEDBEEF
copy(base + 100, host)
copy(host + 4, base + SIZE + 100)
assert words[1] == 0xFEEDBEEF

handle = result_of("amd_vmem_retain_alloc_handle", ..., base + 5)
assert result_of("amd_vmem_get_alloc_properties_from_handle", handle, ..., byref(c_int())) == pool

# A child maps one page of it, at an address of its choice, and writes there as the host.
descriptor = result_of("amd_vmem_export_shareable_handle", ..., handle, 0)
warnings.filterwarnings("ignore", "This process .* is multi-threaded")  # with Rukh's thread
if not (child := os.fork()):
    call("init")
    cpu, gpu = listed("iterate_agents")
    call("amd_vmem_import_shareable_handle", 1, byref(c_uint64()), gives=INCOMPATIBLE_ARGUMENTS)
    theirs = result_of("amd_vmem_import_shareable_handle", descriptor, ...)
    page = result_of("amd_vmem_address_reserve", ..., 4096, 0x2345_6789_A000, 0)
    call("amd_vmem_map", page, 4096, SIZE, theirs, 0, gives=INVALID_ARGUMENT)
    call("amd_vmem_map", page, 4096, 8192, theirs, 0)
    assert page == 0x2345_6789_A000 and host_access(page) == "--"
    grant(page, 4096, READ_WRITE, cpu)
    c_uint32.from_address(page + 8).value = 0x64636261
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
call("amd_portable_close_dmabuf", descriptor)
call("amd_portable_close_dmabuf", descriptor, gives=RESOURCE_FREE)
call("memory_copy", host, base + 8200, 4)
assert words[0] == 0x64636261
grant(base, SIZE, READ_ONLY, cpu)
assert host_access(base) == "r-" and string_at(base + 8200, 4) == b"abcd"

call("amd_vmem_address_free", base, 3 * SIZE, gives=RESOURCE_FREE)
call("amd_vmem_unmap", base, 2 * SIZE)
assert available() == before - SIZE and host_access(base) == "--"
call("amd_vmem_handle_release", handle)
assert available() == before
call("amd_vmem_address_free", base, 3 * SIZE)

# A range that is not registered is ordinary memory. HIP 7 makes its managed memory so.
plain = result_of("amd_vmem_address_reserve_align", ..., 5000, 0, SIZE, NO_REGISTER)
assert plain % SIZE == 0 and host_access(plain + 4999) == "rw"
assert described(plain + 8) == (RESERVED, plain, 5000)
call("amd_vmem_address_free", plain, 5000)
assert host_access(plain) is None and described(plain) == (0, 0, 0)

# Files are read into a GPU's memory, and written from it.
device, copied, error = result_of("amd_memory_pool_allocate", pool, 16, 0, ...), c_uint64(), c_int()
results, file = (byref(copied), byref(error)), os.memfd_create("data")
os.write(file, b"0123456789")
call("amd_ais_file_read", file, device, 16, 4, *results)
assert (copied.value, error.value, string_at(device, 6)) == (6, 0, b"456789")
call("amd_ais_file_write", file, device + 3, 3, 1, *results)
assert (copied.value, os.pread(file, 16, 0)) == (3, b"0789456789")
call("amd_ais_file_write", file, device, 3, 2**64 - 1, *results, gives=ERROR)
assert (copied.value, error.value) == (0, -errno.EINVAL)
call("amd_ais_file_read", file, device, 4097, 0, 0, 0, gives=INVALID_ALLOCATION)
call("amd_ais_file_read", file, host, 1, 0, 0, 0, gives=INVALID_ALLOCATION)
os.close(file)
call("amd_ais_file_read", file, device, 1, 0, 0, 0, gives=INVALID_ARGUMENT)

# A wait for all passes over null signals, and a wait for any of none ends at once.
signals = (c_uint64 * 3)(0, *(result_of("signal_create", n, 0, 0, ...) for n in (5, 6)))
equal, seen, TIMED_OUT = (c_int * 3)(), (c_uint64 * 3)(9, 9, 9), -1
call("amd_signal_wait_all", 3, signals, equal, (c_uint64 * 3)(1, 5, 7), 1000, 0, 0, gives=TIMED_OUT)
call("amd_signal_wait_all", 3, signals, equal, (c_uint64 * 3)(1, 5, 6), 2**64 - 1, 0, seen)
assert list(seen) == [0, 5, 6]
call("amd_signal_wait_any", 1, signals, equal, seen, 2**64 - 1, 0, 0, gives=TIMED_OUT)

# A rejected copy leaves no engine busy.
idle, done = (
    result_of("amd_memory_copy_engine_status", gpu, cpu, ...),
    result_of("signal_create", 1, 0, 0, ...),
)
crooked, corner, extent = (c_uint64 * 3)(host, 41), (c_uint32 * 3)(), (c_uint32 * 3)(8, 2, 1)
sides = crooked, corner, crooked, corner
call("amd_memory_async_copy_rect", *sides, extent, gpu, 1, 0, 0, done, gives=INVALID_ARGUMENT)
assert result_of("amd_memory_copy_engine_status", gpu, cpu, ...) == idle != 0
print("done")
