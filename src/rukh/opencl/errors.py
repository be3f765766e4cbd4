"""The runtime's error, which carries the code that OpenCL's C interface returns."""

from rukh.errors import RukhError
from rukh.opencl import cl


class OpenClError(RukhError):
    """It has a message only where the code alone would leave the user guessing."""

    def __init__(self, code: int, message: str = "") -> None:
        super().__init__(message)
        self.code = code


def require(condition: object, code: int = cl.INVALID_VALUE) -> None:
    if not condition:
        raise OpenClError(code)
