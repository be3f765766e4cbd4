"""hold_memory.hip with no kernel, for the cards that ROCr cannot use.

python hold_memory.py VRAM|GTT BYTES
"""

import sys

from rukh.hsa import Runtime
from rukh.kfd import LinuxClient, abi
from rukh.kfd.topology import Topology


def reached(step):
    print(step, flush=True)
    if not sys.stdin.readline():
        sys.exit(1)


client = LinuxClient()
node = next(node for node in Topology.read(client.read_topology).nodes if node.gpu_id)
runtime = Runtime(client)
if runtime.gpus:  # amd-smi leaves out a process that has neither VRAM nor a queue
    runtime.create_queue(runtime.gpus[0], 64)
else:
    render_node = client.open_render_node(node.properties["drm_render_minor"])
    client.ioctl(abi.AMDKFD_IOC_ACQUIRE_VM, abi.kfd_ioctl_acquire_vm_args(render_node, node.gpu_id))
reached("started")
flags = getattr(abi, f"KFD_IOC_ALLOC_MEM_FLAGS_{sys.argv[1]}")
size = int(sys.argv[2])
request = abi.kfd_ioctl_alloc_memory_of_gpu_args(size=size, gpu_id=node.gpu_id, flags=flags)
client.ioctl(abi.AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, request)
reached("allocated")
freed = abi.kfd_ioctl_free_memory_of_gpu_args(request.handle)
client.ioctl(abi.AMDKFD_IOC_FREE_MEMORY_OF_GPU, freed)
reached("freed")
