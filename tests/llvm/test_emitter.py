"""What the emitter writes compiles, and computes what Python does."""

import ctypes
import itertools

import pytest

from rukh.llvm.emitter import WEIGHTS, Emitter, Junction, Value, i32, i32s, i64
from rukh.llvm.host import Host
from rukh.llvm.jit import Jit
from rukh.settings import HostCode, Settings

X = Value("i64", "%x")


def set_bits(code):
    """The sum of the numbers of the set bits."""
    total, done = code.fresh("ptr", "alloca i64"), Junction(code)
    code.store(i64(0), total)
    with code.leaving_if(code.is_zero(X), likely=False):
        done.arrive(i64(0))
    with code.each_set_bit(X) as bit:
        code.store(code.add(code.load("i64", total), bit), total)
    done.arrive(code.load("i64", total))
    return done.meet()[0]


def horner(stop):
    def emit(code):
        with code.counting(i64(0), stop, [X], step=2) as (counter, variables):
            variables[0] = code.add(code.mul(variables[0], 3), counter)
        return variables[0]

    return emit


def swapped_words(code):
    words = code.add(code.bitcast(X, "<2 x i32>"), i32s([1, 2]))
    return code.join(*code.elements(code.sub(0, code.shuffle(words, [1, 0]))))


@pytest.mark.parametrize(
    ("emit", "expected"),
    [
        (set_bits, lambda x: sum(n for n in range(64) if x >> n & 1)),
        (horner(2), lambda x: 3 * x),
        (horner(6), lambda x: 27 * x + 3 * 2 + 4),
        (swapped_words, lambda x: -((x >> 32) + 2) % 2**32 | -(x + 1) % 2**32 << 32),
    ],
)
def test_emitted_code_computes_what_python_does(emit, expected):
    code = Emitter(itertools.count())
    code.do(f"ret {emit(code)}")
    text = "\n".join([f"define i64 @f({X}) {{", *code.lines, "}", WEIGHTS])
    jit = Jit(Settings.from_environment().cache, Host.chosen(HostCode.NATIVE), ())
    library = jit.link([jit.compile(text)], ["f"])
    function = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64)(library["f"])
    for x in 0, 1, 0x8000_0001_0000_00F0, 2**64 - 1:
        assert function(x) == expected(x) % 2**64


def test_a_value_is_reused_only_where_every_path_has_computed_it():
    code = Emitter(itertools.count())
    before = code.add(X, 1)
    with code.rarely(code.is_zero(X)):
        assert code.add(X, 1) == before
        inside = code.add(X, 2)
    assert code.add(X, 2) != inside


def test_operands_of_different_types_are_refused():
    with pytest.raises(AssertionError):
        Emitter(itertools.count()).add(X, i32(1))
