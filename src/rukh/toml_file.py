"""Reads the TOML that users supply. Errors leave naming the file to the caller."""

import os
import re
import tomllib
from typing import Any

from rukh.errors import RukhError
from rukh.text import quoted

MAX_BYTES = 1 << 20
MAX_DIGITS = 100
MAX_DEPTH = 64

# tomllib takes quadratic time over a key of very many parts.
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){64}""")
_LINE_OF_ERROR = re.compile(r"\(at line (\d+), column \d+\)$")
_LONG_NUMBER = re.compile(r"(?<![0-9A-Fa-f_])[0-9A-Fa-f_]{80}")  # 100 digits are 84 in hexadecimal


def parse_toml(text: str) -> dict[str, Any]:
    if _LONG_KEY.search(text):
        raise RukhError("it is nested too deeply")
    try:
        document = tomllib.loads(text)
        _check_limits(document, 0)
    except tomllib.TOMLDecodeError as error:
        raise RukhError(f"it is not TOML: {error}{_faulty_line(text, str(error))}") from None
    except ValueError:  # ours, or Python's own at a few thousand digits
        number = _LONG_NUMBER.search(text)
        line = text.count("\n", 0, number.start() if number else 0) + 1
        raise RukhError(f"line {line} has a number of over {MAX_DIGITS} digits") from None
    except RecursionError:
        raise RukhError("it is nested too deeply") from None
    return document


def _check_limits(value: object, depth: int) -> None:
    """Python cannot print a huge integer, not even in an error about it."""
    if depth > MAX_DEPTH:
        raise RukhError("it is nested too deeply")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_limits(item, depth + 1)
    elif isinstance(value, int) and abs(value) >= 10**MAX_DIGITS:
        raise ValueError


def _faulty_line(text: str, message: str) -> str:
    """The line that tomllib's message is about, since that does not name a repeated key."""
    lines = text.split("\n")
    place = _LINE_OF_ERROR.search(message)
    line = lines[int(place[1]) - 1 if place else -1].strip()
    return f": {quoted(line)}" if line else ""


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise RukhError(f"it has over {MAX_BYTES >> 20} MiB")
        return parse_toml(data.decode("utf-8-sig"))
    except OSError as error:
        raise RukhError(f"it cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise RukhError("it is not UTF-8 text") from None
