"""Where a kernel could quietly differ from Python, it agrees, is refused, or traps."""

import dataclasses
import functools
import itertools
import math
import operator
from numbers import Integral
from types import FunctionType

import numpy as np
import pytest

import rukh
from rukh import lang

TABLE = np.array([10, 20, 30, 40])
GRID = np.arange(6).reshape(2, 3)
MASKED = np.ma.array([1, 2], mask=[False, True])
LIST = [5, 2]
ADDERS = [lambda v, k=k: v + k for k in range(3)]
A, B = np.array([[0, 1, 2, 2, -1], [0, 2, 2, -1, 1]], np.int32)
RELATIONS = operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge


def in_python(function, inputs):
    rows = [function(*row) for row in zip(*(x.tolist() for x in inputs), strict=True)]
    return tuple(map(np.array, zip(*rows, strict=True))) if type(rows[0]) is tuple else rows


@pytest.mark.parametrize("real", ["float16", "float32", "float64"])
@pytest.mark.parametrize("whole", ["int16", "int32", "uint32", "int64", "uint64"])
def test_integers_and_floats_compare_by_value(check, whole, real):
    def relations(n, x):
        pairs = (n, x), (x, n), (x, 16777217), (2**53 + 1, x), (x, 10**400)
        return tuple(holds(*pair) for pair in pairs for holds in RELATIONS)

    edges = [s * 2**e + d for s in (1, -1) for e in (11, 24, 31, 53, 63, 64) for d in (-1, 0, 1)]
    integers = [n for n in edges if np.iinfo(whole).min <= n <= np.iinfo(whole).max]
    n, x = zip(*itertools.product(integers, [*edges, 0.5, np.inf, np.nan]), strict=True)
    inputs = np.array(n, whole), np.array(x, np.float64).astype(real)
    check(relations, inputs, in_python(relations, inputs))


def test_an_integer_is_not_equal_to_the_float_that_it_rounds_to(check):
    inputs = np.int32([16777217, 16777216]), np.float32([16777216, 16777216])
    check(lambda n, x: n == x, inputs, [False, True])


def test_the_greater_of_an_integer_and_a_float_is_not_rounded(check):
    inputs = np.int32([16777217, -16777217]), np.float32([16777216, -16777216])
    check(
        lambda n, x: (max(n, x, x), min(x, n)),
        inputs,
        ([16777217.0, -(2**24)], [2**24, -16777217.0]),
    )
    check(lambda n, x: max(n, x) == x, inputs, [False, True])


def late_binding(a, b):
    functions = [lambda: a + k for k in (1, 2, 3)]  # noqa: B023
    return functions[0]()


def late_binding_of_a_name_in_use(a, b):
    k = 100
    functions = [lambda: a + k for k in (1, 2, 3)]  # noqa: B023
    return functions[0]() + k


def extends_its_own_list(a, b):
    items = [a]
    items += [b]
    items += (1, 2)
    return sum(items)


@dataclasses.dataclass
class Point:
    x: int
    y: int

    @property
    def taxicab(self):
        return abs(self.x) + abs(self.y)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: TABLE[a - 1],
        lambda a, b: GRID[a % 2 - 1, b - 1],
        late_binding,
        late_binding_of_a_name_in_use,
        lambda a, b: ADDERS[1](a),
        lambda a, b: [5, a] == LIST,
        lambda a, b: LIST != [5, a],  # noqa: SIM300
        lambda a, b: [5, a] in (LIST, [5, 0]),
        lambda a, b: isinstance([a], list),
        lambda a, b: any(b == 0 or a // k > 0 for k in (1, b)),
        lambda a, b: all(k and 4 // k for k in (a, b)),
        extends_its_own_list,
        lambda a, b: isinstance(lambda: a, FunctionType),
        lambda a, b: max((), default=a) + divmod(7, b or 2)[1],
        lambda a, b: sum(map(int, (a / 2, b * 1.5))),
        lambda a, b: Point(a, b).taxicab,
        lambda a, b: math.prod((a, b, 3)) + np.dot([a, b], [2, 3]) + np.cumsum([a, b])[1],
    ],
)
def test_gives_pythons_result(check, function):
    check(function, (A, B), np.array(in_python(function, (A, B))))


def test_a_negative_index_wraps_in_every_kind_of_array(check):
    def last(a):
        own = lang.local(lang.i32, 4)
        for k in lang.unroll(4):
            own[k] = TABLE[k]
        return own[a - 1], lang.table(TABLE)[a - 1]

    check(last, [A], (TABLE[A - 1], TABLE[A - 1]))


def extends_an_alias(a, b):
    first = [a]
    second = first
    second += [1]
    return len(first)


def extends_a_global(a, b):
    alias = LIST
    alias += [1]
    return len(LIST)


def extends_an_argument(a, b):
    def extend(items):
        items += [1]

    items = [a]
    extend(items)
    return len(items)


def goes_through_a_generator_twice(a, b):
    items = (k for k in (a, b))
    return sum(items) + sum(items)


def extends_what_an_object_holds(a, b):
    items = [1]
    length = functools.partial(len, items)
    items += [a]
    return length()


def extends_what_an_iterator_reads(a, b):
    items = [1]
    pairs = zip(items, (a, b), strict=False)
    items += [2]
    return len(list(pairs))


class IsInteger:
    def __call__(self, value):
        return isinstance(value, int)


class Counter:
    count = 0

    def __call__(self):
        self.__dict__["count"] = self.count + 1
        return self.count


@functools.singledispatch
def dispatched(value):
    return 0


dispatched.register(int, lambda value: 1)
COUNTER = Counter()
COUNTER()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a, b: isinstance(a, int), "cannot be tested against int"),
        (lambda a, b: isinstance(a, Integral), "cannot be tested against Integral"),
        (lambda a, b: type(a) is int, "cannot be tested against int"),
        (lambda a, b: isinstance(a or 0.5, int), "cannot be tested against int"),
        (lambda a, b: IsInteger()(a), "cannot be tested against int"),
        (lambda a, b: dispatched(a), "cannot be tested against int"),
        (lambda a, b: len(set((a, b))), "known only when the kernel runs"),  # noqa: C405
        (lambda a, b: len(dict.fromkeys((a, b))), "known only when the kernel runs"),
        (lambda a, b: len(f"{a}"), "it has no text"),
        (lambda a, b: len(repr(a)), "`repr` cannot take"),
        (lambda a, b: np.isscalar(a), "`isscalar` cannot take"),
        (lambda a, b: [a, b] == (a, b), "a list never equals a tuple"),
        (lambda a, b: (-1, 2, lang.u32(b))[a], "-1 does not fit in u32"),
        (lambda a, b: MASKED[a], "a masked array cannot be a table"),
        (lambda a, b: lang.table(MASKED)[a], "a masked array cannot be a table"),
        (lambda a, b: COUNTER(), "cannot change a Python object"),
        (extends_an_alias, "changed in place through another name"),
        (extends_an_argument, "changed in place through another name"),
        (extends_what_an_iterator_reads, "changed in place through another name"),
        (extends_what_an_object_holds, "cannot change a list"),
        (lambda a, b: operator.iadd([a], [b]), "cannot change a Python list"),
        (lambda a, b: operator.iadd([1], [2]), "cannot change a Python list"),
        (lambda a, b: len(repr(Point(a, b))), "known only when the kernel runs"),
        (extends_a_global, "cannot change a Python list"),
        (goes_through_a_generator_twice, "only once"),
    ],
)
def test_is_refused(check, function, message):
    with pytest.raises(rukh.CompileError, match=message):
        check(function, (A, B), A)
    assert LIST == [5, 2]


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a // b,
        lambda a, b: a % lang.u32(b),
        lambda a, b: (1, 2)[a],
        lambda a, b: TABLE[a - 4],
        lambda a, b: int(a / b),
    ],
)
def test_traps_where_python_raises(check, function):
    with pytest.raises(rukh.KernelError, match="trap"):
        check(function, (A, B), A)


def test_the_least_integer_over_minus_one_wraps(check):
    a, b = np.int32([-(2**31), 7]), np.int32([-1, -1])
    check(divmod, (a, b), (np.int32([-(2**31), -7]), np.int32([0, 0])))
