"""Signals, except for their values and their handlers, which the stub sees to by itself."""

from dataclasses import dataclass

from rukh.capi.hsa.session import Handled, HsaCall, Value, require
from rukh.hsa import Condition, CpuAgent, Signal, Status
from rukh.hsa.agent import Agent
from rukh.hsa.memory import Origin
from rukh.rpc.foreign import Pointer, signed

_GPU_ONLY, _IPC = 1, 2


@dataclass(frozen=True, eq=False)
class Group(Handled):
    STALE = Status.INVALID_SIGNAL_GROUP
    signals: list[Signal]


def hsa_amd_signal_create(
    c: HsaCall, value: int, count: int, consumers: int, attributes: int, result: Pointer
) -> None:
    is_busy = attributes & (_GPU_ONLY | _IPC)
    if count and not is_busy:
        agents = c.session.find_each(Agent, count, consumers)
        require(len(set(agents)) == count)
        is_busy = not any(isinstance(agent, CpuAgent) for agent in agents)
    c.check_room(result)
    signals = c.runtime.signals
    signal = (signals.create_shared if attributes & _IPC else signals.create)(signed(value))
    signal.is_busy = bool(is_busy)
    c.program.put(result, "Q", signal.handle)


def hsa_signal_create(c: HsaCall, value: int, count: int, consumers: int, result: Pointer) -> None:
    hsa_amd_signal_create(c, value, count, consumers, 0, result)


def rukh_hsa_destroy_signal(c: HsaCall, handle: Pointer) -> None:
    c.runtime.signals.destroy(c.runtime.signals.find(handle))


def hsa_amd_signal_value_pointer(c: HsaCall, signal: Signal, result: Pointer) -> None:
    require(signal.is_busy)
    c.program.put(result, "Q", signal.value_address)
    signal.polled = True


def _condition(number: int) -> Condition:
    require(number <= max(Condition))
    return Condition(number)


def rukh_hsa_start_handlers(c: HsaCall) -> Value:
    """Gives the signal that wakes the stub's thread for handlers."""
    c.session.handlers_signal = c.runtime.signals.create(0)
    return Value("Q", c.session.handlers_signal.handle)


def rukh_hsa_check_watchable(signal: Signal) -> None:
    """As in ROCr, an IPC signal can have handlers only where it was attached."""
    is_attached = signal.page and signal.page.origin is Origin.IPC
    require(is_attached or not signal.is_busy, Status.INVALID_SIGNAL)


def rukh_hsa_wake(signal: Signal) -> None:
    signal.wake()
    if signal.listener:
        signal.listener()


def rukh_hsa_sleep(
    c: HsaCall, count: int, signals: Pointer, conditions: Pointer, values: Pointer, timeout: int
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


def hsa_signal_group_create(
    c: HsaCall, count: int, signals: Pointer, consumer_count: int, consumers: int
) -> Group:
    require(count)
    members = c.session.find_each(Signal, count, signals)
    c.session.find_each(Agent, consumer_count, consumers)
    return Group(members)


def hsa_signal_group_destroy(c: HsaCall, group: Group) -> None:
    c.session.forget(group)


def hsa_signal_group_wait_any_relaxed(
    c: HsaCall,
    group: Group,
    conditions: Pointer,
    values: Pointer,
    hint: int,
    which: Pointer,
    seen: Pointer,
) -> None:
    count = len(group.signals)
    tests = map(_condition, c.program.get(conditions, f"{count}I"))
    waits = list(zip(group.signals, tests, c.program.get(values, f"{count}q"), strict=True))
    while True:
        for signal, condition, other in waits:
            require(not signal.destroyed, Status.INVALID_SIGNAL)
            if condition.holds(value := signal.load(), other):
                c.program.put(seen, "q", value)
                return c.program.put(which, "Q", signal.handle)
        c.runtime.signals.sleep(waits)


hsa_signal_group_wait_any_scacquire = hsa_signal_group_wait_any_relaxed
