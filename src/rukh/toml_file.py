"""Reads the TOML that users supply. Errors leave naming the file to the caller."""

import os
import re
import tomllib
from typing import Any

from rukh.errors import RukhError

MAX_BYTES = 1 << 20

# tomllib takes quadratic time over a key of very many parts.
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){64}""")


def parse_toml(text: str) -> dict[str, Any]:
    if _LONG_KEY.search(text):
        raise RukhError("it is nested too deeply")
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise RukhError(f"it is not TOML: {error}") from None
    except RecursionError:
        raise RukhError("it is nested too deeply") from None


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
