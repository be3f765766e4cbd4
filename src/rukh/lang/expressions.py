"""Evaluating expressions. Python computes what it can, and the rest becomes IR."""

import ast
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rukh.errors import CompileError, RukhError
from rukh.lang.builder import builder
from rukh.lang.memory import Pointer, table
from rukh.lang.merge import UNASSIGNED, Edge, Unusable, Variables, join
from rukh.lang.numeric import select, truth
from rukh.lang.outside import attribute
from rukh.lang.source import Source
from rukh.lang.values import Integer, Value, boolean, describe, is_number, is_runtime

MAX_UNROLL = 1 << 14
RESULT = "the result"  # a variable that no program can name

OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.Pow: operator.pow, ast.MatMult: operator.matmul},
    **{ast.LShift: operator.lshift, ast.RShift: operator.rshift},
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor},
    **{ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Is: operator.is_, ast.IsNot: operator.is_not},
}
_CONSTRUCTS = {
    **{"Try": "`try`", "TryStar": "`try`", "With": "`with`", "Delete": "`del`"},
    **{"Import": "`import`", "ImportFrom": "`import`", "ClassDef": "`class`", "Match": "`match`"},
    **{"Global": "`global`", "Nonlocal": "`nonlocal`", "Yield": "`yield`", "YieldFrom": "`yield`"},
    **{"NamedExpr": "`:=`", "Dict": "a dict", "DictComp": "a dict", "Set": "a set"},
    **{"SetComp": "a set", "AsyncFunctionDef": "`async`"},
}


def negated(value: Any) -> Any:
    test = truth(value)
    return not test if isinstance(test, bool) else ~test


def unrolled(values: Any) -> tuple[Any, ...]:
    if isinstance(values, Value) and not isinstance(values, Pointer):
        raise CompileError(f"{describe(values)} is one number, not a sequence")
    items = tuple(itertools.islice(values, MAX_UNROLL + 1))
    if len(items) > MAX_UNROLL:
        raise CompileError(f"a compile-time sequence can have at most {MAX_UNROLL} items")
    return items


def _contains(item: Any, values: Any) -> Any:
    if not is_runtime((item, values)):
        return item in values
    return functools.reduce(operator.or_, (item == value for value in unrolled(values)), False)


def _is_about_value(a: Any, b: Any) -> bool:
    return is_number(a) and is_number(b) and is_runtime(a) != is_runtime(b)


def item(container: Any, key: Any) -> Any:
    if isinstance(container, Pointer) or not is_runtime(key):
        return container[key]
    if isinstance(container, np.ndarray):
        return table(container)[key]
    if not isinstance(container, tuple | list) or not container or not isinstance(key, Integer):
        raise CompileError(f"{describe(container)} cannot be indexed by {describe(key)}")
    picked = container[0]
    for index, other in enumerate(container[1:], 1):
        picked = select((key == index) | (key == index - len(container)), other, picked)
    return picked


class Expressions:
    """The expression half of a function that is being compiled."""

    def __init__(self, source: Source, outer: Callable[[str], Any], own: frozenset[str]) -> None:
        self.source = source
        self.variables: Variables = {}
        self._outer = outer
        self._own = own

    def run(self, node: Any) -> Any:
        """Compiles a statement, or gives the value of an expression."""
        code, name = builder(), type(node).__name__
        before, code.place = code.place, (self.source.path, node.lineno, node.col_offset + 1)
        try:
            handler = getattr(self, f"on_{name}", None)
            if handler is None:
                raise CompileError(f"{_CONSTRUCTS.get(name, name)} is not supported in a kernel")
            return handler(node)
        except CompileError as error:
            if error.file is None:
                raise self.source.error(node, str(error)) from None
            raise
        except RecursionError:
            raise CompileError("the code is nested too deeply") from None
        except Exception as error:
            kind = "" if isinstance(error, RukhError) else f"{type(error).__name__}: "
            raise self.source.error(node, f"{kind}{error}") from error
        finally:
            code.place = before

    def here(self) -> Edge:
        return Edge(builder().block, dict(self.variables))

    def lookup(self, name: str) -> Any:
        if name not in self.variables and name not in self._own:
            return self._outer(name)
        value = self.variables.get(name, UNASSIGNED)
        if isinstance(value, Unusable):
            raise CompileError(f"`{name}` {value.reason}")
        return value

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.variables[target.id] = value
        elif isinstance(target, ast.Subscript):
            self.writable(target)[self.run(target.slice)] = value
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpack(target.elts, unrolled(value))
        else:
            raise self.source.error(target, "a kernel cannot assign to an attribute")

    def writable(self, target: ast.Subscript) -> Pointer[Any]:
        container = self.run(target.value)
        if not isinstance(container, Pointer):
            raise self.source.error(
                target, f"{describe(container)} cannot be changed in a kernel; use lang.local"
            )
        return container

    def _unpack(self, targets: list[ast.expr], items: tuple[Any, ...]) -> None:
        for at, target in enumerate(targets):
            if isinstance(target, ast.Starred) and len(items) >= len(targets) - 1:
                end = at + len(items) - len(targets) + 1
                items = (*items[:at], items[at:end], *items[end:])
        if len(items) != len(targets):
            raise CompileError(f"{len(items)} values cannot be unpacked into {len(targets)}")
        for target, value in zip(targets, items, strict=True):
            self.assign(target.value if isinstance(target, ast.Starred) else target, value)

    def either(self, condition: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
        """Evaluates only the side that the condition picks."""
        test, code, edges = truth(condition), builder(), []
        if isinstance(test, bool):
            return yes() if test else no()
        for block, side in zip(code.fork(test.ref), (yes, no), strict=True):
            code.block = block
            value = side()
            edges.append(Edge(code.block, {RESULT: value}))
        return result_of(join(edges))

    def condition(self, node: ast.expr) -> Any:
        """Where only the truth matters, the sides of `and` and `or` need have no common type."""
        if isinstance(node, ast.BoolOp):
            return self._short_circuit(node.op, node.values, self.condition)
        return truth(self.run(node))

    def _short_circuit(
        self, op: ast.boolop, nodes: list[ast.expr], evaluate: Callable[[ast.expr], Any]
    ) -> Any:
        first = evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        decided = isinstance(op, ast.Or) if isinstance(first, boolean) else first
        sides = (lambda: decided), (lambda: self._short_circuit(op, nodes[1:], evaluate))
        return self.either(first, *(sides if isinstance(op, ast.Or) else sides[::-1]))

    def on_BoolOp(self, node: ast.BoolOp) -> Any:
        return self._short_circuit(node.op, node.values, self.run)

    def on_IfExp(self, node: ast.IfExp) -> Any:
        test = self.condition(node.test)
        return self.either(test, lambda: self.run(node.body), lambda: self.run(node.orelse))

    def on_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def on_Name(self, node: ast.Name) -> Any:
        return self.lookup(node.id)

    def on_Attribute(self, node: ast.Attribute) -> Any:
        return attribute(self.run(node.value), node.attr)

    def on_BinOp(self, node: ast.BinOp) -> Any:
        return OPERATORS[type(node.op)](self.run(node.left), self.run(node.right))

    def on_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return negated(self.condition(node.operand))
        return OPERATORS[type(node.op)](self.run(node.operand))

    def on_Compare(self, node: ast.Compare) -> Any:
        def chain(left: Any, at: int) -> Any:
            op, right = node.ops[at], self.run(node.comparators[at])
            if isinstance(op, ast.In | ast.NotIn):
                holds = _contains(left, right)
                holds = holds if isinstance(op, ast.In) else negated(holds)
            elif isinstance(op, ast.Is | ast.IsNot) and _is_about_value(left, right):
                raise CompileError("`is` cannot tell a number's value; write == or !=")
            else:
                holds = OPERATORS[type(op)](left, right)
            if at + 1 == len(node.ops):
                return holds
            return self.either(holds, lambda: chain(right, at + 1), lambda: False)

        return chain(self.run(node.left), 0)

    def on_Subscript(self, node: ast.Subscript) -> Any:
        return item(self.run(node.value), self.run(node.slice))

    def on_Slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self.run(part) for part in (node.lower, node.upper, node.step)))

    def items(self, nodes: list[ast.expr]) -> tuple[Any, ...]:
        values: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += unrolled(self.run(node.value))
            else:
                values.append(self.run(node))
        return tuple(values)

    def on_Tuple(self, node: ast.Tuple | ast.List) -> tuple[Any, ...]:
        """A list is a tuple too: changing one under a run-time condition could not be compiled."""
        return self.items(node.elts)

    on_List = on_Tuple

    def on_GeneratorExp(self, node: ast.GeneratorExp | ast.ListComp) -> tuple[Any, ...]:
        def produce(clauses: list[ast.comprehension]) -> Iterator[Any]:
            if not clauses:
                yield self.run(node.elt)
                return
            for value in unrolled(self.run(clauses[0].iter)):
                self.assign(clauses[0].target, value)
                if all(self.run(test) for test in clauses[0].ifs):
                    yield from produce(clauses[1:])

        before = dict(self.variables)
        values = unrolled(produce(node.generators))
        self.variables = before
        return values

    on_ListComp = on_GeneratorExp

    def on_JoinedStr(self, node: ast.JoinedStr) -> str:
        return "".join(self.items(node.values))

    def on_FormattedValue(self, node: ast.FormattedValue) -> str:
        conversion = f"!{chr(node.conversion)}" if node.conversion > 0 else ""
        layout = self.run(node.format_spec) if node.format_spec else ""
        return f"{{0{conversion}:{{1}}}}".format(self.run(node.value), layout)


def result_of(variables: Variables | None) -> Any:
    result = variables and variables[RESULT]
    if isinstance(result, Unusable):
        raise CompileError(f"{RESULT} {result.reason}")
    return result
