"""Build options. Only those named here reach clang, each as one argument."""

import os
import re
import shlex
from dataclasses import dataclass
from typing import NamedTuple

from rukh.opencl.compiler.errors import OptionError

MAX_OPTION_CHARACTERS = 100_000  # Linux takes no argument of over 128 KiB

_MATH = {
    "-cl-fast-relaxed-math",
    "-cl-finite-math-only",
    "-cl-no-signed-zeros",
    "-cl-unsafe-math-optimizations",
}
_PASSED = _MATH | {
    "-cl-fp32-correctly-rounded-divide-sqrt",
    "-cl-kernel-arg-info",
    "-cl-mad-enable",
    "-cl-single-precision-constant",
    "-g",
    "-w",
}
# Hints that need not be taken. The link option's other spelling is that of OpenCL 1.2.
_HINTS = {"-cl-no-signed-zeroes", "-cl-no-subgroup-ifp"}
_ALWAYS_ON = {"-cl-strict-aliasing", "-cl-uniform-work-group-size"}
_FLUSH = "-cl-denorms-are-zero"
_LEVELS = {"-cl-opt-disable": False, "-O0": False, "-O1": True, "-O2": True, "-O3": True}
_STANDARDS = {f"-cl-std=CL{version}": version for version in ("1.0", "1.1", "1.2", "2.0", "3.0")}
_WARNING = re.compile(r"-W(error=|no-error=)?[a-z#][a-z0-9+-]*")
_MACRO = re.compile(r"[A-Za-z_]\w*([=(].*)?", re.ASCII)


class Generation(NamedTuple):
    """The options that take effect when code is generated, and so hold for a whole program."""

    optimize: bool = True
    flush: bool = False  # whether subnormal floats count as zero


@dataclass(frozen=True)
class Options:
    arguments: tuple[str, ...]  # for clang
    standard: str
    generation: Generation


def _words(options: str) -> list[str]:
    if len(options) > MAX_OPTION_CHARACTERS:
        raise OptionError(f"error: the options have over {MAX_OPTION_CHARACTERS:,} characters\n")
    if "\0" in options:
        raise OptionError("error: the options hold a null character\n")
    try:
        return shlex.split(options)
    except ValueError as error:
        raise OptionError(f"error: the options cannot be read: {str(error).lower()}\n") from None


def _with_value(flag: str, value: str, directory: str) -> str:
    if flag == "-I" and value:
        return flag + os.path.join(directory, value)
    if flag == "-I" or not _MACRO.fullmatch(value):
        wanted = "a folder" if flag == "-I" else "a macro's name"
        raise OptionError(f"error: the option {flag} needs {wanted}, not {value!r}\n")
    return flag + value


def compile_options(options: str, directory: str) -> Options:
    arguments, standard, optimize, flush = [], "1.2", True, False
    directory, words = os.path.abspath(directory), iter(_words(options))
    for word in words:
        if word.startswith(("-D", "-U", "-I")):
            arguments.append(_with_value(word[:2], word[2:] or next(words, ""), directory))
        elif word in _PASSED or _WARNING.fullmatch(word):
            arguments.append(word)
        elif word in _STANDARDS:
            standard = _STANDARDS[word]
        elif word in _LEVELS:
            optimize = _LEVELS[word]
        elif word == _FLUSH:
            flush = True
        elif word not in _HINTS | _ALWAYS_ON:
            raise OptionError(f"error: there is no build option {word!r}\n")
    return Options((*arguments, f"-I{directory}"), standard, Generation(optimize, flush))


def makes_library(options: str) -> bool:
    """Checks the options of a link. Those for math only permit, and change nothing."""
    words = set(_words(options))
    unknown = words - _MATH - _HINTS - {_FLUSH, "-create-library", "-enable-link-options"}
    if unknown:
        raise OptionError(f"error: there is no link option {min(unknown)!r}\n")
    if "-enable-link-options" in words and "-create-library" not in words:
        raise OptionError("error: -enable-link-options needs -create-library\n")
    return "-create-library" in words
