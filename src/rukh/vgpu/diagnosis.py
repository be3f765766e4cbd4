"""Putting a queue's failure into words."""

from collections.abc import Collection

from rukh.codeobj.names import kernel_and_place, shown_name
from rukh.engine import Fault, Outcome
from rukh.memory.space import Permission
from rukh.vgpu.reports import Extent, QueueFailure
from rukh.vgpu.symbols import KernelSymbol

_TRAPS = {2: "an assertion failed, or the kernel aborted", 3: "a breakpoint"}
_NEAR_BYTES = 1 << 20


def describe_failure(failure: QueueFailure) -> str:
    """From only what the driver knows."""
    kernel = failure.symbol or KernelSymbol(f"at {failure.kernel_object:#x}", 0)
    if failure.fault:
        return describe_fault(failure.fault, kernel, [failure.nearest] if failure.nearest else [])
    if failure.kernel_object:
        return f"kernel {shown_name(kernel.name)} could not start: {failure.reason}"
    return f"queue {failure.queue_id} stopped at packet {failure.packet_id}: {failure.reason}"


def describe_fault(fault: Fault, kernel: KernelSymbol, allocations: Collection[Extent]) -> str:
    if fault.outcome is Outcome.ENGINE_ERROR:
        return f"the engine failed on kernel {shown_name(kernel.name)}: {fault.reason}"
    instruction = f": {fault.instruction}" if fault.instruction else ""
    place = f"pc {kernel.offset_of(fault.pc):#x}{instruction}"
    return (
        f"{_what_happened(fault, allocations)}\n"
        f"{kernel_and_place(kernel.name, place)}\n"
        f"  workgroup {tuple(fault.group)}, wave {fault.wave}, lane {fault.lane}"
    )


def _what_happened(fault: Fault, allocations: Collection[Extent]) -> str:
    match fault.outcome:
        case Outcome.MEMORY_FAULT:
            place = _place(fault.address, allocations)
            return f"memory fault: {_access(fault)} at {fault.address:#x}, {place}"
        case Outcome.LDS_FAULT:
            return f"LDS fault: {_access(fault)} at offset {fault.address}, past the group's LDS"
        case Outcome.SCRATCH_FAULT:
            return (
                f"scratch fault: {_access(fault)} at offset {fault.address}, past the lane's "
                "scratch: a private array was overrun, or the stack is too small"
            )
        case Outcome.DEADLOCK:
            return "deadlock: every wave waits, and nothing can change"
        case Outcome.TRAP:
            meaning = f": {_TRAPS[fault.code]}" if fault.code in _TRAPS else ""
            return f"trap {fault.code}{meaning}" + (f"; {fault.reason}" if fault.reason else "")
        case _:
            return f"illegal instruction: {fault.reason}"


def _access(fault: Fault) -> str:
    if fault.permission & Permission.EXECUTE:
        return "instruction fetch"
    return f"{fault.bytes}-byte {'write' if fault.permission & Permission.WRITE else 'read'}"


def _place(address: int, allocations: Collection[Extent]) -> str:
    def distance(allocation: Extent) -> int:
        return max(allocation.address - address, address - allocation.address - allocation.size)

    nearest = min(allocations, key=distance, default=None)
    if nearest is None or distance(nearest) > _NEAR_BYTES:
        return "which is not near any allocation"
    if address < nearest.address:
        return f"{distance(nearest)} bytes before the start of a {nearest.size}-byte allocation"
    if address >= nearest.address + nearest.size:
        return f"{distance(nearest)} bytes past the end of a {nearest.size}-byte allocation"
    return f"{address - nearest.address} bytes into a {nearest.size}-byte allocation"
