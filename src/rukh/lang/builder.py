"""The LLVM module that a kernel is compiled into, with its line tables."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import NamedTuple

from rukh.errors import CompileError
from rukh.lang.origins import PACKAGE
from rukh.llvm.emitter import Emitter, Value
from rukh.targets import Target

MAX_INSTRUCTIONS = 200_000


def quoted(data: bytes) -> str:
    plain = range(0x20, 0x7F)
    text = "".join(chr(b) if b in plain and b not in b'"\\' else f"\\{b:02X}" for b in data)
    return f'"{text}"'


class Block(NamedTuple):
    label: str
    lines: list[str]


class Builder(Emitter):
    """Functions are written one after another, each with all that it calls inlined. Their blocks
    are written in any order, by setting `block`."""

    def __init__(self, target: Target, wave_size: int) -> None:
        self.target = target
        self.wave_size = wave_size
        self.group_size: tuple[int, ...] | None = None
        self.lds_bytes = 0
        self.depth = 0  # of inlined calls
        self.place = ("", 0, 0)  # the file, line and column being compiled
        self.unchecked: set[str] = set()  # the LLVM intrinsics that code outside Rukh has named
        # For each outside name that was used, a test that it is as it was.
        self.still_holds: dict[tuple[int, str], Callable[[], bool]] = {}
        self.is_volatile = False  # whether it also read something for which there is no test
        self.settled: dict[int, object] = {}  # by id, objects that need no further test
        self.bodies: dict[object, object] = {}  # of the plain functions that have been compiled
        self.loop: object = None  # stands for the innermost run-time loop
        self.has_changed_lists = False
        self._limit = MAX_INSTRUCTIONS
        self._definitions: dict[str, str] = {}
        self._metadata: dict[str, str] = {}
        self._unit: str | None = None
        self._subprogram: str | None = None
        self._locations: dict[tuple[str, int, int], str] = {}
        super().__init__(count(1))
        self._blocks: list[Block] = []
        self.block = self.new_block()

    @property
    def in_library(self) -> bool:
        """Whether the code being compiled is Rukh's own, which needs no guards."""
        return not self.place[0] or self.place[0].startswith(PACKAGE)

    @property
    def block(self) -> Block:
        return Block(self.label, self.lines)

    @block.setter
    def block(self, block: Block) -> None:
        self.label, self.lines = block

    def name(self, prefix: str = "%v") -> str:
        number = next(self._numbers)
        if number > self._limit:
            raise CompileError(f"the code has over {MAX_INSTRUCTIONS:,} operations; unroll less")
        return f"{prefix}{number}"

    def new_value(self, type: str) -> Value:
        return Value(type, self.name())

    def new_block(self) -> Block:
        self._blocks.append(Block(self.name("b"), []))
        return self._blocks[-1]

    def do(self, instruction: str) -> None:
        super().do(instruction + self._location())

    def op(self, type: str, instruction: str) -> Value:
        """Reuses nothing, since the current block need not follow the last one written."""
        return self.fresh(type, instruction)

    def fork(self, condition: Value) -> tuple[Block, Block]:
        yes, no = self.new_block(), self.new_block()
        self.branch(condition, yes.label, no.label)
        return yes, no

    def trap_unless(self, condition: Value) -> None:
        after, self.block = self.fork(condition)
        self.do("call void @llvm.trap()")
        self.jump(after.label)
        self.block = after

    def define(self, name: str, text: str) -> None:
        """Adds something to the module, unless it is there."""
        self._definitions.setdefault(name, text)

    def allocate(self, kind: str) -> str:
        result = self.name()
        self._blocks[0].lines.insert(0, f"{result} = alloca {kind}, align 16, addrspace(5)")
        return result

    def checkpoint(self) -> Callable[[], None]:
        """Gives a function that discards what is built from here on."""
        block, blocks, lds_bytes = self.new_block(), len(self._blocks), self.lds_bytes
        self.jump(block.label)
        self.block = block

        def restore() -> None:
            block.lines.clear()
            del self._blocks[blocks:]
            self.block, self.lds_bytes = block, lds_bytes

        return restore

    def metadata(self, node: str) -> str:
        return self._metadata.setdefault(node, f"!{len(self._metadata)}")

    def _file(self, path: str) -> str:
        name = quoted(path.encode(errors="surrogateescape"))
        return self.metadata(f'!DIFile(filename: {name}, directory: "")')

    def keep_lines(self, name: str, path: str, line: int) -> None:
        """Gives the next function a line table."""
        file = self._file(path)
        self._unit = self._unit or self.metadata(
            f'distinct !DICompileUnit(language: DW_LANG_Python, file: {file}, producer: "rukh", '
            "isOptimized: true, emissionKind: LineTablesOnly)"
        )
        self._subprogram = self.metadata(
            f"distinct !DISubprogram(name: {quoted(name.encode())}, file: {file}, line: {line}, "
            f"scopeLine: {line}, type: !DISubroutineType(types: !{{}}), "
            f"spFlags: DISPFlagDefinition | DISPFlagOptimized, unit: {self._unit})"
        )
        self.place = path, line, 0

    def _location(self) -> str:
        if self._subprogram is None:
            return ""
        if self.place not in self._locations:
            path, line, column = self.place
            scope = self.metadata(
                f"!DILexicalBlockFile(scope: {self._subprogram}, file: {self._file(path)}, "
                "discriminator: 0)"
            )
            node = f"!DILocation(line: {line}, column: {min(column, 0xFFFF)}, scope: {scope})"
            self._locations[self.place] = f", !dbg {self.metadata(node)}"
        return self._locations[self.place]

    @property
    def attributes(self) -> str:
        """What every function of the module carries."""
        features = f'"target-features"="+wavefrontsize{self.wave_size}"'
        return f'convergent nounwind "target-cpu"="{self.target.name}" {features}'

    def finish_function(self, name: str, head: str, tail: str = "") -> None:
        debug = f"!dbg {self._subprogram}" if self._subprogram else ""
        body = "".join(f"{b.label}:\n  " + "\n  ".join(b.lines) + "\n" for b in self._blocks)
        self.define(name, f"define {head} {self.attributes} {tail} {debug} {{\n{body}}}")
        self._blocks, self._locations, self.lds_bytes = [], {}, 0
        self._limit = next(self._numbers) + MAX_INSTRUCTIONS
        self.block = self.new_block()

    def text(self) -> str:
        lines = list(self._definitions.values())
        if self._unit:
            flags = (
                # ROCm 5.2 loads nothing later than version 4.
                self.metadata('!{i32 1, !"amdhsa_code_object_version", i32 400}'),
                self.metadata('!{i32 7, !"Dwarf Version", i32 5}'),
                self.metadata('!{i32 2, !"Debug Info Version", i32 3}'),
            )
            lines.append(f"!llvm.dbg.cu = !{{{self._unit}}}")
            lines.append(f"!llvm.module.flags = !{{{', '.join(flags)}}}")
        lines += [f"{name} = {node}" for node, name in self._metadata.items()]
        return "\n".join(lines)

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)


_active: ContextVar[Builder | None] = ContextVar("builder", default=None)


def compiling() -> bool:
    """Whether the caller is being run as part of a kernel's compilation."""
    return _active.get() is not None


def builder() -> Builder:
    active = _active.get()
    if active is None:
        raise CompileError("this is device code, which can be called only from a kernel")
    return active
