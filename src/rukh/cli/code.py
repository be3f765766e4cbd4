"""The GPU code in a file, as `rukh disasm` and `rukh scan` walk through it."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

from rukh.cli.report import survey
from rukh.codeobj import binary
from rukh.codeobj.code_object import CodeObject
from rukh.codeobj.entry import Entry, best_for
from rukh.codeobj.names import is_named, shown_name
from rukh.codeobj.target_id import TargetId
from rukh.errors import CodeObjectError, RukhError
from rukh.isa.decode import Undecodable, decode
from rukh.isa.disasm import disassemble
from rukh.targets import TARGETS, Target
from rukh.text import printable, quoted


@dataclass(frozen=True)
class Stretch:
    """A kernel, another function, or with no name what lies between them."""

    name: str
    address: int
    code: memoryview
    wave_size: int


def gpu_target(name: str) -> TargetId:
    """What the runtime takes the virtual GPU to be."""
    report = survey(name)
    if len(report["gpus"]) + len(report["skipped"]) != 1:
        raise RukhError(f"{name!r} must be one visible GPU")
    if report["skipped"]:
        raise RukhError(f"{name} loads nothing: {report['skipped'][0]['reason']}")
    return TargetId.parse(report["gpus"][0]["isa"])


@contextmanager
def naming(path: str) -> Iterator[None]:
    try:
        yield
    except CodeObjectError as error:
        raise CodeObjectError(printable(f"{path}: {error}")) from None


def units(path: str) -> Iterator[list[Entry]]:
    data, empty = binary.map_file(path), True
    for entries in filter(None, binary.units(data, path)):
        empty = False
        yield entries
        if isinstance(data, mmap.mmap):  # or a large library ends up resident
            data.madvise(mmap.MADV_DONTNEED)
    if empty:
        raise CodeObjectError("it holds no AMD GPU code")


def chosen(entries: list[Entry], gpu: TargetId | None) -> list[Entry]:
    """The entry that the GPU would load, if any; with no GPU, all of them."""
    if gpu is None:
        return entries
    best = best_for(gpu, entries)
    return [best] if best else []


def decoding_target(code: TargetId, gpu: TargetId | None) -> Target:
    """Generic code means the same on each target that runs it, so any of them will do."""
    name = (gpu or code).processor
    found = next((t for t in TARGETS.values() if name in (t.name, t.generic)), None)
    if found is None:
        raise CodeObjectError(f"{name} is not a supported target")
    return found


def stretches(code: CodeObject, target: Target) -> Iterator[Stretch]:
    """All the executable bytes. Functions are taken to have the first kernel's wave size."""
    narrow = {
        name.removesuffix(".kd"): code.descriptor(name).wave_size == 32
        for name in code.symbols
        if name.endswith(".kd")
    }
    usually_narrow = next(iter(narrow.values()), True)
    names = {symbol.value + symbol.size: "" for symbol in code.functions}
    names |= {symbol.value: symbol.name for symbol in code.functions}
    for segment in code.segments:
        if not segment.executable:
            continue
        first, last = segment.address, segment.address + len(segment.data)
        for start, end in pairwise(sorted({first, last, *(n for n in names if first < n < last)})):
            name = names.get(start, "")
            wave_size = target.wave_size if narrow.get(name, usually_narrow) else 64
            yield Stretch(name, start, segment.data[start - first : end - first], wave_size)


def _lines(stretch: Stretch, target: Target) -> Iterator[str]:
    offset = 0
    while offset < len(stretch.code):
        try:
            instruction = decode(target, stretch.code, offset, stretch.wave_size)
            text, size = disassemble(target, instruction), instruction.size
        except Undecodable:
            text, size = f".long 0x{bytes(stretch.code[offset : offset + 4])[::-1].hex()}", 4
        yield f"{stretch.address + offset:8x}:  {text}"
        offset += size


def listing(path: str, gpu: TargetId | None, only: str | None) -> Iterator[str]:
    """The disassembly, a function at a time."""
    offered, shown = set[str](), False
    for entries in units(path):
        offered.update(str(entry.target) for entry in entries)
        for entry in chosen(entries, gpu):
            target = decoding_target(entry.target, gpu)
            for stretch in stretches(CodeObject(entry.read()), target):
                if only is None or is_named(stretch.name, only):
                    heading = f"{shown_name(stretch.name) or '(no symbol)'} for {entry.target}:"
                    gap = "\n" if shown else ""
                    yield "\n".join([gap + heading, *_lines(stretch, target)])
                    shown = True
    if not shown:
        missing = "no code" if only is None else f"no function {quoted(only)}"
        suffix = f" for {gpu}" if gpu else ""
        raise CodeObjectError(f"it holds {missing}{suffix}; it is for {', '.join(sorted(offered))}")
