"""Run under `rukh run --gpu mi300x,rx7900xtx`. It reads sysfs in each way that libc has."""

import ctypes
import errno
import json
import os
import subprocess
import sys
from pathlib import Path

from rukh.kfd import LinuxClient, abi

libc = ctypes.CDLL(None, use_errno=True)
libc.realpath.restype = libc.canonicalize_file_name.restype = ctypes.c_char_p
SIZE = 64 << 20


def error_of(function, *arguments):
    try:
        function(*arguments)
    except OSError as error:
        return error.errno


def glob(pattern):
    found = (ctypes.c_void_p * 16)()  # a glob_t, which starts with a count and the paths
    libc.glob(pattern.encode(), 0, None, found)
    return [
        path.decode() for path in ctypes.cast(found[1], ctypes.POINTER(ctypes.c_char_p))[: found[0]]
    ]


# Links lead where Linux's do, by whichever call they are followed.
card = os.path.realpath("/sys/class/drm/card0/device")
address = os.path.basename(card)
bus = address[:7]
assert card == f"/sys/devices/pci{bus}/{address}"
for path in (
    f"/sys/class/pci_bus/{bus}/../../{address}",  # as RCCL has it
    f"/sys/bus/pci/devices/{address}",
    "/sys/dev/char/226:128/device/driver/" + address,
    "/sys//class/./kfd/../drm/renderD128/device/",
):
    assert libc.realpath(path.encode(), None).decode() == card, path
    assert libc.canonicalize_file_name(path.encode()).decode() == card, path
assert os.readlink("/sys/class/drm/card0/device") == f"../../../{address}"
assert os.readlink(f"{card}/subsystem") == "../../../bus/pci"
assert glob("/sys/class/drm/card*/device/vendor") == [
    f"/sys/class/drm/card{n}/device/vendor" for n in (0, 1)
]
assert os.listdir("/sys/class/kfd/kfd/topology/nodes/0/caches") == []

# Relative paths cross between the machine's folders and the host's.
os.chdir("/sys/class/drm/card1/device")
assert os.getcwd() == os.path.realpath("/sys/class/drm/card1/device")
assert Path("device").read_text() == "0x744c\n"
assert subprocess.check_output(["cat", "fw_version/mec_fw_version"]) == b"0x0000085c\n"  # 2140
assert os.path.samefile("../../system/cpu", "/sys/devices/system/cpu")
os.chdir("/")
assert os.path.samefile("/dev/dri/../null", "/dev/null")
assert os.path.samefile("/dev/dri/../kfd", "/dev/kfd")
classes = os.open("sys/class", os.O_RDONLY)
assert os.read(os.open("drm/card0/device/class", os.O_RDONLY, dir_fd=classes), 99) == b"0x120000\n"

# The host's entries are all there, and are what they were.
for folder, entries in json.loads(sys.argv[1]).items():
    found = {entry.name: entry.is_symlink() for entry in os.scandir(folder)}
    assert entries.items() < found.items(), folder
    assert all(os.path.exists(f"{folder}/{name}") for name in found), folder

assert error_of(open, f"{card}/absent") == errno.ENOENT
assert error_of(open, f"{card}/absent/../vendor") == errno.ENOENT
assert error_of(open, f"{card}/vendor/") == errno.ENOTDIR
assert error_of(open, f"{card}/vendor", "w") == errno.EACCES
assert error_of(open, f"{card}/{'drm/card0/device/' * 41}vendor") == errno.ELOOP
assert error_of(open, f"{card}/{'./' * 3000}vendor") == errno.ENAMETOOLONG
assert error_of(os.open, f"{card}/driver", os.O_NOFOLLOW) == errno.ELOOP
assert not Path("/sys/dev/char/226:130").exists()

# Values are live, for another process and for a file that stays open.
used, processes = f"{card}/mem_info_vram_used", "/sys/class/kfd/kfd/proc"
kept = os.open(used, os.O_RDONLY)
assert (os.read(kept, 99), os.listdir(processes)) == (b"0\n", [])
client = LinuxClient()
gpu_id, node = int(client.read_topology("nodes/1/gpu_id")), client.open_render_node(128)
client.ioctl(abi.AMDKFD_IOC_ACQUIRE_VM, abi.kfd_ioctl_acquire_vm_args(node, gpu_id))
flags = abi.KFD_IOC_ALLOC_MEM_FLAGS_VRAM
request = abi.kfd_ioctl_alloc_memory_of_gpu_args(size=SIZE, gpu_id=gpu_id, flags=flags)
client.ioctl(abi.AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, request)
own, info = f"{processes}/{os.getpid()}/vram_{gpu_id}", f"/proc/{os.getpid()}/fdinfo/{node}"
lines = subprocess.check_output(["cat", used, own, info], text=True).splitlines()
assert lines[:2] == [str(SIZE)] * 2
assert {"pos:\t0", f"drm-pdev:\t{address}", "drm-memory-vram:\t65536 KiB"} <= set(lines), lines
assert os.readlink(f"/proc/self/fd/{node}") == "/dev/dri/renderD128"
assert int(os.pread(kept, 99, 0)) == SIZE
freed = abi.kfd_ioctl_free_memory_of_gpu_args(request.handle)
client.ioctl(abi.AMDKFD_IOC_FREE_MEMORY_OF_GPU, freed)
os.lseek(kept, 0, os.SEEK_SET)
assert os.read(kept, 99) == b"0\n"
assert not os.get_inheritable(kept)
