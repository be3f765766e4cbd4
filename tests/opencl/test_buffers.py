"""What new buffers hold."""

import numpy as np
import pytest

from rukh.opencl import cl
from rukh.opencl.buffer import Buffer
from rukh.opencl.platform import Context, Platform

MAKERS = {
    "plain": lambda context, size: Buffer.create(context, 0, size, 0),
    "host": lambda context, size: Buffer.create(context, cl.MEM_ALLOC_HOST_PTR, size, 0),
    "shared": lambda context, size: Buffer.create_shared(context, 0, size),
}


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("gpu", ["mi210", "w5700", "raven"])
def test_a_new_buffer_does_not_hold_a_released_ones_contents(start, gpu, kind):
    runtime = start(gpu)
    platform = Platform(runtime, print, print)
    context = Context(platform, platform.devices, (), print)
    for size in (100, 300_000):
        data = np.full(size, 7, np.uint8)
        old = MAKERS[kind](context, size)
        runtime.copies.copy(old.address, data.ctypes.data, size)
        old.drop()
        runtime.copies.copy(data.ctypes.data, MAKERS[kind](context, size).address, size)
        assert not data.any()
