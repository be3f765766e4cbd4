"""A program in each of its states, as a binary, and what it says about its kernels.

An executable's binary is a code object. An object's or a library's has `RUKHCLBC`, the format's
version (1) in 4 little-endian bytes, the 16-byte BLAKE2b digest of the rest, and then in
MessagePack `[cl_program_binary_type, target, [optimise, flush], [bitcode, ...]]`.
"""

import struct
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any

import msgpack

from rukh.cache import digest
from rukh.codeobj.code_object import CodeObject
from rukh.codeobj.metadata import Record
from rukh.errors import CodeObjectError
from rukh.opencl.compiler.errors import BinaryError
from rukh.opencl.compiler.options import Generation
from rukh.targets import TARGETS

# Code that prints has this symbol. Its number is the version of the records that the code writes.
PRINTF_ANCHOR = "__rukh_printf_1"

_MAGIC, _VERSION = b"RUKHCLBC", 1
_HEADER = struct.Struct("<8sI16s")  # the magic, the version, and a digest of the rest


class Kind(IntEnum):
    """The values are those of cl_program_binary_type."""

    OBJECT = 1
    LIBRARY = 2
    EXECUTABLE = 4


@dataclass(frozen=True)
class ArgumentInfo:
    name: str  # empty unless the program was built with -cl-kernel-arg-info
    type_name: str
    address_space: str  # global, constant, local or private
    qualifiers: frozenset[str]  # some of const, restrict and volatile
    access: str = ""  # an image's: read_only, write_only or read_write


@dataclass(frozen=True)
class KernelInfo:
    arguments: tuple[ArgumentInfo, ...]  # without the hidden ones
    attributes: str


def _argument_info(record: Record) -> ArgumentInfo:
    space = str(record.get(".address_space", "private"))
    qualifiers = {name for name in ("const", "restrict", "volatile") if record.get(f".is_{name}")}
    name, type_name = (str(record.get(key, "")) for key in (".name", ".type_name"))
    if record.get(".value_kind") == "image":
        access = str(record.get(".access", "read_only"))
        return ArgumentInfo(name, type_name, "global", frozenset(), access)
    return ArgumentInfo(name, type_name, space, frozenset(qualifiers))


def _attribute(name: str, value: Any) -> str:
    return f"{name}({','.join(map(str, value)) if isinstance(value, list) else value})"


def _kernel_info(code: CodeObject, name: str) -> KernelInfo:
    record = code.record(name)
    arguments = zip(code.kernel(name).arguments, record.get(".args", []), strict=True)
    attributes = {
        "reqd_work_group_size": record.get(".reqd_workgroup_size"),
        "work_group_size_hint": record.get(".workgroup_size_hint"),
        "vec_type_hint": record.get(".vec_type_hint"),
    }
    return KernelInfo(
        tuple(_argument_info(facts) for argument, facts in arguments if not argument.hidden),
        " ".join(_attribute(*pair) for pair in attributes.items() if pair[1]),
    )


@dataclass(frozen=True)
class Compiled:
    kind: Kind
    target: str
    code: bytes = field(default=b"", repr=False)  # an executable's code object
    units: tuple[bytes, ...] = field(default=(), repr=False)  # the others' modules of bitcode
    generation: Generation = field(default_factory=Generation)
    log: str = ""

    @cached_property
    def binary(self) -> bytes:
        """What `load` takes."""
        if self.kind is Kind.EXECUTABLE:
            return self.code
        body: bytes = msgpack.packb([self.kind, self.target, self.generation, self.units])
        return _HEADER.pack(_MAGIC, _VERSION, digest(body)) + body

    @cached_property
    def code_object(self) -> CodeObject:
        return CodeObject(self.code)

    @cached_property
    def kernels(self) -> dict[str, KernelInfo]:
        """An executable's, in the order of the source."""
        return {
            name: _kernel_info(self.code_object, name) for name in self.code_object.kernel_names
        }


def _load_bitcode(binary: bytes) -> Compiled:
    _, version, check = _HEADER.unpack_from(binary)
    if version != _VERSION:
        raise BinaryError(f"the binary has format {version}, and this Rukh reads {_VERSION}")
    body = binary[_HEADER.size :]
    if check != digest(body):
        raise BinaryError("the binary is damaged")
    kind, target, generation, units = msgpack.unpackb(body)
    return Compiled(Kind(kind), target, units=tuple(units), generation=Generation(*generation))


def _load_executable(binary: bytes, target: str) -> Compiled:
    code = CodeObject(binary)
    hidden = {
        argument.kind for name in code.kernel_names for argument in code.kernel(name).arguments
    }
    if "hidden_printf_buffer" in hidden and PRINTF_ANCHOR not in code.symbols:
        raise BinaryError("the binary calls the printf of another compiler; build it from source")
    made_for = code.target.processor
    suits = made_for == TARGETS[target].generic
    return Compiled(Kind.EXECUTABLE, target if suits else made_for, code=binary)


def load(binary: bytes, target: str) -> Compiled:
    """From a program's `binary`, or any code object."""
    if binary.startswith(_MAGIC) and len(binary) >= _HEADER.size:
        program = _load_bitcode(binary)
    else:
        try:
            program = _load_executable(binary, target)
        except CodeObjectError as error:
            raise BinaryError(str(error)) from None
    if program.target != target:
        raise BinaryError(f"the binary is for {program.target}, not {target}")
    return program
