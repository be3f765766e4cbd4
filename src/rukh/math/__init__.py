"""The device math library. docs/math.md is its reference.

Each algorithm is written once, for float and double. Halves are computed in float, and floats of
`j0`, `j1`, `y0` and `y1` in double. scripts/make_math_tables.py derives every polynomial with
mpmath. Fused multiply-add is used even on cards where that is slow.
"""

from importlib import import_module

from rukh.math.function import FUNCTIONS, Function

# These import the others.
for _module in "bessel", "complex", "directed", "gamma", "native", "normal":
    import_module(f"{__name__}.{_module}")

__all__ = sorted(FUNCTIONS)


def __getattr__(name: str) -> Function:
    if name not in FUNCTIONS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return FUNCTIONS[name]


def __dir__() -> list[str]:
    return __all__
