"""The process that compiles kernels for the card, and what it says to the engine's.

Both write tuples with `marshal`. The engine sends a `Job`. The compiler then sends `READ` and
`STEP` messages, each of which is answered, and at last one that ends the job.
"""

import marshal
import os
import select
import sys
import threading
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

from rukh.analysis.graph import Untranslatable
from rukh.analysis.hints import ir_of
from rukh.engine.cuda.driver import Card, open_card
from rukh.engine.cuda.ptx import to_ptx
from rukh.engine.cuda.translation import Variant
from rukh.engine.cuda.translator import Translator
from rukh.engine.notices import Notices
from rukh.errors import RukhError
from rukh.isa.mode import Exact
from rukh.memory.space import Memory, Permission
from rukh.targets import TARGETS

READ, STEP, COMPILED, UNTRANSLATABLE, FAILED = range(5)
STEPS = "translating", "LLVM", "NVIDIA's assembler"


class Job(NamedTuple):
    target: tuple[str, bool, int]  # its name, whether it has SRAM ECC, and its clock
    address: int
    descriptor: bytes
    exact: int
    variant: tuple[int | None, ...]


class Compiled(NamedTuple):
    image: bytes | str  # or PTX, if the card admits only one process
    translation: tuple[Any, ...]
    approximate: list[str]
    doubts: list[str]
    illegal: list[tuple[int, int]]  # instructions, by their distance from the entry and their MODE


def plain(value: Any) -> Any:
    """The same, in the built-in types that `marshal` takes."""
    if isinstance(value, tuple | list):
        return tuple(map(plain, value))
    return int(value) if isinstance(value, int) and not isinstance(value, bool) else value


class Channel(NamedTuple):
    incoming: BinaryIO
    outgoing: BinaryIO

    def send(self, *message: object) -> None:
        self.outgoing.write(marshal.dumps(plain(message)))
        self.outgoing.flush()

    def receive(self) -> Any:
        return marshal.load(self.incoming)

    def ask(self, *message: object) -> Any:
        self.send(*message)
        return self.receive()[0]


class _EnginesMemory(Memory):
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def read_some(self, address: int, size: int, permission: Permission = Permission.READ) -> bytes:
        return bytes(self._channel.ask(READ, address, size, permission))


def _compile(job: Job, channel: Channel, card: Future[Card]) -> Compiled:
    name, sramecc, clock_mhz = job.target
    target = replace(TARGETS[name], sramecc=sramecc, clock_mhz=clock_mhz)
    memory = _EnginesMemory(channel)
    kernel = Translator(memory, target, job.address, job.descriptor, Notices(), Exact(job.exact))
    translation, text = kernel.translate(Variant._make(job.variant))
    channel.ask(STEP, 1)
    ptx = to_ptx(text, kernel.wave_size, translation.local_bytes)
    channel.ask(STEP, 2)
    image = ptx if card.exception() else card.result().assemble(ptx)
    insts = kernel.structure.graph.insts
    illegal = [(at.pc - kernel.entry, at.mode) for at, inst in insts.items() if not ir_of(inst)]
    return Compiled(image, translation, *kernel.approximations(), illegal)


def _end_with_the_engine() -> None:
    """A step can take minutes, and its result is of no use once the engine's process has gone."""
    closed = select.poll()
    closed.register(sys.stdin, select.POLLHUP)
    closed.poll()
    os._exit(0)


def main() -> None:
    threading.Thread(target=_end_with_the_engine, daemon=True).start()
    channel = Channel(sys.stdin.buffer, os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)
    card = ThreadPoolExecutor().submit(open_card)
    with suppress(EOFError, BrokenPipeError):  # the engine has gone
        while True:
            job = Job(*channel.receive())
            try:
                ending: tuple[int, object] = COMPILED, _compile(job, channel, card)
            except Untranslatable as error:
                ending = UNTRANSLATABLE, str(error)
            except Exception as error:  # the dispatch is to fail with it
                ending = (
                    FAILED,
                    str(error) if isinstance(error, RukhError) else traceback.format_exc(),
                )
            channel.send(*ending)


if __name__ == "__main__":
    main()
