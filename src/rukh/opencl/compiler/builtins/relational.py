"""Comparisons, and choices among bits, lanes and vectors."""

import operator
from functools import reduce
from typing import Any

from rukh import lang, math
from rukh.lang import bitcast, integer_type
from rukh.opencl.compiler.builtins.registry import builtin, each_lane, lanes, lanewise

_TESTS = {
    "isequal": operator.eq,
    "isnotequal": operator.ne,
    "isgreater": operator.gt,
    "isgreaterequal": operator.ge,
    "isless": operator.lt,
    "islessequal": operator.le,
    "islessgreater": lambda x, y: (x < y) | (x > y),
    "isordered": lambda x, y: (x == x) & (y == y),
    "isunordered": lambda x, y: (x != x) | (y != y),
    **{name: getattr(math, name) for name in ("isfinite", "isinf", "isnan", "isnormal", "signbit")},
}
for _name, _test in _TESTS.items():
    lanewise(_name)(_test)

builtin("any")(lambda x: reduce(operator.or_, lanes(x)) < 0)
builtin("all")(lambda x: reduce(operator.and_, lanes(x)) < 0)


@lanewise()
def bitselect(no: Any, yes: Any, mask: Any) -> Any:
    a, b, c = (bitcast(x, integer_type(x.bits)) for x in (no, yes, mask))
    return bitcast(a & ~c | b & c, no.dtype)


@builtin()
def select(no: Any, yes: Any, condition: Any) -> Any:
    """A scalar is tested against zero, and a lane by its top bit."""
    if isinstance(condition, tuple):
        condition = tuple(integer_type(lane.bits, signed=True)(lane) < 0 for lane in condition)
    return each_lane(lang.select, condition, yes, no)


@builtin()
def shuffle(x: tuple[Any, ...], mask: tuple[Any, ...]) -> Any:
    def pick(index: Any) -> Any:
        left = x
        while len(left) > 1:
            half = len(left) // 2
            left = lang.select(index & half != 0, left[half:], left[:half])
        return left[0]

    return tuple(map(pick, mask))


builtin("shuffle2")(lambda x, y, mask: shuffle(x + y, mask))
