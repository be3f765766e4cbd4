"""Makes users' text safe to print: a name or a path must not drive the terminal or forge a line."""

import sys
import unicodedata
from contextlib import suppress

_LONGEST_QUOTED = 100


def printable(text: object) -> str:
    """The text on one line, with control characters escaped as Python writes them."""
    whole = str(text)
    return whole if whole.isprintable() else "".join(map(_escaped, whole))


def printable_lines(message: object) -> str:
    """A message that may have several lines, with every other control character escaped.

    Lines after the first are indented, so that none can pass for the start of another message.
    """
    first, *others = map(printable, str(message).expandtabs().split("\n"))
    return "\n".join([first, *(line if line[:1] in ("", " ") else f"  {line}" for line in others)])


def say(message: object, is_uncaptured: bool = False) -> None:
    """Prints a diagnostic in one write on the standard error, unless that is closed.

    `is_uncaptured` passes by whatever has replaced `sys.stderr`, such as pytest's capture."""
    if stream := sys.__stderr__ if is_uncaptured else sys.stderr:
        with suppress(OSError, ValueError):
            print(f"rukh: {printable_lines(message)}\n", end="", file=stream, flush=True)


def quoted(value: object) -> str:
    """The `repr` of a value that a user gave, cut short if it is long."""
    text = repr(value)
    return text if len(text) <= _LONGEST_QUOTED else f"{text[:_LONGEST_QUOTED]}..."


def _escaped(character: str) -> str:
    if character.isprintable() or unicodedata.category(character) == "Zs":  # a kind of space
        return character
    return character.encode("unicode_escape").decode()
