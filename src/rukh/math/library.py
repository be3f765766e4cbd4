"""The library as bitcode, with OCML's names and C signatures."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from rukh import lang
from rukh.lang import Export, Scalar, boolean, f16, f32, i16, i32
from rukh.lang.memory import packed, unpacked
from rukh.math.exact import float_of
from rukh.math.function import FUNCTIONS, Function

# OCML has packed halves for every function but these and those with a named rounding.
_NEVER_PACKED = {"fpclassify", "len3", "len4", "rlen3", "rlen4", "pred", "succ"}
_PACKED_FLOATS = {"fma", "fmuladd", "mad"}


@cache
def _vector(kind: Any) -> Any:
    """The type of two of a kind, which only crosses a call."""
    facts = {"llvm": f"<2 x {kind.llvm}>", "bits": 2 * kind.bits, "is_float": kind.is_float}
    return type(f"{kind}x2", (Scalar,), {**facts, "element": kind})


def _unpack(vector: Any) -> tuple[Any, ...]:
    return unpacked(vector.operand, vector.element)


def _pack(parts: tuple[Any, ...]) -> Any:
    return _vector(parts[0].dtype).named(packed(parts, parts[0].dtype).name)


def _signature(function: Function, kind: Any) -> tuple[list[Any], Any, list[Any]]:
    """The parameters, the first result, and private pointers through which the others go."""
    parameters = [i32 if integer else kind for integer in function.takes_integer.values()]
    first, *others = function.result_types(kind)
    return parameters, first, [lang.pointer_to(other, "private") for other in others]


def _scalar(function: Function, kind: Any) -> tuple[Callable[..., Any], list[Any], Any]:
    parameters, result, pointers = _signature(function, kind)

    def body(*args: Any) -> Any:
        if not pointers:
            return function(*args)
        first, args[-1][0] = function(*args[:-1])
        return first

    return body, parameters + pointers, i32 if result is boolean else result


def _packed(function: Function, kind: Any) -> tuple[Callable[..., Any], list[Any], Any]:
    parameters, result, pointers = _signature(function, kind)

    def body(*args: Any) -> Any:
        lanes = zip(*[_unpack(vector) for vector in args[: len(parameters)]], strict=True)
        results = tuple([function(*lane) for lane in lanes])
        if pointers:
            results, others = zip(*results, strict=True)
            lang.store(args[-1], others)
        # As in OpenCL, a vector's truth is -1.
        return _pack(tuple([-i16(x) if result is boolean else x for x in results]))

    vectors = [_vector(parameter) for parameter in parameters]
    return body, vectors + pointers, _vector(i16 if result is boolean else result)


def _complex(function: Function, kind: Any) -> tuple[Callable[..., Any], list[Any], Any]:
    is_real = len(function.result_types(kind)) == 1

    def body(*args: Any) -> Any:
        result = function(*[part for vector in args for part in _unpack(vector)])
        return result if is_real else _pack(result)

    parameters = [_vector(kind)] * (len(function.takes_integer) // 2)
    return body, parameters, kind if is_real else _vector(kind)


def exports() -> Iterator[Export]:
    for name, function in sorted(FUNCTIONS.items()):
        packs = name not in _NEVER_PACKED and not name.startswith(("native_", "cvt"))
        packs &= not name.endswith(("_rte", "_rtn", "_rtp", "_rtz"))
        for kind in function.types:
            named = float_of(kind) if name == "nan" else kind
            suffix = str(named).replace("i", "s")
            adapt = _complex if function.is_complex else _scalar
            yield Export(f"__ocml_{name}_{suffix}", *adapt(function, kind))
            if (named is f16 and packs) or (named is f32 and name in _PACKED_FLOATS):
                yield Export(f"__ocml_{name}_2{suffix}", *_packed(function, kind))


def bitcode(target: str, wave_size: int | None = None) -> bytes:
    return lang.bitcode(exports(), target, wave_size)
