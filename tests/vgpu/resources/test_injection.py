"""What the driver's clients hear of injected failures. Linux's kfd_events.c gives the values."""

import errno

import pytest

from rukh.errors import RukhError
from rukh.kfd import abi
from rukh.vgpu import Injection
from tests.support.toolchain import assemble_kernel
from tests.vgpu.bare import GTT, VRAM, Device, Ring, barrier, dispatch, fails_with


@pytest.mark.parametrize(("failure", "cause"), [("reset", 0), ("ecc", 1)])
def test_a_reset_reaches_every_process_on_that_gpu_alone(open_machine, failure, cause):
    machine = open_machine("gfx90a:2")
    guilty, bystander, elsewhere = devices = Device(machine), Device(machine), Device(machine, 1)
    resets = [device.event(abi.KFD_IOC_EVENT_HW_EXCEPTION) for device in devices]
    memory = bystander.event(abi.KFD_IOC_EVENT_MEMORY)
    _, kernel = guilty.load(assemble_kernel("", "gfx90a"))
    machine.injector.inject(Injection.parse(f"{failure}:dispatch=3"))
    ring = Ring(guilty)
    done = [ring.start(dispatch(kernel)) for _ in range(4)]
    for device, event in zip((guilty, bystander), resets, strict=False):
        data = device.wait(event)[0].hw_exception_data
        assert (data.reset_type, data.reset_cause, data.memory_lost) == (0, cause, 1)
        assert data.gpu_id == guilty.gpu_id
    if failure == "ecc":
        data = bystander.wait(memory)[0].memory_exception_data
        assert (data.ErrorType, data.failure.imprecise, data.gpu_id) == (1, 1, guilty.gpu_id)
    else:
        assert bystander.wait(memory, milliseconds=0) is None
    Ring(elsewhere).run(barrier())
    Ring(Device(machine)).run(barrier())  # the GPU is back for new processes
    assert elsewhere.wait(resets[2], milliseconds=0) is None
    assert [signal.value for signal in done] == [0, 0, 1, 1]


def test_out_of_memory_at_an_allocation_of_vram_and_its_retry(machine, device):
    machine.injector.inject(Injection.parse(" OOM : Allocation = 2 "))
    device.create(8192, VRAM)
    device.create(8192, GTT)
    for _ in range(2):
        with fails_with(errno.ENOMEM):
            device.create(8192, VRAM)
    assert device.create(8192, VRAM).handle


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("reset", "write it like"),
        ("fire:dispatch=1", "reset, ecc, oom"),
        ("ecc:copy=1", "dispatch, allocation"),
        ("ecc:dispatch=0", "from 1 up"),
    ],
)
def test_bad_injections(text, message):
    with pytest.raises(RukhError, match=message):
        Injection.parse(text)
