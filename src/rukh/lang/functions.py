"""Statements and calls. Every call is inlined, and so specialised for its arguments."""

import ast
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType, FunctionType, MethodType
from typing import Any, TypeVar, cast, get_origin

from rukh.errors import CompileError
from rukh.lang.builder import builder, compiling
from rukh.lang.containers import iterated, unrolled
from rukh.lang.direct import consumed, run_directly
from rukh.lang.expressions import OPERATORS, RESULT, Expressions, applied, result_of, unsupported
from rukh.lang.grid import trap
from rukh.lang.merge import Edge, LoopHead, Variables, join, like
from rukh.lang.numeric import select
from rukh.lang.origins import PACKAGE, is_pythons, is_rukhs, module_of
from rukh.lang.outside import depend_on, outer_names, watched
from rukh.lang.sequences import MAY_BE_TUPLE, List, Range, has_runtime, require_unchanged
from rukh.lang.source import (
    Definition,
    Source,
    assigned_names,
    current_source,
    definition_of,
    keep_helpers_sources,
    own_nodes,
    why_no_source,
)
from rukh.lang.state import same_items
from rukh.lang.values import (
    common_type,
    describe,
    fitted,
    i32,
    integer_type,
    is_runtime,
    is_scalar_type,
)

F = TypeVar("F", bound=Callable[..., Any])
MAX_CALL_DEPTH = 40
_MAX_LOOP_PASSES = 16
_COUNTER, _GOING = "the counter", "the loop test"


def _declared(annotation: Any, value: Any) -> Any:
    """An annotation that names one type converts to it. Others are only for the reader."""
    if is_scalar_type(annotation):
        return fitted(annotation, value) if hasattr(annotation, "bits") else value
    parts = getattr(annotation, "__args__", ())
    if get_origin(annotation) is tuple and isinstance(value, tuple) and len(parts) == len(value):
        return like(value, map(_declared, parts, value))
    return value


@dataclass(frozen=True, eq=False)
class Body:
    """A function's code, and how to read the names around it."""

    source: Source
    node: Definition
    signature: inspect.Signature
    outer: Callable[[str], Any]

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return FunctionType  # which an inner function is in Python

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        code = builder()
        if code.depth >= MAX_CALL_DEPTH:
            raise CompileError(
                f"calls are nested over {MAX_CALL_DEPTH} deep; recursion must end at compile time"
            )
        if self.source.path.startswith(PACKAGE):
            args = consumed(args)
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        frame = Frame(self)
        for name, value in bound.arguments.items():
            frame.variables[name] = _declared(self.signature.parameters[name].annotation, value)
        code.depth += 1
        try:
            return frame.result()
        finally:
            code.depth -= 1


@functools.lru_cache(maxsize=4096)
def _own_names(source: Source, node: Definition) -> frozenset[str]:
    statements: list[ast.AST] = [*node.body] if isinstance(node.body, list) else [node.body]
    for part in own_nodes(statements):
        # These change the whole function's meaning, even in a branch that is not taken.
        if isinstance(part, ast.Global | ast.Nonlocal | ast.Yield | ast.YieldFrom):
            raise source.error(part, unsupported(part))
    return frozenset(assigned_names(statements))


def _body_of(function: FunctionType, likeliest: Source | None = None) -> Body | None:
    found = definition_of(function, likeliest)
    if found is None:
        return None
    try:
        signature = inspect.signature(function, follow_wrapped=False, eval_str=True)
    except NameError:  # an annotation names something that only a type checker imports
        signature = inspect.signature(function, follow_wrapped=False)
    return Body(*found, signature, outer_names(function))


def _version(function: FunctionType) -> tuple[Any, ...]:
    """The objects that a function's `Body` is made from, any of which can be replaced."""
    keywords = function.__kwdefaults__ or {}
    parts = function.__code__, function.__defaults__, function.__closure__
    return function, *parts, *keywords.values(), *function.__annotations__.values()


class FunctionProxy:
    """A wrapper that passes for a function, so that IPython's autoreload updates it in place."""

    __wrapped__: Any

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return FunctionType

    @property
    def __code__(self) -> CodeType:
        return cast(CodeType, self.__wrapped__.__code__)


class DeviceFunction(FunctionProxy):
    def __init__(self, function: Callable[..., Any]) -> None:
        if type(function) is not FunctionType:
            raise CompileError(f"only a Python function can be compiled, not {function!r}")
        functools.update_wrapper(self, function)
        self.function = function
        self._is_users = not is_rukhs(module_of(function))
        self._latest: tuple[tuple[Any, ...], Body] | None = None
        # Read now, since the files may be edited before the first launch.
        self._source = current_source(function)
        if self._is_users:
            keep_helpers_sources(function)

    @property
    def body(self) -> Body:
        if self._latest and not self._is_users:
            return self._latest[1]
        version = _version(self.function)
        if compiling() and self._is_users:
            watched(self, "", lambda: _version(self.function), same_items)
        if self._latest is None or not same_items(self._latest[0], version):
            body = _body_of(self.function, self._source)
            if body is None:
                raise CompileError(why_no_source(self.function))
            self._latest = version, body
        return self._latest[1]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.body(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)


def device(function: F) -> F:
    """Marks a function as device code, for kernels to call."""
    return cast(F, DeviceFunction(function))


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls as a kernel does: a plain function is compiled if it is given a run-time value."""
    if isinstance(function, functools.partial):
        return call(function.func, *function.args, *args, **(function.keywords | kwargs))
    if isinstance(function, MethodType):
        return call(function.__func__, function.__self__, *args, **kwargs)
    if not compiling() or isinstance(function, Body | DeviceFunction):
        return function(*args, **kwargs)
    if type(function) is FunctionType and has_runtime((*args, *kwargs.values())):
        module = module_of(function)
        if not module.startswith("rukh.lang.") and not is_pythons(module):
            return _call_plain(function, args, kwargs)
    return run_directly(call, function, args, kwargs)


def _call_plain(function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    bodies: dict[object, Any] = builder().bodies
    if function not in bodies:
        bodies[function] = _body_of(function)
        if not is_rukhs(module_of(function)):
            watched(function, "", lambda: _version(function), same_items)
    if bodies[function]:
        return bodies[function](*args, **kwargs)
    # With no source, as at the prompt, it can still be run on the values if it has no `if`.
    try:
        return run_directly(call, function, args, kwargs)
    except CompileError as error:
        if error.file is not None:
            raise
        raise CompileError(f"{why_no_source(function)} ({error})") from None


def _may_be_negative(bound: Any, kind: Any) -> bool:
    """Beside a u64, which no signed type holds, a run-time bound is taken not to be."""
    return bool(bound.signed and kind.bits < 64 if is_runtime(bound) else bound < 0)


@dataclass
class _Loop:
    breaks: list[Edge] = field(default_factory=list)
    continues: list[Edge] = field(default_factory=list)


class Frame(Expressions):
    """One call of a function."""

    def __init__(self, body: Body) -> None:
        super().__init__(body.source, body.outer, _own_names(body.source, body.node))
        self._body = body
        self._reachable = True
        self._returns: list[Edge] = []
        self._loops: list[_Loop] = []

    def result(self) -> Any:
        node = self._body.node
        if isinstance(node, ast.Lambda):
            return self.run(node.body)
        self._block(node.body)
        if self._reachable:
            self._return(None)
        if not self._captured:
            self._returns = [Edge(e.block, {RESULT: e.variables[RESULT]}) for e in self._returns]
        self._go_on(self._returns)
        if not self._reachable:  # it loops for ever, but the caller has more to write
            builder().block = builder().new_block()
            return None
        return result_of(self.variables)

    def _block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            if self._reachable:
                self.run(statement)

    def _leave(self, edges: list[Edge]) -> None:
        if self._reachable:
            edges.append(self.here())
        self._reachable = False

    def _go_on(self, edges: list[Edge]) -> None:
        variables = join(edges)
        self._reachable = variables is not None
        self.variables = variables or {}

    def _return(self, value: Any) -> None:
        self.variables[RESULT] = value
        self._leave(self._returns)

    def on_Return(self, node: ast.Return) -> None:
        annotation = self._body.signature.return_annotation
        self._return(node.value and _declared(annotation, self.run(node.value)))

    def on_Break(self, _: ast.Break) -> None:
        self._leave(self._loops[-1].breaks)

    def on_Continue(self, _: ast.Continue) -> None:
        self._leave(self._loops[-1].continues)

    def on_Pass(self, _: ast.Pass) -> None:
        pass

    def on_Expr(self, node: ast.Expr) -> None:
        self.run(node.value)

    def on_Assign(self, node: ast.Assign) -> None:
        value = self.run(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _annotation(self, node: ast.expr | None) -> Any:
        """Python never evaluates those of variables, so they may name what is not there."""
        try:
            return node and self.run(node)
        except CompileError:
            return None

    def on_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            value = self.run(node.value)
            self.assign(node.target, _declared(self._annotation(node.annotation), value))

    def on_AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Subscript):
            array, key = self.writable(node.target), self.run(node.target.slice)
            array[key] = applied(node.op, array[key], self.run(node.value))
            return
        old, operand = self.run(node.target), self.run(node.value)
        if isinstance(old, List):
            is_shared = any(identity.is_held for identity in old.identities)
        else:
            is_shared = hasattr(old, f"__i{OPERATORS[type(node.op)].__name__.rstrip('_')}__")
        if is_shared and not (isinstance(old, List) and builder().in_library):
            raise CompileError(f"a kernel cannot change {describe(old)}; write `x = x + y`")
        is_in_place = isinstance(old, List) and not builder().in_library
        if is_in_place and isinstance(node.op, ast.Add):
            operand = unrolled(operand)
        self.assign(node.target, applied(node.op, old, operand))
        if is_in_place and isinstance(node.target, ast.Name):
            builder().has_changed_lists = True
            for identity in old.identities - {MAY_BE_TUPLE}:
                identity.changed_through = self, node.target.id

    def on_Assert(self, node: ast.Assert) -> None:
        test = self.condition(node.test)
        if test is False:
            raise CompileError(str(self.run(node.msg)) if node.msg else "this assertion fails")
        self.either(test, lambda: None, trap)

    def on_Raise(self, node: ast.Raise) -> None:
        reason = node.exc and self.run(node.exc)
        raise CompileError(f"{reason} (`raise` acts when it is compiled; `assert` when it runs)")

    def on_If(self, node: ast.If) -> None:
        test, code = self.condition(node.test), builder()
        if isinstance(test, bool):
            self._block(node.body if test else node.orelse)
            return
        before = self.variables
        ends: list[Edge] = []
        for block, side in zip(code.fork(test.operand), (node.body, node.orelse), strict=True):
            self._go_on([Edge(block, dict(before))])
            self._block(side)
            self._leave(ends)
        self._go_on(ends)

    def _iteration(self, body: list[ast.stmt], breaks: list[Edge]) -> None:
        loop = _Loop(breaks)
        self._loops.append(loop)
        self._block(body)
        self._leave(loop.continues)
        self._loops.pop()
        self._go_on(loop.continues)

    def _after_loop(self, ends: list[Edge], breaks: list[Edge], otherwise: list[ast.stmt]) -> None:
        self._go_on(ends)
        self._block(otherwise)
        self._leave(breaks)
        self._go_on(breaks)

    def _loop(
        self,
        node: ast.While | ast.For,
        test: Callable[[], Any],
        advance: Callable[[], None] = lambda: None,
        hidden: tuple[str, ...] = (),
    ) -> None:
        code, returns = builder(), len(self._returns)
        head = LoopHead(self.variables, [*assigned_names([node]), *hidden])
        restore, outer_loop = code.checkpoint(), code.loop
        for _ in range(_MAX_LOOP_PASSES):
            code.loop = object()
            ends: list[Edge] = []
            breaks: list[Edge] = []
            again: list[Edge] = []
            self.variables, self._reachable = head.open(), True
            more = test()
            if more is False:
                self._leave(ends)
            else:
                if more is not True:
                    code.block, done = code.fork(more.operand)
                    ends.append(Edge(done, dict(self.variables)))
                advance()
                self._iteration(node.body, breaks)
                self._leave(again)
            code.loop = outer_loop
            if head.close(again):
                self._after_loop(ends, breaks, node.orelse)
                return
            restore()
            del self._returns[returns:]
        raise CompileError("the types of this loop's variables do not settle")

    def on_While(self, node: ast.While) -> None:
        self._loop(node, lambda: self.condition(node.test))

    def on_For(self, node: ast.For) -> None:
        values = self.run(node.iter)
        if isinstance(values, range | Range):
            self._count(node, values.start, values.stop, values.step)
            return
        ends: list[Edge] = []
        breaks: list[Edge] = []
        for value in iterated(values):
            self.assign(node.target, value)
            self._iteration(node.body, breaks)
            if not self._reachable:
                break
            require_unchanged(values)
        self._leave(ends)
        self._after_loop(ends, breaks, node.orelse)

    def _count(self, node: ast.For, start: Any, stop: Any, step: Any) -> None:
        """A loop over a range, which ends even if a step would take the counter past its type."""
        if not is_runtime(step) and step == 0:
            raise CompileError("the step of a range cannot be zero")
        if is_runtime(step) and not builder().in_library:
            builder().trap_unless((step != 0).operand)
        kind = common_type(start, stop, *(i32(0),) * (common_type(start, stop).bits < 32))
        if is_runtime(step) and step.bits > kind.bits:
            kind = integer_type(step.bits, kind.signed)
        if not kind.signed and any(_may_be_negative(n, kind) for n in (start, stop)):
            kind = integer_type(64, signed=True)
        unsigned, upward = integer_type(kind.bits), step > 0
        first, last, stride = fitted(kind, start), fitted(kind, stop), kind(step)
        counter, going = (f"{name} {len(self._loops)}" for name in (_COUNTER, _GOING))
        size = unsigned(abs(step))
        self.variables[counter] = first
        self.variables[going] = select(upward, first < last, first > last)
        if is_runtime(start) and is_runtime(stop):  # their signs may differ
            self.variables[going] = select(upward, start < stop, start > stop)

        def advance() -> None:
            now = self.variables[counter]
            self.assign(node.target, now)
            self.variables[counter] = now + stride
            if not is_runtime(step) and abs(step) == 1:
                self.variables[going] = self.variables[counter] != last
            else:
                self.variables[going] = unsigned(select(upward, last - now, now - last)) > size

        self._loop(node, lambda: self.variables[going], advance, (counter, going))
        for name in counter, going:
            self.variables.pop(name, None)

    def on_Call(self, node: ast.Call) -> Any:
        function, args = self.run(node.func), self.items(node.args)
        kwargs: Variables = {}
        for keyword in node.keywords:
            value = self.run(keyword.value)
            if keyword.arg is None:
                depend_on(value)
            more = {keyword.arg: value} if keyword.arg else dict(value)
            for name in kwargs.keys() & more.keys():
                raise CompileError(f"argument {name!r} is given twice")
            kwargs |= more
        require_unchanged(*args, *kwargs.values())
        try:
            return call(function, *args, **kwargs)
        except CompileError as error:
            caller = f"\n  called from {self.source.path}:{node.lineno}"
            if error.file is not None and not str(error).endswith(caller):
                error.args = (f"{error}{caller}",)
            raise

    def on_Lambda(self, node: Definition) -> Body:
        spec, Parameter = node.args, inspect.Parameter
        positional = [(a, Parameter.POSITIONAL_ONLY) for a in spec.posonlyargs] + [
            (a, Parameter.POSITIONAL_OR_KEYWORD) for a in spec.args
        ]
        defaults = [*[None] * (len(positional) - len(spec.defaults)), *spec.defaults]
        declared: list[tuple[Any, Any, Any]] = [
            *((*pair, default) for pair, default in zip(positional, defaults, strict=True)),
            (spec.vararg, Parameter.VAR_POSITIONAL, None),
            *(
                (argument, Parameter.KEYWORD_ONLY, default)
                for argument, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True)
            ),
            (spec.kwarg, Parameter.VAR_KEYWORD, None),
        ]
        parameters = [
            Parameter(
                argument.arg,
                kind,
                default=self.run(default) if default else Parameter.empty,
                annotation=self._annotation(argument.annotation),
            )
            for argument, kind, default in declared
            if argument
        ]
        returns = self._annotation(getattr(node, "returns", None))
        self._captured = True
        signature = inspect.Signature(parameters, return_annotation=returns)
        return Body(self.source, node, signature, self.lookup)

    def on_FunctionDef(self, node: ast.FunctionDef) -> None:
        function: Any = self.on_Lambda(node)
        for decorator in reversed(self.items(node.decorator_list)):
            function = function if decorator is device else call(decorator, function)
        self.variables[node.name] = function
