"""The table of references: what each mnemonic should give, written from AMD's manuals.

A reference is a function of Python numbers. It returns the exact result, and the harness wraps,
saturates or rounds that to the result's type.

Its signature reads `results = operands`. Besides the names of types, it has `T` for the type that
the mnemonic ends in, `c` for SCC or a lane's bit of VCC, `old` for the destination's earlier value,
`k` for a literal, and `imm` and `uimm` for SOPK's immediate. A function with a parameter `the` is
told about its surroundings.
"""

import inspect
import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import cache, cached_property


@dataclass(frozen=True)
class Reference:
    pattern: re.Pattern
    signature: str
    function: Callable
    majors: Container[int] = range(6, 13)
    saturates: bool = False  # whether an integer instruction takes `clamp`
    subnormals: str = "mode"  # or "keep" or "flush"

    @cached_property
    def asks(self):
        return "the" in inspect.signature(self.function).parameters


_REFERENCES = []


def define(pattern, signature, function=None, **options):
    """Also a decorator."""
    if function is None:
        return lambda function: define(pattern, signature, function, **options)
    _REFERENCES.append(Reference(re.compile(pattern), signature, function, **options))
    return function


def find(name, major):
    """A packed instruction has the reference of the plain one, unless it has its own."""
    name = re.sub("^v_cmps?x?_", "v_cmp_", name)
    for candidate in (name, re.sub("^v_pk_(?!mov)", "v_", name)):
        found = [reference for reference in _matching(candidate) if major in reference.majors]
        if found:
            (reference,) = found
            return reference
    return None


@cache
def _matching(name):
    return [reference for reference in _REFERENCES if reference.pattern.fullmatch(name)]
