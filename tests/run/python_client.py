"""Run under `rukh run --gpu mi210:2`. It uses the driver as any Python program would."""

import errno
import fcntl
import os
import threading
import time
import warnings
from pathlib import Path

import numpy as np

import rukh
from rukh.kfd import abi

nodes = Path("/sys/devices/virtual/kfd/kfd/topology/nodes")
assert sorted(entry.name for entry in os.scandir(nodes)) == ["0", "1", "2"]
assert (nodes / "1").is_dir() and os.access("/dev/kfd", os.R_OK | os.W_OK)
assert not os.path.exists("/dev/dri/renderD130")

kfd = os.open("/dev/kfd", os.O_RDWR, dir_fd=os.open("/", os.O_PATH))


def version(descriptor):
    """The major version, or minus the errno."""
    answer = abi.kfd_ioctl_get_version_args()
    try:
        fcntl.ioctl(descriptor, abi.AMDKFD_IOC_GET_VERSION, answer)
    except OSError as error:
        return -error.errno
    return answer.major_version


assert version(os.dup(kfd)) == 1
assert version(os.open(os.devnull, os.O_RDONLY)) == -errno.ENOTTY

# A child cannot use its parent's descriptor, and can open its own.
warnings.filterwarnings("ignore", "This process .* is multi-threaded")  # with Rukh's thread
if (child := os.fork()) == 0:
    os._exit((version(kfd), version(os.open("/dev/kfd", os.O_RDWR))) != (-errno.EBADF, 1))
assert os.waitpid(child, 0)[1] == 0

# A thread's connection closes with it, on both sides.
folders = "/proc/self/fd", f"/proc/{os.getppid()}/fd"
before = [len(os.listdir(folder)) for folder in folders]
answers = []
for _ in range(50):
    thread = threading.Thread(target=lambda: answers.append(version(kfd)))
    thread.start()
    thread.join()
assert answers == [1] * 50
deadline = time.monotonic() + 60
while any(len(os.listdir(folder)) > most for folder, most in zip(folders, before, strict=True)):
    assert time.monotonic() < deadline
    time.sleep(0.01)

try:
    wild = abi.kfd_ioctl_get_process_apertures_new_args(8, num_of_nodes=1)
    fcntl.ioctl(kfd, abi.AMDKFD_IOC_GET_PROCESS_APERTURES_NEW, wild)
    raise AssertionError("a wild pointer was accepted")
except OSError as error:
    assert error.errno == errno.EFAULT

os.environ.pop("RUKH_GPU", None)
with rukh.open() as gpu:
    values = np.arange(100_000)
    assert np.array_equal(gpu.to_device(values).numpy(), values)
