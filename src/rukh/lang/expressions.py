"""Evaluating expressions. Python computes what it can, and the rest becomes IR."""

import ast
import copy
import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

from rukh.errors import CompileError, RukhError
from rukh.lang.builder import builder
from rukh.lang.containers import (
    contains,
    equal,
    identical,
    item,
    iterated,
    negated,
    new_list,
    tested,
    unequal,
    unrolled,
)
from rukh.lang.memory import Pointer
from rukh.lang.merge import UNASSIGNED, Edge, Unusable, Variables, join
from rukh.lang.outside import attribute, operated, settle
from rukh.lang.sequences import List, Once, as_python, has_runtime, limited, require_unchanged
from rukh.lang.source import Source, assigned_names
from rukh.lang.values import boolean, describe, is_runtime

RESULT = "the result"  # a variable that no program can name

OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.Pow: operator.pow, ast.MatMult: operator.matmul},
    **{ast.LShift: operator.lshift, ast.RShift: operator.rshift},
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor},
    **{ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
}
_RELATIONS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    **{ast.Eq: equal, ast.NotEq: unequal},
    **{ast.Is: identical, ast.IsNot: lambda a, b: not identical(a, b)},
    **{ast.In: lambda a, b: contains(b, a), ast.NotIn: lambda a, b: negated(contains(b, a))},
}
_CONSTRUCTS = {
    **{"Try": "`try`", "TryStar": "`try`", "With": "`with`", "Delete": "`del`"},
    **{"Import": "`import`", "ImportFrom": "`import`", "ClassDef": "`class`", "Match": "`match`"},
    **{"Global": "`global`", "Nonlocal": "`nonlocal`", "Yield": "`yield`", "YieldFrom": "`yield`"},
    **{"NamedExpr": "`:=`", "Dict": "a dict", "DictComp": "a dict", "Set": "a set"},
    **{"SetComp": "a set", "AsyncFunctionDef": "`async`"},
}


def unsupported(node: ast.AST) -> str:
    name = type(node).__name__
    return f"{_CONSTRUCTS.get(name, name)} is not supported in a kernel"


def applied(op: ast.AST, *operands: Any) -> Any:
    """The result of an operator."""
    require_unchanged(*operands)
    if type(op) in _RELATIONS:
        return _RELATIONS[type(op)](*operands)
    if isinstance(op, ast.Mod) and isinstance(operands[0], str | bytes):
        return operated(operator.mod, operands[0], _printable(operands[1]))
    result = operated(OPERATORS[type(op)], *operands)
    return new_list(limited(result)) if type(result) is list else settle(result)


def _printable(value: Any) -> Any:
    if is_runtime(value) and not builder().in_library:
        raise CompileError(
            f"{describe(value)} is known only when the kernel runs, so it has no text"
        )
    return as_python(value)


class Expressions:
    """The expression half of a function that is being compiled."""

    def __init__(self, source: Source, outer: Callable[[str], Any], own: frozenset[str]) -> None:
        self.source = source
        self.variables: Variables = {}
        self._outer = outer
        self._own = own
        self._captured = False  # whether an inner scope may read the variables after a return

    def run(self, node: Any) -> Any:
        """Compiles a statement, or gives the value of an expression."""
        code, name = builder(), type(node).__name__
        before, code.place = code.place, (self.source.path, node.lineno, node.col_offset + 1)
        try:
            handler = getattr(self, f"on_{name}", None)
            if handler is None:
                raise CompileError(unsupported(node))
            value = handler(node)
            require_unchanged(value)
            return value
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
        if isinstance(value, List):
            changes = {one.changed_through for one in value.identities} - {None}
            if changes == {(self, name)}:  # that was on another path, since it still has this one
                value = self.variables[name] = value.copy()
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
                items = (*items[:at], new_list(items[at:end]), *items[end:])
        if len(items) != len(targets):
            raise CompileError(f"{len(items)} values cannot be unpacked into {len(targets)}")
        for target, value in zip(targets, items, strict=True):
            self.assign(target.value if isinstance(target, ast.Starred) else target, value)

    def either(self, condition: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
        """Evaluates only the side that the condition picks."""
        test, code, edges = tested(condition), builder(), []
        if isinstance(test, bool):
            return yes() if test else no()
        for block, side in zip(code.fork(test.operand), (yes, no), strict=True):
            code.block = block
            value = side()
            edges.append(Edge(code.block, {RESULT: value}))
        return result_of(join(edges))

    def condition(self, node: ast.expr) -> Any:
        """Where only the truth matters, the sides of `and` and `or` need have no common type."""
        if isinstance(node, ast.BoolOp):
            return self._short_circuit(node.op, node.values, self.condition)
        return tested(self.run(node))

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
        return applied(node.op, self.run(node.left), self.run(node.right))

    def on_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return negated(self.condition(node.operand))
        return applied(node.op, self.run(node.operand))

    def on_Compare(self, node: ast.Compare) -> Any:
        def chain(left: Any, at: int) -> Any:
            right = self.run(node.comparators[at])
            holds = applied(node.ops[at], left, right)
            if at + 1 == len(node.ops):
                return holds
            return self.either(holds, lambda: chain(right, at + 1), lambda: False)

        return chain(self.run(node.left), 0)

    def on_Subscript(self, node: ast.Subscript) -> Any:
        container, key = self.run(node.value), self.run(node.slice)
        require_unchanged(container)
        return item(container, key)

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

    def on_Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return self.items(node.elts)

    def on_List(self, node: ast.List) -> tuple[Any, ...]:
        return new_list(self.items(node.elts))

    def _inner_scope(self, targets: list[ast.AST]) -> Self:
        self._captured = True
        scope = copy.copy(self)
        scope.variables, scope._outer = {}, self.lookup
        scope._own = frozenset(assigned_names(targets))
        return scope

    def _comprehension(self, node: ast.GeneratorExp | ast.ListComp, first: Any) -> Iterator[Any]:
        """Evaluates each item when it is asked for. `first` is what the first `for` goes over."""
        scope = self._inner_scope([clause.target for clause in node.generators])

        def passes(test: ast.expr) -> bool:
            return bool(scope.condition(test))

        def produce(clauses: list[ast.comprehension], values: Any) -> Iterator[Any]:
            clause, *inner = clauses
            for value in iterated(values):
                require_unchanged(values)
                scope.assign(clause.target, value)
                if not all(map(passes, clause.ifs)):
                    continue
                if inner:
                    yield from produce(inner, scope.run(inner[0].iter))
                else:
                    yield scope.run(node.elt)

        return limited(produce(node.generators, first))

    def on_ListComp(self, node: ast.ListComp) -> tuple[Any, ...]:
        return new_list(self._comprehension(node, self.run(node.generators[0].iter)))

    def on_GeneratorExp(self, node: ast.GeneratorExp) -> Any:
        first = self.run(node.generators[0].iter)
        items = self._comprehension(node, first)
        if builder().in_library:
            return tuple(items)
        names = [part.id for part in ast.walk(node) if isinstance(part, ast.Name)]
        return Once(items, has_runtime([first, *map(self.variables.get, names)]))

    def on_JoinedStr(self, node: ast.JoinedStr) -> str:
        return "".join(self.items(node.values))

    def on_FormattedValue(self, node: ast.FormattedValue) -> str:
        conversion = f"!{chr(node.conversion)}" if node.conversion > 0 else ""
        layout = self.run(node.format_spec) if node.format_spec else ""
        template = f"{{0{conversion}:{{1}}}}"
        return str(operated(template.format, _printable(self.run(node.value)), layout))


def result_of(variables: Variables | None) -> Any:
    result = variables and variables[RESULT]
    if isinstance(result, Unusable):
        raise CompileError(f"{RESULT} {result.reason}")
    return result
