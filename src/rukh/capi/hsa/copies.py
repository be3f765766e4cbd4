"""Copies and fills."""

from typing import NamedTuple

from rukh.capi.hsa.session import HsaCall, Value, require
from rukh.hsa import GpuAgent, Signal
from rukh.hsa.agent import Agent
from rukh.hsa.copies import preferred_engines
from rukh.hsa.sdma import Box
from rukh.rpc.foreign import Pointer

_HOST_TO_DEVICE, _DEVICE_TO_DEVICE = 1, 3


def hsa_memory_copy(c: HsaCall, target: Pointer, source: Pointer, size: int) -> None:
    c.runtime.copies.copy(target, source, size)


def hsa_amd_memory_fill(c: HsaCall, address: Pointer, word: int, count: int) -> None:
    c.runtime.copies.fill(address, word, count)


def _dependencies(c: HsaCall, count: int, signals: int) -> list[Signal]:
    require(bool(count) == bool(signals))
    return c.session.find_each(Signal, count, signals)


class _Side(NamedTuple):
    address: Pointer
    agent: Agent


def hsa_amd_memory_async_copy(
    c: HsaCall, target: _Side, source: _Side, size: int, count: int, signals: int, done: Signal
) -> None:
    c.runtime.copies.start(target, source, size, _dependencies(c, count, signals), done)


def hsa_amd_memory_async_copy_on_engine(
    c: HsaCall,
    target: _Side,
    source: _Side,
    size: int,
    count: int,
    signals: int,
    done: Signal,
    engine: int,
    force_engine: int,
) -> None:
    after = _dependencies(c, count, signals)
    c.runtime.copies.start(target, source, size, after, done, engine, bool(force_engine))


def hsa_amd_memory_copy_engine_status(c: HsaCall, target: Agent, source: Agent) -> Value:
    return Value("I", c.runtime.copies.free_engines(target, source))


def hsa_amd_memory_get_preferred_copy_engine(target: Agent, source: Agent) -> Value:
    return Value("I", preferred_engines(target, source))


def _box(c: HsaCall, pitched: int, offset: int, extent: tuple[int, ...]) -> Box:
    base, pitch, layer = c.program.get(pitched, "3Q")
    x, y, z = c.program.get(offset, "3I")
    width, height, depth = extent
    require(base and base % 4 == pitch % 4 == layer % 4 == 0 and x + width <= pitch)
    require((y + height) * pitch <= layer if layer else depth <= 1)
    require(base + (y + height) * pitch + (z + depth) * layer < 1 << 64)
    return Box(base + x + y * pitch + z * layer, pitch, layer)


def hsa_amd_memory_async_copy_rect(
    c: HsaCall,
    target: Pointer,
    target_offset: Pointer,
    source: Pointer,
    source_offset: Pointer,
    size: Pointer,
    gpu: GpuAgent,
    direction: int,
    count: int,
    signals: int,
    done: Signal,
) -> None:
    require(_HOST_TO_DEVICE <= direction <= _DEVICE_TO_DEVICE)
    extent, after = c.program.get(size, "3I"), _dependencies(c, count, signals)
    if not all(extent):
        return
    boxes = _box(c, target, target_offset, extent), _box(c, source, source_offset, extent)
    c.runtime.copies.start_rectangle(gpu, *boxes, extent, direction == _HOST_TO_DEVICE, after, done)


def hsa_amd_profiling_async_copy_enable(c: HsaCall, enable: int) -> None:
    c.runtime.copies.profiling = bool(enable)


def hsa_amd_profiling_get_async_copy_time(c: HsaCall, done: Signal, times: Pointer) -> None:
    c.program.put(times, "2Q", *c.runtime.copies.times(done))
