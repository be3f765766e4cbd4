"""The PTX functions that a kernel calls for the accesses that its guards have not let through.

Such a function looks the address up, and makes the access in any alignment. What it cannot do goes
on to `serve`, in `support.ptx`. With all that at each access, ptxas would take many times as long.
"""

from collections.abc import Iterator
from ctypes import sizeof
from typing import NamedTuple

from rukh.engine.cuda import abi
from rukh.engine.cuda.abi import FRAME_OFFSETS, Kind, Request
from rukh.engine.cuda.moves import REGISTERS, Move
from rukh.ir.block import Space


class Caller(NamedTuple):
    """One such PTX function. Its arguments are the frames, the site, the parameters, the offset
    there of a likely entry or zero, and a constant for all addresses; then each half's address,
    length and data."""

    kind: int  # of the first half
    halves: int
    data: int  # words for each half
    results: int
    is_coherent: int
    keeps_order: int  # among lanes that share a cache line
    ends_quietly: int  # as a place in LDS may

    @property
    def name(self) -> str:
        return "serve_" + "_".join(f"{field:d}" for field in self)

    @property
    def result(self) -> str:
        return f".param .align 16 .b8 result[{4 * self.halves * self.results}]"

    def definition(self, local_bytes: int) -> str:
        kind = Kind.unpack(self.kind)
        bits = 64 if kind.space is Space.GLOBAL else 32
        given = [".b32 frames", ".b32 site", ".b64 parameters", ".b32 entry", f".b{bits} constant"]
        body: list[str] = []
        for half in range(self.halves):
            given += [f".b{bits} address{half}", f".b32 length{half}"]
            given += [f".b32 data{half}{n}" for n in range(self.data)]
            body += _Half(self, kind._replace(half=kind.half + half), half, local_bytes).lines()
        returns = f"({self.result}) " if self.results else ""
        head = f".func {returns}{self.name}({', '.join(f'.reg {each}' for each in given)})"
        return "\n".join(
            [
                head,
                "{",
                REGISTERS,
                ".reg .b32 length; .reg .b64 address, x, y;",
                *body,
                "ret;",
                "}\n",
            ]
        )


class _Half:
    def __init__(self, caller: Caller, kind: Kind, number: int, local_bytes: int) -> None:
        self._caller, self._kind, self._number = caller, kind, number
        self._local_bytes = local_bytes
        words = [f"w{n}" for n in range(caller.results)]
        words += [f"data{number}{n}" for n in range(caller.data)]
        self._size = kind.size if kind.size < 4 else 4 * len(words)
        space = {Space.GLOBAL: ".global", Space.LDS: ".shared", Space.SCRATCH: ".local"}[kind.space]
        if (caller.is_coherent or caller.keeps_order) and kind.space is Space.GLOBAL:
            space = f".volatile{space}"
        self._move = Move(kind.request is Request.LOAD, self._size, words, space)

    def lines(self) -> Iterator[str]:
        kind, half = self._kind, self._number
        yield "{"
        if kind.space is Space.GLOBAL:
            yield f"add.s64 address, address{half}, constant;"
        else:
            yield f"add.s32 n, address{half}, constant; cvt.u64.u32 address, n;"
        yield f"mov.b32 length, length{half};"
        if self._caller.ends_quietly:  # only the bytes before the end count
            yield f"ld.u32 m, [parameters+{abi.offset_of('lds_bytes')}]; min.u32 n, n, m;"
            yield f"sub.u32 m, m, n; min.u32 m, m, length; and.b32 length, m, {-min(kind.size, 4)};"
        is_interleaved = kind.space is Space.SCRATCH and not self._local_bytes
        if kind.request <= Request.STORE and not is_interleaved:
            yield "setp.ne.u32 active, length, 0;"
            yield from self._locate()
            yield f"setp.eq.and.u32 here, length, {self._size}, here;"
            yield from self._if_any_misses("SERVE")
            yield from self._move.lines(bool(self._caller.keeps_order))
            yield "bra.uni DONE; SERVE:"
        yield from self._serve()
        yield "DONE:"
        for n in range(self._caller.results):
            yield f"st.param.b32 [result+{4 * (half * self._caller.results + n)}], w{n};"
        yield "}"

    @staticmethod
    def _if_any_misses(label: str, when: str = "@p") -> Iterator[str]:
        yield "not.pred p, here; and.pred p, p, active; vote.sync.any.pred p, p, -1;"
        yield f"{when} bra.uni {label};"

    def _in_entry(self, entry: str, space: str) -> Iterator[str]:
        """Sets `here` if the access lies within the entry's mapping, and `at` to its pointer."""
        field = {name: f"[{entry}+{at}]" for name, at in abi.offsets("rukh_entry").items()}
        yield f"ld{space}.u64 x, {field['start']}; sub.u64 x, address, x;"
        yield f"ld{space}.u64 at, {field['size']}; setp.lt.u64 here, x, at; sub.u64 at, at, x;"
        yield f"setp.ge.and.u64 here, at, {self._size}, here;"
        yield f"ld{space}.u64 at, {field['pointer']}; add.u64 at, at, x;"

    def _locate(self) -> Iterator[str]:
        if self._kind.space is Space.GLOBAL:
            yield "setp.eq.u32 p, entry, 0; @p bra.uni SEARCH;"
            yield "cvt.u64.u32 y, entry; add.u64 y, y, parameters;"
            yield from self._in_entry("y", "")
            yield from self._if_any_misses("FOUND", "@!p")
            yield f"SEARCH: ld.u64 y, [parameters+{abi.offset_of('map')}];"
            yield f"ld.u32 n, [parameters+{abi.offset_of('mappings')}];"
            yield search("y", "n", "address")
            yield from self._in_entry("y", ".global")
            yield f"ld.global.u32 n, [y+{abi.offsets('rukh_entry')['requests']}];"
            yield f"and.b32 n, n, {1 << self._kind.request}; setp.ne.and.u32 here, n, 0, here;"
            yield "FOUND:"
            return
        if self._kind.space is Space.LDS:
            yield f"ld.u32 n, [parameters+{abi.offset_of('lds_bytes')}]; cvt.u64.u32 x, n;"
            yield "mov.u64 at, lds;"
        else:
            yield f"mov.u64 x, {self._local_bytes}; cvt.u64.u32 at, frames;"
            yield f"add.u64 at, at, {abi.local_scratch(self._kind.half, self._local_bytes)};"
        yield f"add.u64 y, address, {self._size}; setp.le.u64 here, y, x; add.u64 at, at, address;"

    def _serve(self) -> Iterator[str]:
        frame, half = self._number * sizeof(abi.Frame), self._number

        def field(name: str, word: int = 0) -> str:
            return f"[frames+{frame + FRAME_OFFSETS[name] + 4 * word}]"

        yield from (
            f"st.local.b32 {field('data', n)}, data{half}{n};" for n in range(self._caller.data)
        )
        words = {"kind": self._kind.pack(), "site": "site", "length": "length"}
        yield from (f"st.local.b32 {field(name)}, {value};" for name, value in words.items())
        yield from (f"st.local.b64 {field(name)}, {name};" for name in ("address", "parameters"))
        yield f"add.u32 n, frames, {frame}; st.local.b32 {field('frames')}, frames;"
        yield "call.uni serve, (n);"
        yield from (f"ld.local.b32 w{n}, {field('data', n)};" for n in range(self._caller.results))


def search(entry: str, count: str, address: str) -> str:
    """PTX that moves `entry` from the map's first to the last that starts at or below the address.

    It uses up `count`."""
    return f"""{{ .reg .pred t; .reg .b32 half; .reg .b64 start;
HALVE: shr.u32 half, {count}, 1; sub.u32 {count}, {count}, half;
mad.wide.u32 start, half, {abi.ENTRY_BYTES}, {entry}; ld.global.u64 start, [start];
setp.le.u64 t, start, {address}; @t mad.wide.u32 {entry}, half, {abi.ENTRY_BYTES}, {entry};
setp.gt.u32 t, {count}, 1; @t bra.uni HALVE; }}"""
