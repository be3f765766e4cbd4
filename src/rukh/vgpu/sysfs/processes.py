"""What the driver shows of the processes that use a machine's GPUs."""

from collections import defaultdict
from functools import partial

from rukh.vgpu.driver.process import Process
from rukh.vgpu.host import Machine
from rukh.vgpu.machine.gpu import Gpu
from rukh.vgpu.sysfs.entries import Folder
from rukh.vgpu.sysfs.pci import Address


def process_folders(machine: Machine) -> Folder:
    """KFD's `proc`, with a folder for each process that has set up a GPU."""
    return {
        str(pid): partial(_process_folder, machine, pid, clients)
        for pid, clients in _by_pid(machine).items()
    }


def descriptor_info(machine: Machine, pid: int, gpu: Gpu) -> str:
    """The lines that amdgpu adds to the fdinfo of a render node. Linux's drm-usage-stats.rst has
    their format. All of a process's descriptors of one node are one client."""
    machine.parts.sharing.collect()
    vram, gtt = machine.parts.vram[gpu].used_by[pid], machine.parts.gtt[gpu].used_by[pid]
    if gpu.profile.integrated:
        vram, gtt = 0, vram + gtt
    lines = {
        "drm-driver": "amdgpu",
        "drm-client-id": pid << 8 | gpu.render_minor,
        "drm-pdev": Address.of(gpu),
        "pasid": pid,
    }
    for kind in ("total", "resident", "memory"):
        for heap, size in {"vram": vram, "gtt": gtt, "cpu": 0}.items():
            lines[f"drm-{kind}-{heap}"] = f"{size // 1024} KiB"
    return "".join(f"{key}:\t{value}\n" for key, value in lines.items())


def _by_pid(machine: Machine) -> dict[int, list[Process]]:
    """A program that uses Rukh's own runtimes has opened the driver once more for each."""
    found = defaultdict(list)
    for process in machine.processes():
        for pid in {device.pid for device in process.devices.copy().values()}:
            found[pid].append(process)
    return found


def _process_folder(machine: Machine, pid: int, clients: list[Process]) -> Folder:
    queues = (queue for client in clients for queue in client.queues.copy().values())
    folder: Folder = {
        "pasid": pid,
        "queues": {
            str(number): {"gpuid": str(queue.device.gpu.gpu_id).encode()}
            for number, queue in enumerate(queues)
        },
    }
    machine.parts.sharing.collect()
    for gpu in machine.gpus:
        folder[f"vram_{gpu.gpu_id}"] = machine.parts.vram[gpu].used_by[pid]
        folder[f"stats_{gpu.gpu_id}"] = {"evicted_ms": 0}
    return folder
