"""The `rukh` command, which also prints the ioctls that change memory or queues.

Addresses and handles are left out, since each runtime chooses its own.
"""

import os
import runpy
from ctypes import sizeof

from rukh.kfd import abi
from rukh.vgpu import Process

FIELDS = {
    "memory": {
        "ALLOC_MEMORY_OF_GPU": "gpu_id size flags",
        "FREE_MEMORY_OF_GPU": "",
        "MAP_MEMORY_TO_GPU": "",
        "UNMAP_MEMORY_FROM_GPU": "",
        "IPC_EXPORT_HANDLE": "gpu_id",
        "IPC_IMPORT_HANDLE": "gpu_id",
        "EXPORT_DMABUF": "flags",
        "IMPORT_DMABUF": "gpu_id",
    },
    "queue": {
        "CREATE_QUEUE": """gpu_id queue_type queue_percentage queue_priority ring_size
            eop_buffer_size ctx_save_restore_size ctl_stack_size""",
        "UPDATE_QUEUE": "queue_percentage queue_priority ring_size",
        "SET_CU_MASK": "num_cu_mask",
        "ALLOC_QUEUE_GWS": "num_gws",
        "DESTROY_QUEUE": "",
    },
}
STRUCTURES = {name.upper(): value for name, value in vars(abi).items() if name.endswith("_args")}
WATCHED = {
    abi.ioctl_number(getattr(abi, f"AMDKFD_IOC_{name}")): (subject, name, fields.split())
    for subject, ioctls in FIELDS.items()
    for name, fields in ioctls.items()
}
really_call = Process.ioctl


def lines(request, data, caller):
    subject, name, fields = WATCHED[abi.ioctl_number(request)]
    kind = STRUCTURES[f"KFD_IOCTL_{name}_ARGS"]
    args = kind.from_buffer_copy(bytes(data).ljust(sizeof(kind), b"\0"))
    text = " ".join([f"driver {subject} {name}", *(f"{f}={getattr(args, f):#x}" for f in fields)])
    if hasattr(args, "n_devices"):
        gpus = memoryview(caller.read(args.device_ids_array_ptr, 4 * args.n_devices)).cast("I")
        return [f"{text} gpu_id={gpu:#x}\n" for gpu in gpus]
    if hasattr(args, "cu_mask_ptr"):
        text += f" {caller.read(args.cu_mask_ptr, args.num_cu_mask // 8).hex()}"
    return [f"{text}\n"]


def ioctl(process, request, data, caller, render_node=None):
    if render_node is None and abi.ioctl_number(request) in WATCHED:
        os.write(1, "".join(lines(request, data, caller)).encode())
    really_call(process, request, data, caller, render_node)


Process.ioctl = ioctl
runpy.run_module("rukh", run_name="__main__")
