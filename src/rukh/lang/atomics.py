"""Atomic operations and fences. Those that change memory return what was there before."""

from dataclasses import dataclass
from typing import Any

from rukh.errors import CompileError
from rukh.lang.builder import builder
from rukh.lang.memory import Pointer, accessed, stored_type, to_stored
from rukh.lang.narrow import Narrow
from rukh.lang.numeric import bitcast
from rukh.lang.values import boolean, integer_type

_SCOPES = {"wave": "wavefront", "group": "workgroup", "device": "agent", "system": ""}
_ORDERS = ("relaxed", "acquire", "release", "acq_rel", "seq_cst")


def _ordering(order: str, scope: str, *barred: str) -> str:
    allowed = [name for name in _ORDERS if name not in barred]
    if order not in allowed:
        raise CompileError(f"the order here is one of {', '.join(allowed)}, not {order!r}")
    if scope not in _SCOPES:
        raise CompileError(f"a scope is one of {', '.join(_SCOPES)}, not {scope!r}")
    return f'syncscope("{_SCOPES[scope]}") {"monotonic" if order == "relaxed" else order}'


def fence(order: str = "acq_rel", scope: str = "device") -> None:
    builder().do(f"fence {_ordering(order, scope, 'relaxed')}")


def atomic_load(pointer: Pointer[Any], order: str = "relaxed", scope: str = "device") -> Any:
    source, ordering = accessed(pointer, False), _ordering(order, scope, "release", "acq_rel")
    kind = stored_type(pointer.dtype)
    return pointer.dtype(
        kind.computed(f"load atomic {kind.llvm}, {source} {ordering}, align {kind.itemsize}")
    )


def atomic_store(
    pointer: Pointer[Any], value: Any, order: str = "relaxed", scope: str = "device"
) -> None:
    destination, ordering = accessed(pointer, True), _ordering(order, scope, "acquire", "acq_rel")
    new = to_stored(pointer, value)
    builder().do(f"store atomic {new.operand}, {destination} {ordering}, align {new.itemsize}")


def atomic_cas(
    pointer: Pointer[Any], expected: Any, value: Any, order: str = "relaxed", scope: str = "device"
) -> Any:
    """Stores `value` if memory has the bits of `expected`."""
    destination = accessed(pointer, True)
    word = integer_type(8 * pointer.dtype.itemsize)
    old, new = (bitcast(to_stored(pointer, number), word) for number in (expected, value))
    on_failure = {"relaxed": "monotonic", "release": "monotonic", "acq_rel": "acquire"}
    orders = f"{_ordering(order, scope)} {on_failure.get(order, order)}"
    found = word.named(
        builder().compare_exchange(destination, old.operand, new.operand, orders).name
    )
    return pointer.dtype(bitcast(found, stored_type(pointer.dtype)))


@dataclass(frozen=True)
class _Update:
    """LLVM's names for an update of each kind of number."""

    signed: str
    unsigned: str
    floating: str | None

    def __call__(
        self, pointer: Pointer[Any], value: Any, order: str = "relaxed", scope: str = "device"
    ) -> Any:
        destination, kind = accessed(pointer, True), pointer.dtype
        name = self.floating if kind.is_float else self.signed if kind.signed else self.unsigned
        if name is None or (name != "xchg" and issubclass(kind, Narrow | boolean)):
            raise CompileError(f"there is no atomic {self.signed} of {kind}")
        new = to_stored(pointer, value)
        instruction = f"atomicrmw {name} {destination}, {new.operand}"
        return kind(new.computed(f"{instruction} {_ordering(order, scope)}"))


atomic_add = _Update("add", "add", "fadd")
atomic_sub = _Update("sub", "sub", "fsub")
atomic_min = _Update("min", "umin", "fmin")
atomic_max = _Update("max", "umax", "fmax")
atomic_and = _Update("and", "and", None)
atomic_or = _Update("or", "or", None)
atomic_xor = _Update("xor", "xor", None)
atomic_exchange = _Update("xchg", "xchg", "xchg")
