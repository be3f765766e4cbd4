"""The handlers that were built with the package, so that a first run need not compile them."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgpack

from rukh.cache import digest
from rukh.llvm.backend import source_digest
from rukh.llvm.host import Host
from rukh.settings import HostCode
from rukh.targets import TARGETS

if TYPE_CHECKING:
    from rukh.isa.operands import Form

FOLDER = Path(__file__).parent
# Everything that decides what LLVM IR a key stands for, from the root of the package.
SOURCES: tuple[str, ...] = ("targets/*.py", "ir/*.py", "isa/**/*.py", "analysis/*.py")
SOURCES += ("engine/native/*.h", "engine/cpu/**/*.py", "engine/cpu/native/*.h")
SOURCES += ("isa/tables/*.tsv", "engine/startup.py")  # which kernels' images depend on too


def path_of(level: HostCode) -> Path:
    return FOLDER / f"handlers-{level}.pack"


def version() -> bytes:
    return source_digest(*SOURCES)


def key_of(form: "Form") -> bytes:
    """Targets with one instruction set share it."""
    return digest(repr(form._replace(target=TARGETS[form.target].isa.value)).encode())


def symbol_of(name: bytes) -> str:
    return f"handler_{name.hex()}"


class Pack(NamedTuple):
    version: bytes
    triple: str
    names: dict[bytes, bytes]  # the digest of each handler's IR, by its form's key
    code: bytes  # an object file

    def write(self, path: Path) -> None:
        path.write_bytes(msgpack.packb(self))


def pack_for(host: Host) -> Pack | None:
    """The widest that the host can run, of those built from today's source by this llvmlite."""
    for path in filter(Path.exists, map(path_of, host.levels)):
        pack = Pack(*msgpack.unpackb(path.read_bytes()))
        if (pack.triple, pack.version) == (host.triple, version()):
            return pack
    return None
