"""The handlers that were built with the package, so that a first run need not compile them."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgpack

from rukh.cache import digest
from rukh.llvm.backend import source_digest
from rukh.llvm.host import Host
from rukh.targets import TARGETS

if TYPE_CHECKING:
    from rukh.isa.operands import Form

PATH = Path(__file__).with_name("handlers.pack")
# Everything that decides what LLVM IR a key stands for, from the root of the package.
SOURCES: tuple[str, ...] = ("targets/*.py", "ir/*.py", "isa/**/*.py", "analysis/*.py")
SOURCES += ("engine/native/*.h", "engine/cpu/**/*.py", "engine/cpu/native/*.h")
SOURCES += ("isa/tables/*.tsv", "engine/startup.py")  # which kernels' images depend on too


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
    features: str  # that the host must have
    names: dict[bytes, bytes]  # the digest of each handler's IR, by its form's key
    code: bytes  # an object file

    def write(self, path: Path) -> None:
        path.write_bytes(msgpack.packb(self))


def pack_for(host: Host) -> Pack | None:
    """None if the source has changed since the package was built, or the host lacks something."""
    if not PATH.exists():
        return None
    pack = Pack(*msgpack.unpackb(PATH.read_bytes()))
    needed = [feature.removeprefix("+") for feature in pack.features.split(",") if feature]
    suits = pack.triple == host.triple and all(map(host.has, needed))
    return pack if suits and pack.version == version() else None
