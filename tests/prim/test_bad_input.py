import numpy as np
import pytest

import rukh
from rukh import prim

CASES = {
    "x must be a device array, not ndarray": lambda x, _: prim.reduce(np.arange(3)),
    "x must be a device array, not tuple": lambda x, _: prim.reduce(()),
    "values must be a device array, not NoneType": lambda x, _: prim.reduce_by_key(x, None),
    "keys has the unsupported dtype complex128": lambda _, put: prim.radix_sort(put([1j])),
    "the result has the unsupported dtype complex64": lambda x, _: prim.reduce(x, dtype="c8"),
    "'real' is not a NumPy dtype": lambda x, _: prim.reduce(x, dtype="real"),
    r"one dimension, but its shape is \(1, 1\)": lambda _, put: prim.inclusive_scan(put([[1]])),
    "the limit is 1,073,741,823": lambda x, _: prim.reduce(x.gpu.zeros(1 << 30, np.int8)),
    "radix_sort: keys and values differ in length: 4 and 3": lambda x, _: prim.radix_sort(x, x[1:]),
    "x and flags differ in length: 4 and 2": lambda x, _: prim.select(x, x[2:]),
    r"differ in shape: \(4,\) and \(3,\)": lambda x, _: prim.transform(max, x, x[1:]),
    "a and b differ in dtype: int32 and float64": lambda x, put: prim.merge(x, put([1.0])),
    "give both a_values and b_values": lambda x, _: prim.merge(x, x, x),
    "keys must be one array": lambda x, _: prim.radix_sort((x, x)),
    "initial is 0.5, which int32 cannot hold": lambda x, _: prim.exclusive_scan(x, initial=0.5),
    "initial is 2147483648, which int32": lambda x, _: prim.reduce(x, initial=1 << 31),
    "initial has 3 parts, but an item has 2": lambda x, _: prim.reduce((x, x), initial=(1, 2, 3)),
    "op must be a Python function, not 'sum'": lambda x, _: prim.reduce(x, "sum"),
    "op must be a Python function, not <ufunc": lambda x, _: prim.reduce(x, np.add),
    "a tuple of 2 is needed here": lambda x, _: prim.reduce((x, x), lambda a, b: a[0]),
    "the function returns nothing": lambda x, _: prim.transform(lambda _: None, x),
    "too many positional": lambda x, _: prim.transform(lambda a: a, x, x),
    "x is empty, so this operator needs an initial": lambda x, _: prim.reduce(x[:0], max),
    "segment 1 is empty": lambda x, put: prim.segmented_reduce(x, put([0, 4, 4]), max),
    "offsets must be integers": lambda x, put: prim.segmented_reduce(x, put([0.0, 4.0])),
    "from 0 to the length, 4, not from 0 to 5": lambda x, put: prim.segmented_reduce(
        x, put([0, 5])
    ),
    r"but offsets\[2\] does": lambda x, put: prim.segmented_reduce(x, put([0, 9, 4])),
    r"but edges\[1\] does": lambda x, put: prim.histogram_range(x, put([3, 1])),
    "5 to 5 is not a finite range": lambda x, _: prim.histogram_even(x, 2, 5, 5),
    "k must be an integer from 0 to 4, not 5": lambda x, _: prim.topk(x, 5),
    "end_bit must be an integer from 0 to 32": lambda x, _: prim.radix_sort(x, end_bit=33),
    "config must be a rukh.prim.Config": lambda x, _: prim.reduce(x, config=(64, 1)),
    "differ in bytes: 16 and 8": lambda x, put: prim.batch_memcpy([x], [put([1.0])]),
    r"destinations\[0\] overlaps sources\[0\]": lambda x, _: prim.batch_copy([x[:2]], [x[1:3]]),
    "sources and destinations differ in length": lambda x, _: prim.batch_copy([x], []),
}


@pytest.fixture(scope="module")
def x():
    with rukh.open("gfx90a") as gpu:
        yield gpu.to_device(np.arange(4, dtype=np.int32))


@pytest.mark.parametrize("message", CASES)
def test_the_cause_is_named(x, message):
    with pytest.raises(rukh.RukhError, match=message):
        CASES[message](x, x.gpu.to_device)


def test_an_array_from_another_gpu(x, open_gpu):
    other = open_gpu("mi300x").to_device(np.arange(4))
    with pytest.raises(rukh.RukhError, match=r"values is on another GPU \(mi300x\) than keys"):
        prim.merge_sort(x, other)
