import itertools
import struct

import numpy as np
import pytest

import rukh
from tests.api.kernels import code
from tests.support.toolchain import compile_hip

RECORD = np.dtype([("a", "u1"), ("b", "f8")], align=True)


@pytest.mark.parametrize(
    "host",
    [
        np.arange(24, dtype=np.float16).reshape(2, 3, 4),
        np.arange(24).reshape(4, 6).T[::2],
        np.arange(5, dtype=">u4"),
        np.array([(1, 2.5), (3, 4.5)], RECORD),
        np.array(["2020-01-01"], "datetime64[D]"),
        np.complex64(1 + 2j),
        np.zeros((0, 3)),
        [True, False],
    ],
    ids=lambda host: str(np.asarray(host).dtype),
)
def test_round_trip(gpu, host):
    array, host = gpu.to_device(host), np.asarray(host)
    assert (array.shape, array.nbytes, array.dtype.isnative) == (host.shape, host.nbytes, True)
    assert array.numpy().shape == host.shape
    np.testing.assert_array_equal(np.asarray(array), host)


def test_zeros_are_zero_in_memory_that_was_used(gpu):
    for _ in range(3):
        assert not gpu.zeros((100, 100), np.uint8).numpy().any()
        gpu.to_device(np.full(10000, 255, np.uint8))


def test_slices_are_those_that_numpy_calls_contiguous(gpu):
    host = np.arange(60).reshape(3, 4, 5)
    array = gpu.to_device(host)
    indices = np.s_[1, -1, :, 1:, 1:2, 2:1, ::2, ::-1, -2:99]
    for key in itertools.chain(*(itertools.product(indices, repeat=n) for n in range(4))):
        if host[key].flags.c_contiguous:
            np.testing.assert_array_equal(array[key].numpy(), host[key], strict=True)
        else:
            with pytest.raises(rukh.RukhError, match="not contiguous"):
                array[key]


@pytest.mark.parametrize("key", [3, -4, (0, 0), [0], 1.0, None, True, slice(0, 2, 0)])
def test_bad_index(gpu, key):
    with pytest.raises(IndexError):
        gpu.zeros(3)[key]


def test_a_slice_shares_and_keeps_its_memory(gpu):
    whole = gpu.zeros(8, np.uint32)
    gpu.load(code())["fill"].launch(1, 3, [whole[2:5], 9])
    tail = whole[4:]
    assert whole.numpy().tolist() == [0, 0, 9, 9, 9, 0, 0, 0]
    del whole
    gpu.synchronize()
    assert tail.numpy().tolist() == [9, 0, 0, 0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda gpu: gpu.empty(1 << 40, np.uint8), "1,099,511,627,776 bytes .* which has"),
        (lambda gpu: gpu.empty((1 << 62, 1 << 62)), "cannot allocate"),
        (lambda gpu: gpu.zeros(-1), "a shape is"),
        (lambda gpu: gpu.zeros((2.5,)), "a shape is"),
        (lambda gpu: gpu.zeros(1, "float33"), "not a NumPy dtype"),
        (lambda gpu: gpu.to_device([None]), "dtype object"),
        (lambda gpu: gpu.to_device([[1], [2, 3]]), "needs an array"),
    ],
)
def test_what_cannot_be_made(gpu, make, message):
    with pytest.raises(rukh.RukhError, match=message):
        make(gpu)


def test_dropped_memory_is_used_again(open_gpu):
    gpu, most = open_gpu("mi210"), 40 << 30
    count = gpu.load(code())["count"]
    for _ in range(5):
        count.launch(1, 1, [gpu.empty(most, np.uint8)])
    kept = gpu.empty(most, np.uint8)
    with pytest.raises(rukh.RukhError, match=r"allocate 42,949,672,960 bytes.* is in use"):
        gpu.empty(most, np.uint8)
    cycle = [kept]
    cycle.append(cycle)
    del kept, cycle
    assert gpu.empty(most, np.uint8).size == most


def test_what_a_launch_may_use_outlives_its_references(gpu):
    out, flag = gpu.zeros(1, np.uint32), gpu.zeros(1, np.uint32)
    source = gpu.to_device(np.uint32([77]))
    gpu.load(code())["copy_after"].launch(1, 1, [out, np.uint64(source.address), flag])
    del source
    for _ in range(3):
        gpu.zeros(1, np.uint32)  # each frees what it can
    gpu._device.write(flag.address, memoryview(b"\1"))
    assert out.numpy() == 77


def test_an_array_is_not_compared_or_tested_by_mistake(gpus):
    x = gpus("gfx942").zeros(2)
    for mistake in lambda: x[0] == 0, lambda: x != x[:], lambda: 0 in x, lambda: not x:
        with pytest.raises(TypeError, match="numpy"):
            mistake()
    assert x in {x}
    assert (np.zeros(2) == x).all()


def test_a_big_endian_subarray_in_a_structure_gets_native_order(gpu):
    host = np.array([([1, 2, 3],)], [("position", ">i4", (3,))])
    assert gpu.to_device(host).numpy().tobytes() == struct.pack("<3i", 1, 2, 3)
    assert gpu.empty(1, host.dtype).dtype == np.dtype([("position", "<i4", (3,))])


MASKED = np.ma.array([1, 2], mask=[False, True])


@pytest.mark.parametrize("array", [MASKED, [MASKED, MASKED], ([MASKED],)])
def test_a_masked_array_is_refused(gpu, array):
    with pytest.raises(rukh.RukhError, match=r"masked array.*filled"):
        gpu.to_device(array)


def test_a_structure_by_value_gets_native_order_and_may_not_be_masked(gpu):
    source = """
    struct Point { int position[3]; };
    extern "C" __global__ void keep(Point *out, Point point) { *out = point; }
    """
    keep, out = gpu.load(compile_hip(source, gpu.target))["keep"], gpu.zeros(3, np.int32)
    points = np.array([([1, 2, 3],)], [("position", ">i4", (3,))])
    for point in (points, points[0]):
        keep.launch(1, 1, (out, point))
        assert out.numpy().tolist() == [1, 2, 3]
    with pytest.raises(rukh.LaunchError, match="masked array"):
        keep.launch(1, 1, (out, np.ma.array([1, 2, 3], np.int32, mask=[0, 1, 0])))
