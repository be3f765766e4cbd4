"""The C parameters of the functions that the service has for HSA."""

from typing import get_type_hints

from rukh.capi.hsa.session import HsaCall


def c_parameters(function):
    """The name and type of each, with groups spelt out and with those that deliver the result."""
    hints = get_type_hints(function)
    result = hints.pop("return", None)
    for name, kind in hints.items():
        if hasattr(kind, "_fields"):
            yield from c_parameters(kind)
        elif kind is not HsaCall:
            yield name, kind
    if hasattr(result, "deliver"):
        yield from c_parameters(result.deliver)
