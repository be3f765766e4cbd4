"""Comparisons, scalar and vector."""

import math
import operator
from collections.abc import Callable
from typing import Any

from rukh.ir.values import F16, I16, I32, U16, U32, Int, Mask, N, V, select, usually
from rukh.isa.catalog import Subnormals, scalar, vector
from rukh.isa.floats import F, has_quiet_bit, is_finite, smallest_normal

Relation = Callable[[Any, Any], Mask]

_ORDERS: dict[str, Relation] = {
    "lt": operator.lt,
    "eq": operator.eq,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}
_CONSTANTS: dict[str, Relation] = {"f": lambda a, b: Mask(0), "t": lambda a, b: Mask(1)}

# Only those that start with `n`, and `u`, hold when an operand is NaN.
_FLOAT_RELATIONS: dict[str, Relation] = {
    **_ORDERS,
    "lg": lambda a, b: (a < b) | (a > b),
    "o": lambda a, b: ~(a.is_nan() | b.is_nan()),
    "u": lambda a, b: a.is_nan() | b.is_nan(),
    "nlt": lambda a, b: ~(a < b),
    "neq": lambda a, b: ~(a == b),
    "nle": lambda a, b: ~(a <= b),
    "ngt": lambda a, b: ~(a > b),
    "nge": lambda a, b: ~(a >= b),
    "nlg": lambda a, b: ~((a < b) | (a > b)),
}


def _comparison(relation: Relation) -> Callable[[V, V], Mask]:
    def compare(a: V, b: V) -> Mask:
        return relation(a, b)

    return compare


def _comparison_with_immediate(relation: Relation) -> Callable[[Int, N], Mask]:
    def compare(imm: Int, old: N) -> Mask:
        return relation(old, imm.to(type(old)))

    return compare


for _name, _relation in (_ORDERS | _CONSTANTS | {"ne": operator.ne}).items():
    for _type in ("i16", "u16", "i32", "u32", "i64", "u64"):
        vector(f"v_cmp_{_name}_{_type}")(_comparison(_relation))

for _name, _relation in (_ORDERS | {"lg": operator.ne}).items():
    scalar(f"s_cmp_{_name}_i32", f"s_cmp_{_name}_u32")(_comparison(_relation))
    scalar(f"s_cmpk_{_name}_i32", types=(I16, I32))(_comparison_with_immediate(_relation))
    scalar(f"s_cmpk_{_name}_u32", types=(U16, U32))(_comparison_with_immediate(_relation))

scalar("s_cmp_eq_u64")(_comparison(operator.eq))
scalar("s_cmp_lg_u64")(_comparison(operator.ne))

for _name, _relation in _FLOAT_RELATIONS.items():
    scalar(f"s_cmp_{_name}_f16", f"s_cmp_{_name}_f32")(_comparison(_relation))

for _name, _relation in (_FLOAT_RELATIONS | _CONSTANTS | {"tru": _CONSTANTS["t"]}).items():
    for _type in ("f16", "f32", "f64"):
        vector(f"v_cmp_{_name}_{_type}")(_comparison(_relation))


@scalar("s_bitcmp0_b32", "s_bitcmp0_b64")
def bit_is_clear(a: N, number: U32) -> Mask:
    return ~a.bit(number)


@scalar("s_bitcmp1_b32", "s_bitcmp1_b64")
def bit_is_set(a: N, number: U32) -> Mask:
    return a.bit(number)


@vector("v_cmp_class_f16", types=(F16, U16), subnormals=Subnormals.KEEP)
@vector("v_cmp_class_f32", "v_cmp_class_f64", subnormals=Subnormals.KEEP)
def is_in_class(x: F, classes: U32) -> Mask:
    """The bits of `classes` are signalling NaN, quiet NaN, then -infinity up to +infinity."""
    size, normal = abs(x), smallest_normal(type(x))
    by_size = (size == 0, (size > 0) & (size < normal), (size >= normal) & is_finite(x))
    result = x.is_nan() & select(has_quiet_bit(x), classes.bit(1), classes.bit(0))
    for rank, matches in enumerate((*by_size, size == math.inf)):
        result |= matches & select(x.sign(), classes.bit(5 - rank), classes.bit(6 + rank))
    if classes.node.constant is not None:
        return result
    return usually(by_size[2], select(x.sign(), classes.bit(3), classes.bit(8)), result)
