"""Signals, except for the operations on their values, which the stub does by itself."""

from rukh.hsa import Condition, Signal, Status
from rukh.hsa.agent import Agent
from rukh.service.foreign import Pointer, signed
from rukh.service.hsa.session import Context, require

_GPU_ONLY = 1


def hsa_signal_create(c: Context, value: int, count: int, consumers: int, result: Pointer) -> None:
    agents = c.session.find_each(Agent, count, consumers)
    require(len(set(agents)) == count)
    c.program.put(result, "Q", 0)  # fails before there is anything to undo
    c.program.put(result, "Q", c.runtime.signals.create(signed(value)).handle)


def hsa_amd_signal_create(
    c: Context, value: int, count: int, consumers: int, attributes: int, result: Pointer
) -> None:
    require(not attributes & ~_GPU_ONLY, Status.ERROR)  # signals cannot pass between processes
    hsa_signal_create(c, value, count, consumers, result)


def hsa_signal_destroy(c: Context, handle: Pointer) -> None:
    c.runtime.signals.destroy(c.runtime.signals.find(handle))


def hsa_amd_signal_value_pointer(c: Context, signal: Signal, result: Pointer) -> None:
    c.program.put(result, "Q", signal.value_address)


def _condition(number: int) -> Condition:
    require(number <= max(Condition))
    return Condition(number)


def _call_back(c: Context, function: int, *arguments: int) -> int:
    try:
        return c.session.handlers_thread.call(function, *arguments)
    except ConnectionError:  # the program has ended
        return 0


def hsa_amd_signal_async_handler(
    c: Context, signal: Signal, condition: int, value: int, handler: Pointer, data: int
) -> None:
    def call(seen: int) -> bool:
        return bool(_call_back(c, handler, seen, data) & 0xFF)

    c.runtime.handlers.watch(signal, _condition(condition), signed(value), call)


def hsa_amd_async_function(c: Context, function: Pointer, data: int) -> None:
    c.runtime.handlers.call_soon(lambda: _call_back(c, function, data))


def rukh_hsa_wake(c: Context, signal: Signal) -> None:
    signal.wake()


def rukh_hsa_sleep(
    c: Context, count: int, signals: Pointer, conditions: Pointer, values: Pointer, timeout: int
) -> None:
    """One step of a wait, which the stub repeats. It passes over null signals."""
    arrays = (signals, "Q"), (conditions, "I"), (values, "q")
    columns = (c.program.get(address, f"{count}{layout}") for address, layout in arrays)
    waits = [
        (c.runtime.signals.find(handle), _condition(condition), value)
        for handle, condition, value in zip(*columns, strict=True)
        if handle
    ]
    c.runtime.signals.sleep(waits, timeout / 1e9)
