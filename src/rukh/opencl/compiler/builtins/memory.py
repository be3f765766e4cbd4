"""Atomics, fences, barriers, copies by a workgroup, and generic pointers."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rukh import lang
from rukh.lang import Pointer, bitcast, boolean, integer_type, u8, u32, u64
from rukh.opencl.compiler.builtins.mangling import Type
from rukh.opencl.compiler.builtins.registry import builtin, room
from rukh.opencl.compiler.builtins.workitems import get_local_linear_id, group_items

# The values of memory_order and memory_scope. A work-item's own scope is served by its wave's.
_ORDERS = {0: "relaxed", 2: "acquire", 3: "release", 4: "acq_rel", 5: "seq_cst"}
_SCOPES = {0: "wave", 4: "wave", 1: "group", 2: "device", 3: "system"}
_RELAXED, _ACQUIRE, _RELEASE, _ACQ_REL, _SEQ_CST = _ORDERS
_GROUP, _DEVICE, _WAVE = 1, 2, 4
_LOCAL_FENCE, _GLOBAL_FENCE = 1, 2

_UPDATES = "add", "sub", "min", "max", "and", "or", "xor"


@lang.device
def _switch(code: Any, names: tuple[tuple[int, str], ...], action: Callable[[str], Any]) -> Any:
    """Compiles the action for each name. Any other code means the last, which is the strongest."""
    for number, name in names[:-1]:
        if code == number:
            return action(name)
    return action(names[-1][1])


class _Ordered:
    """An action whose order and scope are numbers, which inlining mostly makes constant."""

    def __init__(self, action: Callable[[str, str], Any], *barred: int) -> None:
        self._action = action
        self._orders = tuple(pair for pair in _ORDERS.items() if pair[0] not in barred)

    def __call__(self, order: Any = _SEQ_CST, scope: Any = _DEVICE) -> Any:
        def in_scope(name: str) -> Any:
            return _switch(scope, tuple(_SCOPES.items()), partial(self._action, name))

        return _switch(order, self._orders, in_scope)


def _classic(name: str, function: Callable[..., Any]) -> None:
    builtin(f"atomic_{name}", f"atom_{name}")(function)


def _modern(name: str, function: Callable[..., Any]) -> None:
    builtin(f"atomic_{name}", f"atomic_{name}_explicit")(function)


def _update(update: Callable[..., Any], pointer: Pointer[Any], value: Any, *how: Any) -> Any:
    return _Ordered(partial(update, pointer, value))(*how)


def _load(pointer: Pointer[Any], *how: Any) -> Any:
    return _Ordered(partial(lang.atomic_load, pointer), _RELEASE, _ACQ_REL)(*how)


def _store(pointer: Pointer[Any], value: Any, *how: Any) -> None:
    _Ordered(partial(lang.atomic_store, pointer, value), _ACQUIRE, _ACQ_REL)(*how)


@lang.device
def _compare_exchange(pointer: Any, expected: Any, value: Any, *how: Any) -> boolean:
    """The order on failure may be no stronger than that on success, so it is not needed."""
    wanted, word = expected[0], integer_type(value.bits)
    found = _Ordered(partial(lang.atomic_cas, pointer, wanted, value))(*how[:1], *how[2:])
    if bitcast(found, word) == bitcast(wanted, word):
        return boolean(True)
    expected[0] = found
    return boolean(False)


for _name in _UPDATES:
    _function = getattr(lang, f"atomic_{_name}")
    _classic(_name, _function)
    _modern(f"fetch_{_name}", partial(_update, _function))
_classic("xchg", lang.atomic_exchange)
_classic("cmpxchg", lang.atomic_cas)
_classic("inc", lambda pointer: lang.atomic_add(pointer, 1))
_classic("dec", lambda pointer: lang.atomic_sub(pointer, 1))
_modern("exchange", partial(_update, lang.atomic_exchange))
_modern("load", _load)
_modern("store", _store)
_modern("compare_exchange_strong", _compare_exchange)
_modern("compare_exchange_weak", _compare_exchange)
_modern("flag_test_and_set", lambda flag, *how: _update(lang.atomic_exchange, flag, 1, *how) != 0)
_modern("flag_clear", lambda flag, *how: _store(flag, 0, *how))
builtin("atomic_init")(lang.store)


@builtin("atomic_work_item_fence")
@lang.device
def _fence(flags: u32, order: Any, scope: Any) -> None:
    """Orders both kinds of memory, whatever the flags."""
    if order != _RELAXED:
        _Ordered(lang.fence, _RELAXED)(order, scope)


builtin("mem_fence")(lambda flags: _fence(flags, _ACQ_REL, _GROUP))
builtin("read_mem_fence")(lambda flags: _fence(flags, _ACQUIRE, _GROUP))
builtin("write_mem_fence")(lambda flags: _fence(flags, _RELEASE, _GROUP))


def _barrier(instruction: str, flags: u32, scope: Any) -> None:
    _fence(flags, _RELEASE, scope)
    lang.intrinsic(f"llvm.amdgcn.{instruction}.barrier", None)
    _fence(flags, _ACQUIRE, scope)


builtin("barrier", "work_group_barrier")(lambda flags, scope=_GROUP: _barrier("s", flags, scope))
builtin("sub_group_barrier")(lambda flags, scope=_WAVE: _barrier("wave", flags, scope))


@lang.device
def _copy(width: int, to: Any, source: Any, count: u64, to_stride: Any, stride: Any) -> None:
    """Each work-item moves its share at once, so waiting for a copy is a barrier."""
    size = width * to.dtype.itemsize
    for i in range(u64(get_local_linear_id()), count, u64(group_items())):
        value = lang.load(source + i * stride * width, width, align=size)
        lang.store(to + i * to_stride * width, value, align=size)


@builtin("async_work_group_copy", "async_work_group_strided_copy", typed=True)
def _start_copy(types: list[Type], to: Pointer[Any], source: Pointer[Any], *rest: Any) -> Any:
    count, *given, event = rest
    stride = given[0] if given else 1  # which is on the side of global memory
    strides = (1, stride) if to.space == "shared" else (stride, 1)
    _copy(room(types[0].width), to, source, count, *strides)
    return event


builtin("wait_group_events")(lambda count, events: lang.barrier())
builtin("prefetch")(lambda pointer, count: None)


def _is_in(space: str, pointer: Pointer[Any]) -> Any:
    if space == "global":
        return ~(_is_in("shared", pointer) | _is_in("private", pointer))
    return lang.intrinsic(f"llvm.amdgcn.is.{space}", boolean, pointer)


def _narrowed(space: str, pointer: Pointer[Any]) -> Pointer[Any]:
    """Null if it points elsewhere."""
    kind = lang.pointer_to(u8, space)
    chosen = lang.select(_is_in(space, pointer), pointer, pointer.type(0))
    return kind.computed(f"addrspacecast {chosen.operand} to {kind.llvm}")


for _name, _space in ("global", "global"), ("local", "shared"), ("private", "private"):
    builtin(f"__to_{_name}")(partial(_narrowed, _space))
builtin("get_fence")(lambda p: lang.select(_is_in("shared", p), _LOCAL_FENCE, _GLOBAL_FENCE))
