"""Run under `--runtime rukh`: calls every served function with a seeded mix of arguments, good and
bad. It must survive, and the service must print no traceback."""

import random
import re
from ctypes import CDLL, CFUNCTYPE, addressof, c_int, c_uint64, c_void_p, cast, create_string_buffer

from signatures import c_parameters

from rukh.capi.hsa import service

hsa = CDLL("libhsa-runtime64.so.1")
CALLED = {"callback", "handler", "function", "allocate"}  # the program's to get right
# These would end the session, close its files or wait for ever.
SPARED = re.compile("shut_down|close_dmabuf|enable_logging|group_wait")
handles = []
keep = CFUNCTYPE(c_int, c_uint64)(lambda handle: handles.append(handle) or 0)
ignore = CFUNCTYPE(c_int)(lambda: 0)
room = create_string_buffer(8 << 20)


def call(name, *arguments):
    return getattr(hsa, name)(*map(c_uint64, arguments))


def make(name, *arguments):
    assert call(name, *arguments, addressof(room)) == 0
    handles.append(c_uint64.from_buffer(room).value)


def start():
    """Each function gets a new session, since a wild copy may have ended the GPU's."""
    handles.clear()
    call("hsa_init")
    call("hsa_amd_register_system_event_handler", cast(ignore, c_void_p).value, 0)
    call("hsa_iterate_agents", cast(keep, c_void_p).value, 0)
    for agent in handles[:2]:
        call("hsa_amd_agent_iterate_memory_pools", agent, cast(keep, c_void_p).value, 0)
    del handles[9:]
    return *handles[:3], handles[6]


chance, calls = random.Random(6), 0
for name, function in sorted(service.SERVED.items()):
    if SPARED.search(name) or not hasattr(hsa, name):
        continue
    cpu, gpu, host_pool, gpu_pool = start()
    make("hsa_signal_create", 0, 0, 0)
    make("hsa_executable_create_alt", 0, 0, 0)
    make("hsa_amd_memory_pool_allocate", chance.choice([host_pool, gpu_pool]), 4096, 0)
    make("hsa_amd_vmem_handle_create", gpu_pool, 4096, 0, 0)
    make("hsa_agent_get_info", gpu, 19)  # its ISA
    if "queue" in name:
        make("hsa_queue_create", gpu, 64, 0, 0, 0, 0, 0)
    kinds = {"Agent": [cpu, gpu], "GpuAgent": [gpu], "MemoryPool": handles[2:9]}
    kinds |= {"Region": handles[2:9], "Signal": handles[9:10], "Executable": handles[10:11]}
    kinds |= {"Handle": handles[12:13], "Isa": handles[13:14], "Queue": handles[14:]}
    kinds |= {"Pointer": [addressof(room), handles[11], *handles[14:]]}
    numbers = [0, 0, 0, 1, 1, 2, 32, 64, 4096]
    wild = [0, 8, 2**31, 2**32 - 1, 2**63, 2**64 - 4096, 2**64 - 1, addressof(room), *handles]
    for _ in range(60):
        room[:64] = b"".join(chance.choice(numbers + wild).to_bytes(8, "little") for _ in range(8))
        arguments = []
        for parameter, kind in c_parameters(function):
            likely = kinds.get("MemoryPool" if parameter == "pool" else kind.__name__) or numbers
            if parameter in CALLED:
                arguments.append(cast(ignore, c_void_p).value)
            else:
                arguments.append(chance.choice(likely if chance.random() < 0.8 else wild))
        call(name, *arguments)
        calls += 1
    assert call("hsa_shut_down") == 0
print(calls, "calls")
