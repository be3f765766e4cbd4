import numpy as np
import pytest

import rukh
from rukh import lang
from rukh.lang import Pointer, f32, i32, u8

NAMES = {1: 2}


@rukh.kernel
def run(body, x: Pointer[f32], n: i32):
    body(x, n)


def uses_try(x, n):
    try:
        x[0] = 1
    finally:
        pass


def unassigned(x, n):
    if n:
        value = 1
    x[0] = value


def two_types(x, n):
    value = x
    for _ in range(n):
        value = 1
    x[0] = value


def appends(x, n, seen=[]):  # noqa: B006
    seen.append(n)


def assigns_to_a_list(x, n):
    items = [1, 2]
    items[0] = n


def recurses(x, n):
    if n:
        recurses(x, n - 1)


def returns_sometimes(x, n):
    if n:
        return 1


def writes_a_table(x, n):
    lang.table([1.0])[0] = n


def asserts(x, n):
    assert x.dtype is i32, f"{x.dtype} is not supported"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (uses_try, "`try` is not supported"),
        (unassigned, "`value` is not assigned on every path"),
        (two_types, "`value` is global pointer to f32 on one path and a Python int on another"),
        (appends, "cannot change a Python list"),
        (assigns_to_a_list, "use lang.local"),
        (recurses, "recursion must end at compile time"),
        (returns_sometimes, "the result is a Python int on one path and None on another"),
        (writes_a_table, "cannot be written"),
        (asserts, "f32 is not supported"),
        (lambda x, n: missing, "`missing` is not defined"),  # noqa: F821
        (lambda x, n: print(n), "cannot print"),
        (lambda x, n: (n > 0) is True, "write == or !="),
        (lambda x, n: NAMES.get(n, 0), "key must be known at compile time"),
        (lambda x, n: x[x[0]], "an index must be an integer, not f32"),
        (lambda x, n: x[1:], "an index must be an integer"),
        (lambda x, n: len(x), "a pointer has no length"),
        (lambda x, n: u8(n) + 300, "300 does not fit in u8"),
        (lambda x, n: n << 32, "cannot be shifted by 32"),
        (lambda x, n: n // 0, "division by zero"),
        (lambda x, n: x[0] & 1, "& takes integers"),
        (lambda x, n: sorted((n, n + 1)), "known only when the kernel runs"),
        (lambda x, n: [i for i in range(n)], "known only at run time"),  # noqa: C416
        (lambda x, n: lang.unroll(n), "must be known at compile time"),
        (lambda x, n: lang.unroll(10**9), "at most 16384"),
        (lambda x, n: (abs if n else min)(n), "cannot be chosen when the kernel runs"),
        (lambda x, n: lang.local(f32, n), "compile-time integers"),
        (lambda x, n: lang.local(f32, 4)[4], "index 4 is outside"),
        (lambda x, n: lang.shared(f32, 20000), "can have 65536"),
        (lambda x, n: lang.shared(u8, 4).view(f32, 2), "does not fit"),
        (lambda x, n: lang.shared(np.complex64, 4), "no type for"),
        (lambda x, n: lang.bitcast(n, u8), "differ in size"),
        (lambda x, n: lang.atomic_add(x[0], 1), "a pointer is needed"),
        (lambda x, n: lang.atomic_or(x, 1), "no atomic or of f32"),
        (lambda x, n: lang.atomic_load(x, "release"), "not 'release'"),
        (lambda x, n: lang.load(x, align=3), "power of two"),
        (lambda x, n: lang.shuffle(n, 0, 3), "power of two"),
        (lambda x, n: lang.dpp(n, 0x161), "gfx90a has no DPP control"),
        (lambda x, n: lang.thread_id(3), "an axis is 0, 1 or 2"),
    ],
)
def test_refusals_name_the_place(body, message):
    with pytest.raises(rukh.CompileError, match=message) as raised:
        run.compile("gfx90a", body=body)
    assert raised.value.file == __file__ and "^" in str(raised.value)


def test_the_caret_is_under_the_culprit():
    def body(x, n):
        x[0] = len("é") + n.size

    with pytest.raises(rukh.CompileError) as raised:
        run.compile("gfx90a", body=body)
    line = body.__code__.co_firstlineno + 1
    heading, text, caret, caller = str(raised.value).splitlines()
    assert heading.startswith(f"{__file__}:{line}:27: AttributeError") and raised.value.line == line
    assert text == '    x[0] = len("é") + n.size'
    assert caret == "                      ^^^^^^"
    assert caller.startswith(f"  called from {__file__}:")


@pytest.mark.parametrize("name", ["llvm.amdgcn.s.get.barrier.state", "llvm.no.such.thing"])
def test_an_intrinsic_that_the_target_lacks_is_an_error(name):
    with pytest.raises(rukh.CompileError, match=name):
        run.compile("gfx90a", body=lambda x, n: lang.store(x, lang.intrinsic(name, i32, n)))


def test_device_code_does_not_run_on_the_host():
    with pytest.raises(rukh.CompileError, match="only from a kernel"):
        lang.thread_id()
    with pytest.raises(rukh.LaunchError, match=r"run\.launch"):
        run(1, 2)


def test_bad_targets_and_options():
    with pytest.raises(rukh.CompileError, match="no target 'gfx1'"):
        run.compile("gfx1", body=None)
    with pytest.raises(rukh.CompileError, match="gfx90a has no waves of 32"):
        run.options(wave_size=32).compile("gfx90a", body=None)
    with pytest.raises(rukh.CompileError, match="group_size"):
        run.options(group_size=(64, 64))
    with pytest.raises(rukh.CompileError, match="'body' of kernel run needs a type"):
        run.compile("gfx90a")
    with pytest.raises(rukh.CompileError, match="source of <lambda> is not in <string>"):
        rukh.kernel(eval("lambda: None")).compile("gfx90a")
