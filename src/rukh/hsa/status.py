"""The runtime's error, which carries the status that HSA's C interface would return."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from rukh.errors import RukhError
from rukh.limits import LimitReached


class Status(IntEnum):
    """Named as in `hsa.h` and `hsa_ext_amd.h`, without `HSA_STATUS_ERROR_`."""

    ERROR = 0x1000
    INVALID_ARGUMENT = 0x1001
    INVALID_QUEUE_CREATION = 0x1002
    INVALID_ALLOCATION = 0x1003
    INVALID_AGENT = 0x1004
    INVALID_REGION = 0x1005
    INVALID_SIGNAL = 0x1006
    INVALID_QUEUE = 0x1007
    OUT_OF_RESOURCES = 0x1008
    INVALID_PACKET_FORMAT = 0x1009
    RESOURCE_FREE = 0x100A
    NOT_INITIALIZED = 0x100B
    INCOMPATIBLE_ARGUMENTS = 0x100D
    INVALID_INDEX = 0x100E
    INVALID_ISA = 0x100F
    INVALID_CODE_OBJECT = 0x1010
    INVALID_EXECUTABLE = 0x1011
    FROZEN_EXECUTABLE = 0x1012
    INVALID_SYMBOL_NAME = 0x1013
    VARIABLE_ALREADY_DEFINED = 0x1014
    VARIABLE_UNDEFINED = 0x1015
    EXCEPTION = 0x1016
    INVALID_ISA_NAME = 0x1017
    INVALID_CODE_SYMBOL = 0x1018
    INVALID_EXECUTABLE_SYMBOL = 0x1019
    INVALID_FILE = 0x1020
    INVALID_CODE_OBJECT_READER = 0x1021
    INVALID_CACHE = 0x1022
    INVALID_WAVEFRONT = 0x1023
    INVALID_SIGNAL_GROUP = 0x1024
    INVALID_MEMORY_POOL = 40
    MEMORY_APERTURE_VIOLATION = 41
    ILLEGAL_INSTRUCTION = 42
    OUT_OF_REGISTERS = 45


class HsaError(RukhError):
    def __init__(self, message: str, status: Status = Status.ERROR) -> None:
        super().__init__(message)
        self.status = status


def require(condition: object, message: str, status: Status = Status.INVALID_ARGUMENT) -> None:
    if not condition:
        raise HsaError(message, status)


@contextmanager
def driver_call(
    purpose: str, status: Status = Status.ERROR, no_memory: str = "out of memory"
) -> Iterator[None]:
    """Turns the driver's refusal into an error that says what it was asked for."""
    try:
        yield
    except OSError as error:
        cause = error.strerror
        if error.errno == errno.ENOMEM and not isinstance(error, LimitReached):
            cause = no_memory
        raise HsaError(f"cannot {purpose}: {cause}", status) from error
