"""The device math library. docs/math.md is its reference."""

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
