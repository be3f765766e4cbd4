"""Files in memory, made through libc.

Portable Pythons, such as conda-forge's, are built for a glibc so old that they lack
`os.memfd_create` and the constants of seals.
"""

import ctypes
import fcntl
import os

_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS = 1033
_F_SEAL_SHRINK, _F_SEAL_GROW, _F_SEAL_WRITE = 2, 4, 8

_memfd_create = ctypes.CDLL(None, use_errno=True).memfd_create


def create_memfd(name: str, may_be_sealed: bool = False) -> int:
    """The descriptor of a new, empty file, which is closed on exec."""
    flags = _MFD_CLOEXEC | (_MFD_ALLOW_SEALING if may_be_sealed else 0)
    descriptor: int = _memfd_create(name.encode(), flags)
    if descriptor < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return descriptor


def seal(descriptor: int) -> None:
    """Forbids any change to the file's size or contents."""
    fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_GROW | _F_SEAL_WRITE)
