"""Where a work-item is, what it is compiled for, and waiting for others."""

from typing import Any

from rukh.errors import CompileError
from rukh.lang.atomics import fence
from rukh.lang.builder import builder
from rukh.lang.memory import pointer_to
from rukh.lang.numeric import intrinsic
from rukh.lang.values import i32, u16, u32
from rukh.targets import Target

# Offsets in the dispatch packet, which is there whoever launches the kernel.
_GROUP_SIZES, _GRID_SIZES = 4, 12


def target() -> Target:
    return builder().target


def wave_size() -> int:
    return builder().wave_size


def _axis(axis: int) -> str:
    if type(axis) is not int or not 0 <= axis <= 2:
        raise CompileError(f"an axis is 0, 1 or 2, known at compile time, not {axis!r}")
    return "xyz"[axis]


def _from_packet(kind: Any, offset: int, axis: int) -> i32:
    _axis(axis)
    packet = intrinsic("llvm.amdgcn.dispatch.ptr", pointer_to(kind, "constant"))
    return i32(packet[offset // kind.itemsize + axis])


def thread_id(axis: int = 0) -> i32:
    """Within the workgroup."""
    return i32(intrinsic(f"llvm.amdgcn.workitem.id.{_axis(axis)}", i32))


def group_id(axis: int = 0) -> i32:
    return i32(intrinsic(f"llvm.amdgcn.workgroup.id.{_axis(axis)}", i32))


def group_size(axis: int = 0) -> Any:
    """A compile-time value, if the kernel declares it."""
    _axis(axis)
    declared = builder().group_size
    return declared[axis] if declared else _from_packet(u16, _GROUP_SIZES, axis)


def group_count(axis: int = 0) -> i32:
    return i32(u32(global_size(axis)) // group_size(axis))


def global_id(axis: int = 0) -> i32:
    return i32(group_id(axis) * group_size(axis) + thread_id(axis))


def global_size(axis: int = 0) -> i32:
    return _from_packet(u32, _GRID_SIZES, axis)


def barrier() -> None:
    """Waits for the workgroup, and lets each work-item see what the others wrote before it."""
    fence("release", "group")
    intrinsic("llvm.amdgcn.s.barrier", None)
    fence("acquire", "group")


def wave_barrier() -> None:
    """The same for one wave. It costs no instruction, but keeps accesses in their order."""
    fence("release", "wave")
    intrinsic("llvm.amdgcn.wave.barrier", None)
    fence("acquire", "wave")


def sleep(duration: int = 1) -> None:
    """Lets other waves run, for about 64 cycles times the duration."""
    if type(duration) is not int or not 0 <= duration <= 127:
        raise CompileError(f"a sleep is a compile-time integer from 0 to 127, not {duration!r}")
    intrinsic("llvm.amdgcn.s.sleep", None, duration)


def trap() -> None:
    """Stops the kernel with an error."""
    intrinsic("llvm.trap", None)
