"""Finding a function's syntax tree, and pointing at a place in it.

A file may have been edited since Python ran it. So a text counts as a function's source only if it
compiles to that function's bytecode, and the texts that a file had earlier are kept.
"""

import ast
import contextlib
import dis
import inspect
import linecache
import os
import sys
import textwrap
import tokenize
import warnings
from collections.abc import Iterator
from functools import cached_property, lru_cache
from types import CodeType, FunctionType
from typing import Any

from rukh.errors import CompileError
from rukh.lang.origins import is_installed, is_pythons, is_rukhs

Definition = ast.FunctionDef | ast.Lambda
_KEPT_TEXTS = 8  # of each file
_NAMING = {*dis.hasconst, *dis.hasname, *dis.hasfree, *dis.hascompare}
_OPERATORS = "BINARY", "UNARY", "CONTAINS", "IS"


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """A code object, and those of the functions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _outside_asserts(code: CodeType, node: Definition) -> set[tuple[Any, ...]]:
    """The names, constants and operators of a function, but for those that pytest rewrites."""
    asserts = [part for part in ast.walk(node) if isinstance(part, ast.Assert)]
    skipped = {line for part in asserts for line in range(part.lineno, (part.end_lineno or 0) + 1)}
    found: set[tuple[Any, ...]] = set()
    for inner in nested_code(code):
        previous: dict[int, str] = {}  # the local that each line named last
        for step in dis.get_instructions(inner):
            line, value = step.positions and step.positions.lineno, step.argval
            if not line or line in skipped or isinstance(value, CodeType | None):
                continue
            if step.opcode in dis.haslocal:
                # Python 3.13 may join two of these at one position, so their order stands for that.
                for name in value if isinstance(value, tuple) else (value,):
                    found.add((line, previous.get(line), name))
                    previous[line] = name
            elif step.opcode in _NAMING or step.opname.startswith(_OPERATORS):
                found.add((step.positions, value if isinstance(value, frozenset) else repr(value)))
    return found


class _Tree:
    """A parsed text, with its functions by name and first line."""

    def __init__(self, text: str) -> None:
        self.root, self._module = ast.Module([], []), None
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(SyntaxError, ValueError):
            self.root = ast.parse(text)
            self._module = compile(self.root, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)
        self._definitions: dict[tuple[str, int], list[Definition]] = {}
        for node in ast.walk(self.root):
            if isinstance(node, ast.FunctionDef):
                first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
                self._definitions[node.name, first] = [node]
            elif isinstance(node, ast.Lambda):
                self._definitions.setdefault(("<lambda>", node.lineno), []).append(node)

    @cached_property
    def codes(self) -> set[CodeType]:
        return set(nested_code(self._module)) if self._module else set()

    def locate(self, code: CodeType) -> Definition | None:
        """The function that stands where the code says that it does."""
        candidates = self._definitions.get((code.co_name, code.co_firstlineno), [])
        if len(candidates) < 2:
            return next(iter(candidates), None)
        # Of the lambdas on one line, it is the innermost whose body holds all the instructions.
        spans = [
            ((line, column), (end_line, end_column))
            for line, end_line, column, end_column in code.co_positions()
            if line and end_line and column is not None and end_column
        ]
        for node in reversed(candidates):
            assert isinstance(node.body, ast.expr)
            start = node.body.lineno, node.body.col_offset
            end = node.body.end_lineno or 0, node.body.end_col_offset or 0
            if spans and all(start <= first and last <= end for first, last in spans):
                return node
        return None


class Source:
    """One text of a file, or of something that cannot be edited, such as a notebook's cell."""

    def __init__(self, path: str, lines: tuple[str, ...], editable: bool) -> None:
        self.path = path
        self._lines = lines
        self._editable = editable

    @cached_property
    def _tree(self) -> _Tree:
        return _Tree("".join(self._lines))

    def find(self, function: FunctionType) -> Definition | None:
        code = function.__code__
        node = self._tree.locate(code)
        if node and (not self._editable or code in self._tree.codes):
            return node
        if node and self._is_instrumented(function, node):
            return node
        return self._find_autoreloaded(code)

    def _is_instrumented(self, function: FunctionType, node: Definition) -> bool:
        """Whether it is this text, as pytest or another import hook rewrites it."""
        code, namespace = function.__code__, function.__globals__
        if any("@pytest_ar" in inner.co_names for inner in nested_code(code)):
            place = code.co_name, code.co_firstlineno
            return any(
                _outside_asserts(other, node) == _outside_asserts(code, node)
                for other in self._tree.codes
                if (other.co_name, other.co_firstlineno) == place
            )
        loader: Any = namespace.get("__loader__")
        if not hasattr(loader, "source_to_code"):
            return False
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(SyntaxError):
            return code in nested_code(loader.source_to_code("".join(self._lines).encode(), ""))
        return False

    def _find_autoreloaded(self, code: CodeType) -> Definition | None:
        """IPython's autoreload compiles an edited function alone, from its unparsed tree."""
        names = code.co_qualname.split(".")
        is_method = names[0] == "__autoreload_class__"
        for node in ast.walk(self._tree.root):
            if isinstance(node, ast.FunctionDef) and node.name in names:
                text = ast.unparse(node)
                alone = _Tree(
                    f"class {names[0]}:\n{textwrap.indent(text, '    ')}" if is_method else text
                )
                if code in alone.codes:
                    copies = [part for part in ast.walk(alone.root) if isinstance(part, Definition)]
                    originals = [part for part in ast.walk(node) if isinstance(part, Definition)]
                    found = alone.locate(code)
                    return found and originals[copies.index(found)]
        return None

    def error(self, node: ast.stmt | ast.expr | ast.arg, message: str) -> CompileError:
        line = self._lines[node.lineno - 1].rstrip().encode()
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        before, marked = line[: node.col_offset].decode(), line[node.col_offset : end].decode()
        shown = f"    {line.decode().lstrip()}\n    {' ' * len(before.lstrip())}{'^' * len(marked)}"
        text = f"{self.path}:{node.lineno}:{len(before) + 1}: {message}\n{shown}"
        return CompileError(text, file=self.path, line=node.lineno)


_source = lru_cache(maxsize=128)(Source)
_texts: dict[str, list[tuple[str, ...]]] = {}  # by path, the newest first
_specs: dict[str, object] = {}  # by module; each import or reload makes a new one


def _read_file(path: str) -> tuple[str, ...]:
    try:
        with tokenize.open(path) as file:
            lines = tuple(file)
    except (OSError, SyntaxError, ValueError):
        return ()
    earlier = [text for text in _texts.get(path, ()) if text != lines]
    _texts[path] = [lines, *earlier][:_KEPT_TEXTS]
    return lines


def current_source(function: FunctionType) -> Source:
    """What the function's file holds now."""
    path = function.__code__.co_filename
    # A notebook registers each cell there, with no time of modification.
    is_cell = linecache.cache.get(path, ())[1:2] == (None,)
    if not is_cell and (path in _texts or os.path.isfile(path)):
        return _source(path, _read_file(path), True)
    return _source(path, tuple(linecache.getlines(path, function.__globals__)), False)


def keep_helpers_sources(function: FunctionType) -> None:
    """Reads the user's modules, whose plain functions may be compiled after an edit."""
    for name, module in list(sys.modules.items()):
        if is_pythons(name) or is_rukhs(name) or type(module) is not type(sys):
            continue
        spec, path = vars(module).get("__spec__"), vars(module).get("__file__")
        if _specs.get(name, module) is not spec:
            _specs[name] = spec
            if isinstance(path, str) and path.endswith(".py") and not is_installed(path):
                _read_file(path)
    for name in {name for code in nested_code(function.__code__) for name in code.co_names}:
        helper = function.__globals__.get(name)  # `%run` leaves functions that have no module
        if type(helper) is FunctionType and helper.__code__.co_filename not in _texts:
            current_source(helper)


def definition_of(
    function: FunctionType, likeliest: Source | None = None
) -> tuple[Source, Definition] | None:
    """The text that Python made the function from, and its node there."""

    def candidates() -> Iterator[Source]:
        if likeliest:
            yield likeliest
        yield current_source(function)
        path = function.__code__.co_filename
        yield from (_source(path, lines, True) for lines in _texts.get(path, ()))

    for source in candidates():
        if node := source.find(function):
            return source, node
    return None


def why_no_source(function: FunctionType) -> str:
    name, path = function.__name__, function.__code__.co_filename
    if function.__code__.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        return "`async` is not supported in a kernel"
    if path in _texts:
        return f"{path} has been edited since {name} was defined; reload it, or run it again"
    return (
        f"the source of {name} is not in {path}; "
        "define it with `def` or `lambda` in a file or a notebook"
    )


def own_nodes(nodes: list[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and those within them, leaving out the insides of inner scopes."""
    for node in nodes:
        yield node
        if not isinstance(node, ast.FunctionDef | ast.Lambda | ast.comprehension):
            yield from own_nodes(list(ast.iter_child_nodes(node)))


def assigned_names(nodes: list[ast.AST]) -> list[str]:
    """The variables that these statements assign, leaving out those of scopes within them."""
    names: dict[str, None] = {}
    for node in own_nodes(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names[node.id] = None
        elif isinstance(node, ast.FunctionDef):
            names[node.name] = None
    return list(names)
