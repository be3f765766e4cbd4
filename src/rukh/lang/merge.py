"""One value from several: where paths through the code meet, or where one of two is selected."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rukh.errors import CompileError
from rukh.lang.builder import Block, builder
from rukh.lang.memory import Pointer
from rukh.lang.sequences import MAY_BE_TUPLE, Identity, List
from rukh.lang.values import Value, common_type, describe, fitted, is_number, is_runtime
from rukh.llvm import emitter

Variables = dict[str, Any]
Leaf = Callable[[Any, Sequence[Any]], Any]


@dataclass(frozen=True)
class Unusable:
    """What a variable holds when paths disagree about it. Only reading it is an error."""

    reason: str


UNASSIGNED = Unusable("is not assigned on every path to here")


@dataclass(frozen=True)
class Edge:
    """An unfinished block, and the variables at its end."""

    block: Block
    variables: Variables


def like(pattern: tuple[Any, ...], items: Any) -> tuple[Any, ...]:
    """A tuple, which is a named one if the pattern is."""
    result: tuple[Any, ...] = getattr(pattern, "_make", tuple)(items)
    return result


def _same(a: Any, b: Any) -> bool:
    # By repr, since 0.0 == -0.0.
    return a is b or (
        type(a) is type(b) and isinstance(a, int | float | str) and repr(a) == repr(b)
    )


def _common_pattern(values: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
    """A tuple whose class can stand for those of all. A plain one takes a named one's names."""
    named = {type(value): value for value in values if type(value) not in (tuple, List)}
    if len(named) > 1 or not all(hasattr(kind, "_make") for kind in named):
        first, second, *_ = (*(kind.__name__ for kind in named), "different one")
        raise CompileError(f"is a {first} on one path and a {second} on another")
    if named or not any(isinstance(value, List) for value in values):
        return next(iter(named.values()), ())
    each = (value.identities if isinstance(value, List) else {MAY_BE_TUPLE} for value in values)
    return List((), frozenset().union(*each))


def combine(values: Sequence[Any], leaf: Leaf) -> Any:
    """Walks values of one structure. Where they differ, `leaf` gets their common type and them."""
    first = values[0]
    if all(_same(first, value) for value in values):
        return first
    if all(isinstance(value, tuple) for value in values) and len(set(map(len, values))) == 1:
        pattern = _common_pattern(values)
        return like(pattern, [combine(parts, leaf) for parts in zip(*values, strict=True)])
    return leaf(shared_type(values), values)


def shared_type(values: Sequence[Any]) -> Any:
    if all(map(is_number, values)):
        return common_type(*values)
    if all(isinstance(value, Pointer) for value in values):
        kinds = {value.type for value in values}
        if len(kinds) == 1 or len(kinds := {replace(kind, shape=None) for kind in kinds}) == 1:
            return kinds.pop()
    names = list(dict.fromkeys(map(describe, values)))
    if len(names) == 1 and not is_runtime(tuple(values)):
        raise CompileError(f"is {names[0]}, which cannot be chosen when the kernel runs")
    raise CompileError(f"is {' on one path and '.join(names[:2])} on another")


def as_type(kind: Any, value: Any) -> Value:
    return value if isinstance(value, Pointer) else fitted(kind, value)


def add_phi(block: Block, result: Value, sources: Sequence[tuple[Block, Any]]) -> None:
    """Each source is converted at the end of the block that it comes from."""
    code, incoming = builder(), []
    kind: Any = result.type if isinstance(result, Pointer) else type(result)
    for code.block, value in sources:
        incoming.append((as_type(kind, value).operand, code.label))
    block.lines.insert(0, emitter.phi(result.operand, incoming))


def join(edges: Sequence[Edge]) -> Variables | None:
    """Goes on from where the edges meet. With no edge, that place is never reached."""
    code = builder()
    if len(edges) < 2:
        for edge in edges:
            code.block = edge.block
            return edge.variables
        return None
    meeting = code.new_block()

    def phi(kind: Any, values: Sequence[Any]) -> Any:
        result = kind.named(code.name())
        add_phi(meeting, result, [(e.block, v) for e, v in zip(edges, values, strict=True)])
        return result

    variables = {}
    for name in {name: None for edge in edges for name in edge.variables}:
        values = [edge.variables.get(name, UNASSIGNED) for edge in edges]
        variables[name] = _variable(values, phi)
    for edge in edges:
        code.block = edge.block
        code.jump(meeting.label)
    code.block = meeting
    return variables


def _variable(values: Sequence[Any], leaf: Leaf) -> Any:
    """Like `combine`, but what cannot be combined is `Unusable`."""
    try:
        unusable = next((value for value in values if isinstance(value, Unusable)), None)
        return unusable or combine(values, leaf)
    except CompileError as error:
        return Unusable(str(error) if str(error).startswith("is ") else f"has no one type: {error}")


def _fresh(value: Any, carried: Identity) -> Any:
    """Stands for a variable at the top of a loop, whose phis are written once the body is.

    Any two lists that the loop carries may have become one, so all get the identity `carried`.
    """
    if isinstance(value, tuple):
        parts = [_fresh(part, carried) for part in value]
        if isinstance(value, List):
            return List(parts, value.identities | {carried})
        return like(value, parts) if type(value) is tuple or hasattr(value, "_make") else value
    if isinstance(value, Pointer) or is_number(value):
        return shared_type([value]).named(builder().name())
    return value


def _types(value: Any) -> Any:
    if isinstance(value, tuple):
        may_be_tuple = isinstance(value, List) and MAY_BE_TUPLE in value.identities
        return type(value), may_be_tuple, *map(_types, value)
    return shared_type([value]) if isinstance(value, Value) else None


class LoopHead:
    """The variables that a loop assigns. Their types widen until the body no longer changes them,
    so that `total = 0` can begin a sum of floats."""

    def __init__(self, before: Variables, assigned: Sequence[str]) -> None:
        self._before = before
        lists = Identity()
        self._carried = {name: _fresh(before[name], lists) for name in assigned if name in before}

    def open(self) -> Variables:
        code = builder()
        self._entry, self._block = code.block, code.new_block()
        code.block = self._block
        return self._before | self._carried

    def close(self, edges: list[Edge]) -> bool:
        """Takes the edges that go round again. False means that the body must be compiled anew."""
        edges, settled = [Edge(self._entry, self._before), *edges], True
        for name, head in self._carried.items():
            values = [edge.variables[name] for edge in edges[1:]]
            if isinstance(head, Unusable):
                continue
            wider = _variable([head, *values], lambda kind, _: kind.named(builder().name()))
            if isinstance(wider, Unusable) or _types(wider) != _types(head):
                self._carried[name], settled = wider, False
        if settled:
            for name, head in self._carried.items():
                self._connect(head, [(edge.block, edge.variables[name]) for edge in edges])
            for edge in edges:
                builder().block = edge.block
                builder().jump(self._block.label)
        return settled

    def _connect(self, head: Any, sources: list[tuple[Block, Any]]) -> None:
        if isinstance(head, tuple):
            for i, part in enumerate(head):
                self._connect(part, [(block, value[i]) for block, value in sources])
        elif isinstance(head, Value):
            add_phi(self._block, head, sources)
