"""Seeded random Python functions, and arguments for them.

Arithmetic is done only on small multiples of 1/4, so that no fixed-width type wraps or rounds.
Numbers at the edges of their types are compared and searched for. The language departs from Python
on purpose in `~` on a boolean, and in that a list is also a tuple, so neither is generated.
"""

import random

import numpy as np

_WHOLE = [0, 1, 2**24, 2**24 + 1, 2**31 - 1, 2**31, 2**32 - 1, 2**53, 2**53 + 1, 2**63 - 1, 2**63]
_EDGES = [*_WHOLE, *(-n for n in _WHOLE), 2**64 - 1]
_FLOAT_EDGES = [*map(float, _EDGES), 0.5, np.inf, -np.inf, np.nan]
_QUARTERS = [n / 4 for n in range(-10, 11)]


def _integer_edges(dtype):
    return dtype, [n for n in _EDGES if np.iinfo(dtype).min <= n <= np.iinfo(dtype).max]


SMALL = {
    "a": ("int32", range(-4, 5)),
    "b": ("int64", range(-4, 5)),
    "u": ("uint8", range(5)),
    "p": ("bool", [False, True]),
    "x": ("float32", _QUARTERS),
    "y": ("float64", _QUARTERS),
}
LARGE = {
    **{name: _integer_edges(name) for name in ("int32", "uint32", "int64", "uint64")},
    **{name: (name, _FLOAT_EDGES) for name in ("float32", "float64")},
}
PARAMETERS = SMALL | LARGE

PRELUDE = """\
import functools, operator
from typing import NamedTuple
import numpy as np

LIST = [5, 2, -1]
TUPLE = (5, 2, -1)
DICT = {0: 3, 2: -1, 5: 4}
SET = {0, 2, -3}
TABLE = np.array([3, -1, 4, 1, -5])
GRID = np.arange(12).reshape(3, 4)
ADDERS = [lambda v, k=k: v + k for k in range(3)]
LATE = [lambda v: v + k for k in range(3)]

class Pair(NamedTuple):
    first: int
    second: int = 7

class Offset:
    def __init__(self, by): self.by = by
    def __call__(self, v): return v + self.by
    @property
    def twice(self): return 2 * self.by

def shifted(v, by=2, *more, sign=1):
    return (v + by + sum(more)) * sign

def extended(items, v):
    if len(items) < 9:
        items += [v]
    return len(items)
"""

# In a form, a capital in angle brackets is a hole: an integer, a number, a condition, a sequence,
# an edge value, an index, a constant, a relation or a variable that holds a sequence.
_COMMON = {
    "I": [
        *("(<I> + <I>)", "(<I> - <I>)", "(<I> * <K>)", "(<I> // <K>)", "(<I> % <K>)", "(-<I>)"),
        *("(<I> // (<I> or 3))", "(<I> % (<I> or -2))", "(<I> & <I>)", "(<I> ^ <I>)", "abs(<I>)"),
        *("(<I> >> 1)", "(<I> if <C> else <I>)", "(<I> and <I>)", "(<I> or <I>)", "int(<N>)"),
        *("round(<N>)", "min(<I>, <I>)", "max(<S>)", "sum(<S>)", "len(<S>)", "(<C> + <C>)"),
        *("<S>[<X>]", "<S>[<X>]", "int(TABLE[<X>])", "int(GRID[<X>, <X>])", "divmod(<I>, 3)[-1]"),
        *("shifted(<I>)", "shifted(<I>, <I>, <I>, sign=-1)", "shifted(*<S>)", "Pair(<I>).second"),
        *("ADDERS[<K> % 3](<I>)", "LATE[0](<I>)", "Offset(<I>)(<I>)", "Offset(<I>).twice"),
        *("[lambda: k + <I> for k in <S>][0]()", "[lambda k=k: k for k in <S>][-1]()"),
        *("(lambda i, j=<I>: i - j)(<I>)", "g(<I>)", "sum(k * <K> for k in <S>)", "DICT[2]"),
        *("functools.reduce(operator.sub, <S>)", "sum(i * k for i, k in enumerate(<S>))"),
        *("next(iter(<S>))", "sum(map(shifted, <S>))", "Pair(<I>, <I>)[<X>]"),
    ],
    "N": [
        *("<I>", "(<N> + <N>)", "(<N> - <N>)", "(<N> * <K>)", "(<I> / 4)", "abs(<N>)", "(-<N>)"),
        *("float(<N>)", "min(<N>, <N>)", "max(<N>, <N>, <N>)", "(<N> if <C> else <N>)"),
        *("(<N> or <N>)", "(<N>, <N>, <N>)[<X>]", "shifted(<N>, by=<N>)"),
    ],
    "C": [
        *("(<N> <R> <N>)", "(<N> <R> <N> <R> <N>)", "(<E> <R> <E>)", "(<E> <R> <E>)"),
        *("(<E> <R> <N>)", "(<E> in (<E>, <E>))", "([<E>, <I>] == [<E>, <I>])", "(not <N>)"),
        *("(<C> and <C>)", "(<C> or <C>)", "(<C> ^ <C>)", "(<N> in <S>)", "(<I> not in SET)"),
        *("(<N> in DICT)", "(<I> in range(-1, 4, 2))", "([5, <I>, -1] == LIST)", "bool(<S>)"),
        *("((5, <I>, -1) != TUPLE)", "any(k > <N> for k in <S>)", "all(<S>)", "(<I> is None)"),
        *("(max(int32, float32) <R> <E>)", "(min(int32, uint32) <R> <E>)"),
    ],
    "S": [
        *("[<I>, <I>, <I>]", "(<I>, <I>, <I>)", "[k + <I> for k in <S>]", "<S>[::-1]", "<S>[-2:]"),
        *("list(<S>)", "tuple(<S>)", "[*<S>, <I>]", "(<S> * 2)", "list(reversed(<S>))"),
        "[i - k for i, k in zip(<S>, <S>)]",
    ],
    "X": ["<K>", "(<I> % 3)", "(<I> % 3 - 3)", "(<I> % 2 - 1)", "(u % 3)", "(-<C>)"],
}
# These are often refused, or raise in Python.
_RARE = {
    "I": [
        *("len(set(<S>))", "len({<I>, <I>})", "DICT.get(<I>, 0)", "<S>.count(<I>)", "DICT[<I>]"),
        *("sorted(<S>)[0]", "extended(<V>, <I>)", "(<I> // <I>)", "<S>[<I>]", "int(TABLE[<I>])"),
        *("len(str(<I>))", "len(repr(<I>))", "len(f'{<I>}')", "<I>.bit_length()", "hash(<I>)"),
        *("max(<S>, key=abs)", "len(dict.fromkeys(<S>))", "len([k for k in <S> if k])"),
        *("<S>.index(<I>)", "len(range(<I>))", "getattr(<I>, 'real', 9)", "pow(<I>, 2, 5)"),
    ],
    "N": ["(<N> // 2)", "(<N> % 2)", "round(<N>, 1)", "sum(<S>, 0.5)"],
    "C": [
        *("isinstance(<N>, int)", "isinstance(<N>, (float, bool))", "(type(<N>) is int)"),
        *("isinstance(<S>, list)", "(type(<S>) is tuple)", "(type(<S>) == list)"),
        *("(<S> == <S>)", "(<S> != <S>)", "(<S> < <S>)", "(<V> is <V>)", "(<C> is True)"),
        *("hasattr(<S>, 'append')", "(<N> == None)", "callable(<N>)", "np.isscalar(<N>)"),
    ],
    "S": ["(list(<S>) + list(<S>))", "(<S> if <C> else <S>)", "<S>[<X>:]", "sorted(<S>)"],
    "X": ["<I>"],
}
_LEAVES = {
    "I": ["a", "a", "b", "int(u)", "i", "j", "<K>"],
    "N": ["a", "b", "x", "y", "v", "1.5", "<K>"],
    "C": ["p", "(a < b)", "(x >= u)"],
    "S": ["s", "t", "LIST", "TUPLE", "[a, b, 2]"],
    "X": ["0", "-1", "(a % 2 - 1)"],
    "E": [*LARGE, *LARGE, "16777217", "2**53 + 1", "-1", "2**64", "16777216.0"],
    "K": ["-2", "-1", "1", "2"],
    "R": ["==", "!=", "<", "<=", ">", ">="],
    "V": ["s", "t"],
}
_STATEMENTS = [
    *("i = <I> % 50", "j = <I> % 50 - 25", "i, j = j, <I> % 9", "v = max(-99, min(<N>, 99))"),
    *("i += <K>", "v -= x", "s = [<I> % 9, j, i]", "t = s", "s, t = t, s", "i, *t = [<I> % 9, *s]"),
    *("g = lambda k, by=<I>: k + by - i", "def g(k, j=j): return k - j if k > i else i"),
]
# Growth is limited, or a loop over the list would never end.
_RARE_STATEMENTS = [
    *("if len(s) < 9: s += [<I>]", "if len(t) < 9: t += (1,)", "if len(s) < 9: s *= 2"),
    *("if len(s) < 9: s.append(1)", "t = <S>", "s[0] = <I>"),
]
_HEADS = [
    "if <C>:",
    "if <N>:",
    "for n in range(<I> % 4):",
    "for j in <S>:",
    "for i in range(a, b):",
]


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def filled(self, form, depth):
        for hole in _LEAVES:
            form = form.replace(f"<{hole}>", f"\0{hole}")
        first, *others = form.split("\0")
        return first + "".join(self.expression(part[0], depth) + part[1:] for part in others)

    def expression(self, hole, depth):
        if hole not in _COMMON or depth == 0 or self.random.random() < 0.25:
            return self.filled(self.random.choice(_LEAVES[hole]), 0)
        forms = _RARE if self.random.random() < 0.025 else _COMMON
        return self.filled(self.random.choice(forms[hole]), depth - 1)

    def block(self, depth, in_loop=False):
        lines = []
        for _ in range(self.random.randint(1, depth + 2)):
            draw = self.random.random()
            if depth and draw < 0.3:
                head = self.filled(self.random.choice(_HEADS), 1)
                lines += [head, *self.block(depth - 1, in_loop or head.startswith("for"))]
                if self.random.random() < 0.4:
                    lines += ["else:", *self.block(depth - 1, in_loop)]
            elif draw > 0.92:
                exits = ["break", "continue"] if in_loop else ["return <I>, <N>, <C>"]
                lines.append(self.filled(f"if <C>: {self.random.choice(exits)}", 1))
            else:
                forms = _RARE_STATEMENTS if draw > 0.87 else _STATEMENTS
                lines.append(self.filled(self.random.choice(forms), 2))
        return [f"    {line}" for line in lines]


def source(seed):
    """The text of `function`, which uses the names of `PRELUDE` and returns three numbers."""
    writer = _Writer(seed)
    lines = [
        f"def function({', '.join(PARAMETERS)}):",
        "    i, j, v, s, t, g = a, 1, x, [a, 2, b], [1, b, 0], shifted",
        *writer.block(2),
        writer.filled("    return <I> + i - j + sum(s) - t[-1], <N> + v, <C>\n", 3),
    ]
    return "\n".join(lines)


def arguments(seed, count):
    """An array of `count` values for each parameter."""
    choices = random.Random(seed).choices
    return [np.array(choices(values, k=count), dtype) for dtype, values in PARAMETERS.values()]
