"""Values that are known only when the kernel runs. Their operators write the IR."""

import math
import operator
import struct
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NoReturn, Self, TypeVar

import numpy as np

from rukh.errors import CompileError
from rukh.lang.builder import builder, compiling
from rukh.lang.origins import PACKAGE
from rukh.lang.reflection import classes_named_at, is_subclass
from rukh.llvm import emitter

S = TypeVar("S", bound="Scalar")
BY_NUMPY_NAME: dict[str, type["Scalar"]] = {}
_MAX_POWER = 1 << 16


class Value:
    """A number or a pointer, in a register."""

    ref: str
    __array_ufunc__ = None  # so that NumPy's scalars leave their operators to ours

    @property
    def operand(self) -> emitter.Value:
        raise NotImplementedError

    def _unknown(self) -> NoReturn:
        raise CompileError(
            f"this {describe(self)} is known only when the kernel runs, but Python needs it now; "
            "use the functions of rukh.lang and rukh.math, and mark your own with @rukh.device"
        )

    __bool__ = __index__ = __str__ = _unknown

    def __hash__(self) -> int:
        self._unknown()

    def __repr__(self) -> str:
        if compiling() and not sys._getframe(1).f_code.co_filename.startswith(PACKAGE):
            self._unknown()
        return f"<{describe(self)}>"


class _Named(type):
    def __repr__(cls) -> str:
        return cls.__name__


def _arithmetic(symbol: str) -> tuple[Callable[[S, Any], S], Callable[[S, Any], S]]:
    """An operator's method, and its reflected one."""

    def apply(left: Any, right: Any) -> Any:
        are_numbers = is_number(left) and is_number(right)
        return _binary(symbol, left, right) if are_numbers else NotImplemented

    return apply, lambda self, other: apply(other, self)


def _comparison(name: str) -> Callable[["Scalar", Any], "boolean"]:
    return lambda self, other: _compare(name, self, other)


class Scalar(Value, metaclass=_Named):
    """A number. Each subclass is a type, and calling it converts to that type."""

    llvm: ClassVar[str]
    numpy: ClassVar[str]  # the dtype's name
    bits: ClassVar[int]
    itemsize: ClassVar[int]
    signed: ClassVar[bool] = True
    is_float: ClassVar[bool] = False

    def __init_subclass__(cls, numpy: str = "", bits: int = 0, llvm: str = "") -> None:
        if numpy:
            cls.numpy, cls.bits, cls.llvm = numpy, bits, llvm or f"i{bits}"
            cls.itemsize = max(bits // 8, 1)
            BY_NUMPY_NAME[numpy] = cls

    def __new__(cls, value: Any) -> Self:
        if type(value) is cls:
            return value
        if isinstance(value, Scalar):
            return cls.convert(value.widened())
        if not is_number(value):
            raise CompileError(f"{describe(value)} cannot be converted to {cls}")
        return cls.constant(value.item() if isinstance(value, np.generic) else value)

    @classmethod
    def named(cls, ref: str) -> Self:
        value = object.__new__(cls)
        value.ref = ref
        return value

    @classmethod
    def computed(cls, instruction: str) -> Self:
        return cls.named(builder().fresh(cls.llvm, instruction).name)

    @classmethod
    def constant(cls, number: float) -> Self:
        raise NotImplementedError

    @classmethod
    def convert(cls, value: "Scalar") -> Self:
        raise NotImplementedError

    def widened(self) -> "Scalar":
        """Itself, in a type that has arithmetic."""
        return self

    def cast(self, instruction: str, to: type[S]) -> S:
        if self.llvm == to.llvm:
            return to.named(self.ref)
        return to.named(builder().convert(instruction, self.operand, to.llvm).name)

    @property
    def operand(self) -> emitter.Value:
        return emitter.Value(self.llvm, self.ref)

    @property
    def dtype(self) -> Any:
        return BY_NUMPY_NAME[self.numpy]

    __add__, __radd__ = _arithmetic("+")
    __sub__, __rsub__ = _arithmetic("-")
    __mul__, __rmul__ = _arithmetic("*")
    __truediv__, __rtruediv__ = _arithmetic("/")
    __floordiv__, __rfloordiv__ = _arithmetic("//")
    __mod__, __rmod__ = _arithmetic("%")
    __and__, __rand__ = _arithmetic("&")
    __or__, __ror__ = _arithmetic("|")
    __xor__, __rxor__ = _arithmetic("^")
    __lshift__, __rlshift__ = _arithmetic("<<")
    __rshift__, __rrshift__ = _arithmetic(">>")
    __lt__, __le__ = _comparison("lt"), _comparison("le")
    __gt__, __ge__ = _comparison("gt"), _comparison("ge")
    __hash__ = Value.__hash__

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """`isinstance` asks for this before it says no, which in the user's code may be wrong."""
        frame: Any = sys._getframe(1)
        if not frame.f_code.co_filename.startswith(PACKAGE):
            if frame.f_code.co_name == "__instancecheck__":
                frame = frame.f_back
            if not frame.f_code.co_filename.startswith(PACKAGE):
                is_subclass(type(self), classes_named_at(frame))
        return type(self)

    def __eq__(self, other: object) -> Any:
        return _compare("eq", self, other)

    def __ne__(self, other: object) -> Any:
        return _compare("ne", self, other)

    def __divmod__(self, other: Any) -> tuple[Self, Self]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Self, Self]:
        return other // self, other % self

    def __pos__(self) -> Self:
        return self

    def __neg__(self) -> Self:
        x: Any = self.widened()
        result: Self = x.computed(f"fneg {x.operand}") if x.is_float else 0 - x
        return result

    def __invert__(self) -> Self:
        return self ^ (True if isinstance(self, boolean) else -1)

    def __abs__(self) -> Self:
        x: Any = self.widened()
        if x.is_float:
            x = overloaded("fabs", x)
        elif x.signed:
            x = overloaded("abs", x, boolean(False))
        result: Self = x
        return result

    def __pow__(self, exponent: int) -> Self:
        if type(exponent) is not int or not 0 <= exponent <= _MAX_POWER:
            raise CompileError(
                f"an exponent must be a compile-time integer from 0 to {_MAX_POWER}; "
                "rukh.math.pow takes any"
            )
        if exponent < 2:
            return self if exponent else type(self)(1)
        root = self ** (exponent // 2)
        return root * root * self if exponent % 2 else root * root


class boolean(Scalar, numpy="bool", bits=1):
    signed = False

    @classmethod
    def constant(cls, number: float) -> Self:
        return cls.named("true" if number else "false")

    @classmethod
    def convert(cls, value: Scalar) -> Self:
        return cls.named((value != 0).ref)


class Integer(Scalar):
    min: ClassVar[int]
    max: ClassVar[int]

    def __init_subclass__(cls, numpy: str) -> None:
        limits = np.iinfo(numpy)
        super().__init_subclass__(numpy, limits.bits)
        cls.min, cls.max, cls.signed = limits.min, limits.max, limits.min < 0

    @classmethod
    def constant(cls, number: float) -> Self:
        if isinstance(number, float):
            number = 0 if math.isnan(number) else max(cls.min, min(number, cls.max))
        half = 1 << cls.bits - 1
        return cls.named(str((int(number) + half) % (2 * half) - half))

    @classmethod
    def convert(cls, value: Scalar) -> Self:
        if value.is_float:
            if not builder().in_library:
                return cls.saturated(f32(value) if value.bits < 32 else value)
            # Frozen, so that a value out of range gives some integer and spoils nothing else.
            converted = value.cast("fptosi" if cls.signed else "fptoui", cls)
            return cls.named(builder().freeze(converted.operand).name)
        extend = "sext" if value.signed else "zext"
        return value.cast("trunc" if value.bits > cls.bits else extend, cls)

    @classmethod
    def saturated(cls, value: Scalar) -> Self:
        name = "fptosi.sat" if cls.signed else "fptoui.sat"
        return cls.named(builder().intrinsic(name, value.operand, type=cls.llvm).name)


class Float(Scalar):
    is_float = True
    mantissa_bits: ClassVar[int]  # those that are stored

    @classmethod
    def constant(cls, number: float) -> Self:
        with np.errstate(over="ignore"):
            rounded = float(np.dtype(cls.numpy).type(number))
        return cls.named("0x" + struct.pack(">d", rounded).hex())

    @classmethod
    def convert(cls, value: Scalar) -> Self:
        if cls is f16 and isinstance(value, f32) and builder().target.has_mixed_fma:
            # Or LLVM would make a product and its rounding one fma with +0, which loses a -0.
            value = _opaque(value)
        if value.is_float:
            return value.cast("fptrunc" if value.bits > cls.bits else "fpext", cls)
        return value.cast("sitofp" if value.signed else "uitofp", cls)


class i8(Integer, numpy="int8"): ...


class i16(Integer, numpy="int16"): ...


class i32(Integer, numpy="int32"): ...


class i64(Integer, numpy="int64"): ...


class u8(Integer, numpy="uint8"): ...


class u16(Integer, numpy="uint16"): ...


class u32(Integer, numpy="uint32"): ...


class u64(Integer, numpy="uint64"): ...


class f16(Float, numpy="float16", bits=16, llvm="half"):
    mantissa_bits = 10


class f32(Float, numpy="float32", bits=32, llvm="float"):
    mantissa_bits = 23


class f64(Float, numpy="float64", bits=64, llvm="double"):
    mantissa_bits = 52


class pyfloat(f64):
    """A Python float at run time: a double that takes the type of any typed float that it meets."""


class exactfloat(pyfloat):
    """A Python float that may stand for an integer, and so is not rounded to be compared."""


def integer_type(bits: int, signed: bool = False) -> Any:
    return BY_NUMPY_NAME[f"{'' if signed else 'u'}int{bits}"]


def is_scalar_type(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Scalar)


def scalar_type(dtype: Any) -> Any:
    """The language's type for one of its own, or for anything that NumPy takes as a dtype."""
    if is_scalar_type(dtype):
        return dtype
    if isinstance(dtype, str) and dtype in BY_NUMPY_NAME:
        return BY_NUMPY_NAME[dtype]
    try:
        return BY_NUMPY_NAME[np.dtype(dtype).name]
    except (KeyError, TypeError, ValueError):
        raise CompileError(
            f"kernels have no type for {dtype}; they have {', '.join(BY_NUMPY_NAME)}"
        ) from None


def is_number(value: object) -> bool:
    if isinstance(value, np.generic):
        return value.dtype.name in BY_NUMPY_NAME
    return isinstance(value, Scalar | int | float)


def is_runtime(value: object) -> bool:
    """Whether it is, or is a tuple that holds, a value known only when the kernel runs."""
    return isinstance(value, Value) or (isinstance(value, tuple) and any(map(is_runtime, value)))


def describe(value: object) -> str:
    if isinstance(value, Value):
        return str(getattr(value, "type", type(value)))
    if isinstance(value, tuple):
        return f"a {'list' if type(value).__name__ == 'List' else 'tuple'} of {len(value)}"
    return "None" if value is None else f"a Python {type(value).__name__}"


def type_of(number: Any) -> Any:
    """The type that a number has when nothing else decides it."""
    if isinstance(number, Scalar):
        return type(number)
    if isinstance(number, np.generic):
        return scalar_type(number.dtype)
    if isinstance(number, bool):
        return boolean
    if isinstance(number, float):
        return pyfloat
    if not isinstance(number, int):
        raise CompileError(f"a number is needed here, not {describe(number)}")
    for kind in i32, i64, u64:
        if kind.min <= number <= kind.max:
            return kind
    raise CompileError("this integer does not fit in 64 bits")


def _rank(kind: type[Scalar]) -> tuple[int, ...]:
    is_typed = not issubclass(kind, pyfloat)
    return kind.is_float, is_typed, kind.bits, not kind.signed, kind is exactfloat


def common_type(*numbers: Any) -> Any:
    """Floats win over integers, wide over narrow, and unsigned over signed. Python's integers
    have a say only among themselves and booleans."""
    literals = [n for n in numbers if isinstance(n, int) and not isinstance(n, bool)]
    kinds = {type_of(n) for n in numbers if isinstance(n, bool) or not isinstance(n, int)}
    if kinds <= {boolean}:
        kinds.update(map(type_of, literals))
    floats = {kind for kind in kinds if kind.is_float and not issubclass(kind, pyfloat)}
    if len(floats) > 1 and max(kind.bits for kind in floats) < 32:
        return f32  # none of the narrow formats holds all of another
    return max(kinds, key=_rank)


def fitted(kind: type[S], number: Any) -> S:
    """Converts as an assignment does, which refuses a Python integer that would wrap."""
    if isinstance(number, int) and issubclass(kind, Integer) and not kind.min <= number <= kind.max:
        raise CompileError(
            f"{number} does not fit in {kind}; convert one side to say what is meant"
        )
    return kind(number)


def promoted(*numbers: Any) -> list[Any]:
    """All in one type that has arithmetic."""
    kind = common_type(*numbers)
    if kind.is_float and not issubclass(kind, Float):
        kind = f32
    return [fitted(kind, number) for number in numbers]


def overloaded(name: str, first: S, *rest: Scalar) -> S:
    """Calls an LLVM intrinsic that has the type of its first argument."""
    return first.named(builder().intrinsic(name, first.operand, *(x.operand for x in rest)).name)


def choose(condition: boolean, yes: S, no: S) -> S:
    return yes.named(builder().select(condition.operand, yes.operand, no.operand).name)


def _opaque(word: S) -> S:
    """Hides where a value came from. LLVM's own fence fails on one that all lanes share."""
    return word.computed(f'call {word.llvm} asm "", "=v,0"({word.operand}) nounwind memory(none)')


def rounded(result: Any) -> Any:
    """Before gfx8 LLVM computes halves in f32, and rounds only when it must produce their bits."""
    if not isinstance(result, f16) or builder().target.has_16_bit_instructions:
        return result
    return u16(_opaque(u32(result.cast("bitcast", u16)))).cast("bitcast", f16)


def _instruction(name: str, a: S, b: S) -> S:
    return a.named(builder().binary(name, a.operand, b.operand).name)


def _test(predicate: str, a: S, b: S) -> boolean:
    return boolean.named(builder().compare(predicate, a.operand, b.operand).name)


_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "div"}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_BITWISE = {"&": "and", "|": "or", "^": "xor"}


def _binary(symbol: str, left: Any, right: Any) -> Any:
    kind = common_type(left, right)
    if kind.is_float or symbol == "/":
        if symbol not in _ARITHMETIC:
            hint = "; see rukh.math.fmod and lang.floor" if symbol in ("%", "//") else ""
            raise CompileError(f"{symbol} takes integers, not {kind}{hint}")
        a, b = promoted(left, right) if kind.is_float else (pyfloat(left), pyfloat(right))
        return rounded(_instruction("f" + _ARITHMETIC[symbol], a, b))
    if symbol in _BITWISE:
        # A mask may be written signed or unsigned. `x & 0xFFFFFFFF` is not negative, as in C.
        masks = range(-(1 << kind.bits), 1 << kind.bits)
        if kind.signed and any(isinstance(n, int) and n > kind.max for n in (left, right)):
            kind = integer_type(kind.bits)
        a, b = (
            kind(n) if isinstance(n, int) and n in masks else fitted(kind, n) for n in (left, right)
        )
        return _instruction(_BITWISE[symbol], a, b)
    if symbol in ("<<", ">>"):
        return _shift(symbol, left, right)
    kind = i32 if kind is boolean else kind
    a, b = fitted(kind, left), fitted(kind, right)
    if symbol in _ARITHMETIC:
        return _instruction(_ARITHMETIC[symbol], a, b)
    divide = partial(_divide, symbol == "%", None if isinstance(right, Scalar) else int(right))
    if kind.signed or isinstance(left, int) or not type_of(left).signed:
        return divide(a, b)
    # A signed number over an unsigned one: rounding down, ~(~a // b) is a // b.
    negative = type_of(left)(left) < 0
    result = divide(choose(negative, ~a, a), b)
    if symbol == "%":
        return choose(negative, b - 1 - result, result)
    return integer_type(kind.bits, signed=True)(choose(negative, ~result, result))


def _shift(symbol: str, left: Any, count: Any) -> Any:
    kind = type_of(left)
    if type(left) is int and left >= 0 and isinstance(count, u32 | u64 | i64):
        kind = max(kind, type(count), key=_rank)
    kind = i32 if kind is boolean else kind
    if isinstance(count, Scalar):
        count = kind(count) & kind.bits - 1  # as the hardware does, so that it costs nothing
    elif not 0 <= count < kind.bits:
        raise CompileError(f"{kind} cannot be shifted by {count}")
    name = "shl" if symbol == "<<" else "ashr" if kind.signed else "lshr"
    return _instruction(name, kind(left), kind(count))


def _divide(remainder: bool, divisor: int | None, a: Any, b: Any) -> Any:
    """Rounds down, as Python does."""
    if divisor == 0:
        raise CompileError("division by zero")
    if divisor and divisor > 0 and divisor.bit_count() == 1:
        return a & divisor - 1 if remainder else a >> divisor.bit_length() - 1
    is_guarded = divisor in (None, -1) and not builder().in_library
    if is_guarded:
        builder().trap_unless((b != 0).operand)
    if not a.signed:
        return _instruction("urem" if remainder else "udiv", a, b)
    if is_guarded:  # the least integer over -1 wraps, but to LLVM it is undefined
        a, b = choose(b == -1, -a, a), choose(b == -1, -b, b)
    quotient = _instruction("sdiv", a, b)
    rest: Any = a - quotient * b
    rounded_up = (rest != 0) & ((rest ^ b) < 0)
    return choose(rounded_up, rest + b, rest) if remainder else quotient - rounded_up


def _compare_floats(name: str, a: Any, b: Any) -> boolean:
    a, b = (f64(a), f64(b)) if exactfloat in (type(a), type(b)) else promoted(a, b)
    return _test("une" if name == "ne" else f"o{name}", a, b)


def _compare_with_constant(name: str, x: Scalar, n: int) -> boolean:
    """A float with an integer, which the float's type may not hold."""
    x = x.widened()
    nearest = float(max(-sys.float_info.max, min(n, sys.float_info.max)))
    with np.errstate(over="ignore"):
        if float(np.dtype(x.numpy).type(nearest)) == n:
            return _compare_floats(name, x, nearest)
    if nearest == n:
        return _compare_floats(name, f64(x), nearest)
    if name in ("eq", "ne"):
        return boolean(name == "ne")
    if name in ("lt", "le"):
        return _compare_floats("lt" if nearest > n else "le", f64(x), nearest)
    return _compare_floats("ge" if nearest > n else "gt", f64(x), nearest)


def _compare_with_integer(name: str, x: Any, n: Any) -> boolean:
    """A float with an integer, in a type that holds both."""
    if not is_runtime(n):
        return _compare_with_constant(name, x, int(n))
    x, _ = promoted(x, x)
    if n.bits <= x.mantissa_bits:
        return _compare_floats(name, x, n)
    if n.bits < 64:
        wide = f32 if n.bits < 32 else f64
        return _compare_floats(name, wide(x), n)
    # Rounding keeps the order, but may make a tie. Then x is whole, and at most n's greatest + 1.
    x, holds = f64(x), getattr(operator, name)
    in_a_tie = choose(x == type(n).max + 1, boolean(holds(1, 0)), _compare(name, type(n)(x), n))
    return choose(x == f64(n), in_a_tie, _compare_floats(name, x, n))


def _is_float(number: Any) -> bool:
    return not isinstance(number, int) and bool(type_of(number).is_float)


def _compare(name: str, left: Any, right: Any) -> boolean:
    """An integer is compared by its value, whatever the other's type."""
    if not is_number(right):
        raise CompileError(f"{describe(left)} cannot be compared with {describe(right)}")
    if _is_float(left) and _is_float(right):
        return _compare_floats(name, left, right)
    if _is_float(left):
        return _compare_with_integer(name, left, right)
    if _is_float(right):
        return _compare_with_integer(_MIRRORED[name], right, left)
    kind = common_type(left, right)
    holds = getattr(operator, name)
    if isinstance(right, int) and kind is not boolean and not kind.min <= right <= kind.max:
        return boolean(holds(0, right))
    sign = "" if name in ("eq", "ne") else "s" if kind.signed else "u"
    result = _test(sign + name, kind(left), kind(right))
    for side, if_negative in (left, holds(-1, 0)), (right, holds(0, -1)):
        if not kind.signed and not isinstance(side, int) and type_of(side).signed:
            result = choose(type_of(side)(side) < 0, boolean(if_negative), result)
    return result
