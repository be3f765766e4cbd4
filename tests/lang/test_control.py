"""Each function runs as a kernel and as ordinary Python, and the two must agree."""

import functools
import operator
from typing import NamedTuple

import numpy as np
import pytest

import rukh
from rukh import lang

PRIMES = (2, 3, 5, 7, 11)
SQUARES = np.arange(64) ** 2


class Span(NamedTuple):
    low: int
    high: int

    def widest(self, other):
        if other.high - other.low > self.high - self.low:
            return other
        return self


def branches(x):
    if x < -10:
        return 1
    elif -3 <= x < 3 or x in (7, 9):
        y = x * 2
    elif not x % 5 and x not in PRIMES:
        y = 100
    else:
        return -x
    return y + (x and 4) + (x or 8)


def guarded_division(x):
    return x != 0 and 100 // x > 3


def collatz(x):
    x, steps = abs(x) + 1, 0
    while x != 1:
        x = x // 2 if x % 2 == 0 else 3 * x + 1
        steps += 1
    return steps


def nested_loops(x):
    total = 0
    for i in range(x):
        if i % 3 == 0:
            continue
        for j in range(i, 0, -2):
            if j == 5:
                break
            total += j
        else:
            total += 1000
        if total > 5000:
            return -i
    return total


def steps_of_either_sign(x):
    total, last = 0, -99
    for last in range(-x, x, x % 7 - 3 or 5):
        total = total * 3 % 1001 + last
    return total + last


def range_near_the_limit(x):
    count = 0
    for _ in range(2**31 - 50 + x, 2**31 - 1, 16):
        count += 1
    return count


def counter_is_not_the_variable(x):
    total = 0
    for i in range(4):
        i += x
        total += i
    return total


def unrolled_exits(x):
    found = -1
    for at, prime in enumerate(PRIMES):
        if x < 0:
            continue
        if x % prime == 0:
            found = at
            break
    else:
        found -= 1
    return found


def endless_loop(x):
    while True:
        x += 7
        if x % 5 == 0:
            result = x
            break
    return result


def swapping(x):
    a, b = 0, 1
    for _ in range(x):
        a, b = b, a + b
    return a


def sum_turns_float(x):
    total = 0
    for i in range(x):
        for _ in range(2):
            total += i / 4
    return total


def reused_name(x):
    part = (x, x)
    total = part[0]
    for i in range(3):
        part = i * x
        total += part
    return total


def tuples(x):
    first, *middle, last = [x * p for p in PRIMES if p != 5]
    best = Span(0, 0)
    for i in range(3):
        best = best.widest(Span(first, last * i))
    return sum(middle[::-1]) + best._replace(low=1).high + PRIMES[x % 5] + (x, 1, 2)[x % 3 - 3]


def closures(x):
    def scaled(by, *more, offset=1):
        return lambda y: y * by + offset + sum(more) + x

    add, subtract = (lambda a, b: a + b), (lambda a, b: a - b if a > b else b - a)
    double = scaled(2, 3, 4, offset=x)
    x += 1
    return subtract(add(double(x), 1), functools.reduce(operator.mul, (x, 2, 3)))


def horner(x, coefficients):
    if not coefficients:
        return 0
    return horner(x, coefficients[1:]) * x + coefficients[0]


def recursion(x):
    return functools.partial(horner, coefficients=PRIMES)(x)


def built_ins(x):
    quotient, rest = divmod(x, -7)
    flags = any(x == p for p in PRIMES) + 2 * all(x > p for p in PRIMES) + 4 * bool(x)
    return max(quotient, rest, -3) + min((x, 4)) + flags + SQUARES[x % 64]


FIRST, SECOND = (lambda x: x + 1 if x > 0 else 0), (lambda x: (lambda y: y if y < 5 else 5)(x))


@pytest.mark.parametrize(
    "function",
    [
        *(branches, guarded_division, collatz, nested_loops, steps_of_either_sign),
        *(range_near_the_limit, counter_is_not_the_variable, unrolled_exits, endless_loop),
        *(swapping, sum_turns_float, reused_name, tuples, closures, recursion, built_ins),
        *(FIRST, SECOND),
    ],
)
def test_agrees_with_python(check, function):
    x = np.arange(-30, 40, dtype=np.int32)
    check(function, [x], np.array([function(int(n)) for n in x]))


def test_compile_time_branches_are_not_compiled(check):
    @rukh.device
    def describe(x):
        if x.dtype.is_float:
            return x * 0.5
        if lang.target().major < 6:
            raise NotImplementedError
        return x >> lang.wave_size() // 32

    x = np.arange(8)
    check(lambda a, b: (describe(a), describe(b)), (x, x * 1.0), (x >> 2, x / 2))


def test_annotations_convert(check):
    @rukh.device
    def narrow(x: lang.u8) -> tuple[lang.i8, lang.f32]:
        wide: lang.i32 = x
        return x, wide + wide

    x = np.arange(0, 900, 50)
    check(narrow, [x], (x.astype(np.int8).astype(int), x % 256 * 2.0))


def test_a_function_with_no_source_works_if_it_has_no_branch(check):
    x = np.arange(5)
    check(eval("lambda x: x * x + 1"), [x], x * x + 1)
