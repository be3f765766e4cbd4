"""What makes an algorithm one of the library's functions."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rukh import lang
from rukh.errors import CompileError, RukhError
from rukh.lang import f16, f32, f64, i32
from rukh.lang.numeric import saturated_i32
from rukh.lang.values import describe, is_number, promoted, pyfloat, rounded, type_of

# A run-time value of the float type in which an algorithm is being compiled, and an integer one.
Real = Any
Int = Any

FLOATS = (f16, f32, f64)
# The type in which each is computed, if not its own.
OWN_TYPE: Mapping[Any, Any] = {}
HALF_AS_FLOAT: Mapping[Any, Any] = {f16: f32}
WIDER: Mapping[Any, Any] = {f16: f32, f32: f64}

FUNCTIONS: dict[str, "Function"] = {}


@dataclass(eq=False)
class Function:
    """In a kernel it takes numbers. On the host it takes device arrays, element by element.

    A parameter that is annotated `i32` takes integers, and the others share one of `types`. Each
    of `results` is a type, a function that gives one from that of the parameters, or None for
    that type itself.
    """

    name: str
    _body: Callable[..., Any]
    _results: Sequence[Any]
    _through: Mapping[Any, Any]
    types: Sequence[Any]
    is_complex: bool  # whether C passes each two parameters, and results, as one

    def __post_init__(self) -> None:
        self.__name__ = self.name
        self.__doc__ = self._body.__doc__
        self.__signature__ = inspect.signature(self._body)
        self.takes_integer = {
            name: parameter.annotation is i32
            for name, parameter in self.__signature__.parameters.items()
        }
        FUNCTIONS[self.name] = self

    def __repr__(self) -> str:
        return f"<rukh.math.{self.name}({', '.join(self.takes_integer)})>"

    def result_types(self, kind: Any) -> list[Any]:
        return [r(kind) if inspect.isfunction(r) else r or kind for r in self._results]

    def __call__(self, *args: Any) -> Any:
        if len(args) != len(self.takes_integer):
            error = CompileError if lang.compiling() else RukhError
            names = ", ".join(self.takes_integer)
            raise error(f"{self.name} takes ({names}), but got {len(args)} arguments")
        if lang.compiling():
            return self._compile(args)
        for argument in args:
            if hasattr(argument, "_elementwise"):
                return argument._elementwise(self, args)
        raise RukhError(
            f"outside a kernel, {self.name} needs a device array; make one with gpu.to_device"
        )

    def _compile(self, args: Sequence[Any]) -> Any:
        arguments = list(zip(args, self.takes_integer.values(), strict=True))
        for name, (value, integer) in zip(self.takes_integer, arguments, strict=True):
            if not is_number(value) or (integer and type_of(value).is_float):
                wanted = "an integer" if integer else "a number"
                raise CompileError(f"{name} of {self.name} is {wanted}, not {describe(value)}")
        given = type(promoted(*(value for value, integer in arguments if not integer))[0])
        if not given.is_float and given not in self.types:
            given = pyfloat
        kind = f64 if issubclass(given, pyfloat) else given
        if kind not in self.types:
            raise CompileError(f"{self.name} takes {' or '.join(map(str, self.types))}, not {kind}")
        working = self._through.get(kind, kind)
        values = [saturated_i32(x) if integer else working(kind(x)) for x, integer in arguments]
        computed = lang.call(self._body, *values)
        if len(self._results) == 1:
            return _converted(self.result_types(given)[0], computed)
        return tuple(map(_converted, self.result_types(given), computed))


def _converted(kind: Any, value: Any) -> Any:
    return value if type(value) is kind else rounded(kind(value))


def function(
    *results: Any,
    name: str = "",
    aliases: Sequence[str] = (),
    through: Mapping[Any, Any] = HALF_AS_FLOAT,
    types: Sequence[Any] = FLOATS,
    is_complex: bool = False,
) -> Callable[[Callable[..., Any]], Function]:
    """A trailing underscore, which keeps Python's own names in reach, is dropped from the name."""

    def define(body: Callable[..., Any]) -> Function:
        for each in (*aliases, name or body.__name__.rstrip("_")):
            defined = Function(each, body, results or (None,), through, types, is_complex)
        return defined

    return define
