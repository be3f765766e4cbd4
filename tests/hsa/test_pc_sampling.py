import struct

import pytest

from rukh.hsa import Condition, HsaError
from rukh.hsa.clock import system_time
from rukh.hsa.pc_sampling import Sampler
from tests.hsa.dispatch import PATIENCE, Dispatcher
from tests.support.toolchain import compile_opencl
from tests.vgpu.bare import until

SOURCE = """
kernel void spin(global volatile uint *words) {
  uint rounds = 0, twice = 0;
  if (__builtin_amdgcn_workitem_id_x() >= 5) return;
  while (!words[0]) rounds += 1, twice += 2, __builtin_amdgcn_s_sleep(1);
  words[1] = twice == 2 * rounds;
}
"""


@pytest.mark.parametrize("name", ["gfx90a", "gfx942"])
def test_samples_say_where_a_wave_is_and_leave_it_unharmed(start, name):
    runtime = start(name)
    gpu, dispatcher = runtime.gpus[0], Dispatcher(runtime, compile_opencl(SOURCE, name))
    sampler, samples, began = Sampler(runtime, gpu, 100), bytearray(), system_time()
    with pytest.raises(HsaError, match="being sampled"):
        Sampler(runtime, gpu, 100)
    words, done = dispatcher.buffer(), runtime.signals.create(1)
    dispatcher.drain()  # so that the dispatch is the second packet
    sampler.switch(True)
    dispatcher.queue.submit(dispatcher.packet("spin", words, done=done))
    until(lambda: samples.extend(sampler.collect()[0]) or len(samples) > 64 * 10)
    sampler.close()
    runtime.client.store32(words, 1)
    assert done.wait(Condition.EQ, 0, PATIENCE) and dispatcher.words(words, 2) == [1, 1]

    pc, lanes, *group, wave, time, packet = struct.unpack("<2Q3IB19xQI4x", samples[-64:])
    code = dispatcher.executable.allocation
    assert code.address < pc < code.address + code.size and began < time < system_time()
    assert (lanes, group, wave % 64, packet) == (0b11111, [0, 0, 0], 0, 1)
