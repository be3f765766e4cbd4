import errno
import os
import time
from ctypes import Structure, c_uint32

import pytest

from rukh.errors import RukhError
from rukh.kfd import abi
from tests.vgpu.bare import Device, Ring, barrier, fails_with


def test_version(device):
    version = device.call("GET_VERSION")
    assert (version.major_version, version.minor_version) == (1, 23)


@pytest.mark.parametrize(("words", "expected"), [(1, [1]), (4, [1, 23, 7, 7])])
def test_an_argument_of_another_versions_size_is_cut_or_padded(device, words, expected):
    class Other(Structure):
        _fields_ = (("words", c_uint32 * words),)

    argument = Other((7,) * words)
    device.client.ioctl(0x80004B01 | 4 * words << 16, argument)
    assert list(argument.words) == expected


def test_apertures_are_counted_and_then_listed(open_machine):
    machine = open_machine("gfx803,gfx1100")
    device = Device(machine)
    assert device.call("GET_PROCESS_APERTURES_NEW").num_of_nodes == 2
    found = (abi.kfd_process_device_apertures * 3)()
    arrays = {"kfd_process_device_apertures_ptr": found}
    assert device.call("GET_PROCESS_APERTURES_NEW", arrays, num_of_nodes=3).num_of_nodes == 2
    assert [entry.gpu_id for entry in found] == [*(gpu.gpu_id for gpu in machine.gpus), 0]
    assert (found[0].lds_base, found[1].lds_base, found[1].scratch_base) == (2**61, 2**48, 2**49)
    assert (found[1].gpuvm_base, found[1].gpuvm_limit) == (0x10000, 2**47 - 1)


def test_the_gpu_clock_runs_at_100_mhz(device):
    before = time.monotonic_ns()
    clocks = device.call("GET_CLOCK_COUNTERS", gpu_id=device.gpu_id)
    assert before // 10 <= clocks.gpu_clock_counter <= time.monotonic_ns() // 10
    assert clocks.system_clock_freq == 10**9


def test_xnack_is_off_at_first(device):
    assert device.call("SET_XNACK_MODE", xnack_enabled=-1).xnack_enabled == 0


def test_a_gpu_is_acquired_once_and_through_its_own_render_node(open_machine):
    machine = open_machine("gfx90a:2")
    device, second = Device(machine), machine.gpus[1].gpu_id
    with fails_with(errno.ENODEV):
        device.create(4096, gpu_id=second)
    with fails_with(errno.EINVAL):
        device.call("ACQUIRE_VM", drm_fd=device.render, gpu_id=second)
    with fails_with(errno.EBUSY):
        Device(machine, client=device.client)
    with fails_with(errno.ENOENT):
        device.client.open_render_node(130)
    device.call("ACQUIRE_VM", drm_fd=device.render, gpu_id=device.gpu_id)


@pytest.mark.parametrize(
    "name",
    ["SET_MEMORY_POLICY", "SET_SCRATCH_BACKING_VA", "SET_TRAP_HANDLER", "GET_TILE_CONFIG"],
)
def test_calls_name_a_gpu_that_exists(device, name):
    device.call(name, gpu_id=device.gpu_id)
    with fails_with(errno.EINVAL):
        device.call(name, gpu_id=1)


def test_bad_requests_and_pointers_are_refused(device):
    with fails_with(errno.ENOTTY):
        device.client.ioctl(0xC0084B7F, abi.kfd_ioctl_get_version_args())
    with fails_with(errno.EFAULT):
        device.call("GET_PROCESS_APERTURES_NEW", num_of_nodes=1, kfd_process_device_apertures_ptr=8)
    with fails_with(errno.EFAULT):
        device.call("WAIT_EVENTS", {"events_ptr": (abi.kfd_event_data * 1)()}, num_events=2)


def test_a_list_of_gpus_too_long_for_linux_is_not_read(device):
    with fails_with(errno.ENOMEM):
        device.call("MAP_MEMORY_TO_GPU", n_devices=2**32 - 1)


def test_a_closed_machine_refuses_everything(machine, device):
    machine.close()
    with fails_with(errno.EBADF):
        device.call("GET_VERSION")
    with pytest.raises(RukhError, match="closed"):
        machine.connect()
    device.client.close()


def test_closing_one_client_leaves_another_running(machine):
    first, second = Ring(Device(machine)), Ring(Device(machine))
    first.client.close()
    second.run(barrier())
    assert second.read_index == 1


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_forked_child_cannot_disturb_the_machine(machine, device):
    buffer = device.allocate()
    device.client.write(buffer.address, b"kept")
    if (child := os.fork()) == 0:
        status = 1
        try:
            with fails_with(errno.EBADF):
                device.free(buffer)
            device.client.close()
            machine.close()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert device.client.read(buffer.address, 4) == b"kept"
