"""RCCL's collectives on every card, against NumPy: `with_rccl.py one|several CHECK...`.

One process has all the ranks, or each rank has its own. All checks share the communicators, which
take far longer to make than any collective does.
"""

import ctypes
import sys
from concurrent.futures import ProcessPoolExecutor
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache

import numpy as np
from against_numpy import main

TYPES = {"int8": 0, "int32": 2, "int64": 4, "float16": 6, "float32": 7, "float64": 8}
OPERATIONS = {np.add: 0, np.maximum: 2}
# Short messages take RCCL's low-latency protocol, and long ones its simple one on many channels.
SHAPES = (np.int8, 1), (np.float16, 1001), (np.int64, 5003), (np.float32, 200_003)
DEFAULT_DIRECTION = 4  # hipMemcpyDefault
ROOT = 1


class UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 128),)


def call(name, *arguments):
    is_hip = name.startswith("hip")
    library = load("libamdhip64.so.7" if is_hip else "librccl.so.1")
    if status := getattr(library, name)(*arguments):
        describe = library.hipGetErrorString if is_hip else library.ncclGetErrorString
        describe.restype = c_char_p
        raise RuntimeError(f"{name}: {describe(status).decode()}")


load = cache(ctypes.CDLL)
communicators = {}  # of this process, by rank, which is also the card's number


def count_cards():
    count = c_int()
    call("hipGetDeviceCount", byref(count))
    return count.value


def new_id():
    unique = UniqueId()
    call("ncclGetUniqueId", byref(unique))
    return bytes(unique)


def join(unique, size, ranks):
    call("ncclGroupStart")
    for rank in ranks:
        call("hipSetDevice", rank)
        communicators[rank] = c_void_p()
        identity = UniqueId.from_buffer_copy(unique)
        call("ncclCommInitRank", byref(communicators[rank]), size, identity, rank)
    call("ncclGroupEnd")


def leave():
    for communicator in communicators.values():
        call("ncclCommDestroy", communicator)


def copy(target, source, size):
    call("hipMemcpy", target, source, c_size_t(size), DEFAULT_DIRECTION)


def to_card(array):
    address = c_void_p()
    call("hipMalloc", byref(address), c_size_t(array.nbytes))
    copy(address, c_void_p(array.ctypes.data), array.nbytes)
    return address


def exchange(collective, count, options, inputs, length):
    """Runs a collective on this process's ranks. Gives their outputs, each of that length."""
    outputs, buffers = {}, {}
    for rank in communicators:
        call("hipSetDevice", rank)
        outputs[rank] = np.full(length, -1, inputs.dtype)
        buffers[rank] = to_card(inputs[rank]), to_card(outputs[rank])
    shape = c_size_t(count), TYPES[inputs.dtype.name]
    call("ncclGroupStart")
    for rank, (source, target) in buffers.items():
        call("hipSetDevice", rank)
        place = communicators[rank], None
        if collective == "ring":
            call("ncclSend", source, *shape, (rank + 1) % len(inputs), *place)
            call("ncclRecv", target, *shape, (rank - 1) % len(inputs), *place)
        else:
            call(collective, source, target, *shape, *options, *place)
    call("ncclGroupEnd")
    for rank, (source, target) in buffers.items():
        call("hipSetDevice", rank)
        copy(c_void_p(outputs[rank].ctypes.data), target, outputs[rank].nbytes)
        call("hipFree", source)
        call("hipFree", target)
    return list(outputs.values())


class Collectives:
    def __init__(self, in_one_process):
        self._workers = [ProcessPoolExecutor(1)]
        self._size = size = self._workers[0].submit(count_cards).result()
        assert size > 1
        shares = [range(size)] if in_one_process else [[rank] for rank in range(size)]
        self._workers += [ProcessPoolExecutor(1) for _ in shares[1:]]
        unique = self._workers[0].submit(new_id).result()
        pairs = zip(self._workers, shares, strict=True)
        for joining in [worker.submit(join, unique, size, ranks) for worker, ranks in pairs]:
            joining.result()

    def everywhere(self, function, *arguments):
        running = [worker.submit(function, *arguments) for worker in self._workers]
        return [each.result() for each in running]

    def _compare(self, collective, expect, *options, in_parts=False):
        """`expect(inputs)` gives each rank's output, or None for one that gets nothing.

        An input `in_parts` has a part for each rank.
        """
        for dtype, count in SHAPES:
            shape = self._size, count * self._size if in_parts else count
            # These are whole and small, so that sums are exact in any order.
            inputs = np.random.default_rng(count).integers(0, 16, shape).astype(dtype)
            expected = expect(inputs)
            length = len(expected[ROOT])
            shares = self.everywhere(exchange, collective, count, options, inputs, length)
            outputs = [output for share in shares for output in share]
            for rank, (got, wanted) in enumerate(zip(outputs, expected, strict=True)):
                if wanted is not None:
                    np.testing.assert_array_equal(got, wanted, f"rank {rank}, {count} items")

    def _on_all(self, output):
        return [output] * self._size

    def _on_root(self, output):
        return [output if rank == ROOT else None for rank in range(self._size)]

    def check_all_reduce(self):
        for operation, code in OPERATIONS.items():
            self._compare("ncclAllReduce", lambda x, f=operation: self._on_all(f.reduce(x)), code)

    def check_reduce(self):
        self._compare("ncclReduce", lambda x: self._on_root(x.sum(0)), OPERATIONS[np.add], ROOT)

    def check_reduce_scatter(self):
        def expect(inputs):
            return np.split(inputs.sum(0), self._size)

        self._compare("ncclReduceScatter", expect, OPERATIONS[np.add], in_parts=True)

    def check_broadcast(self):
        self._compare("ncclBroadcast", lambda x: self._on_all(x[ROOT]), ROOT)

    def check_all_gather(self):
        self._compare("ncclAllGather", lambda x: self._on_all(x.ravel()))

    def check_gather(self):
        self._compare("ncclGather", lambda x: self._on_root(x.ravel()), ROOT)

    def check_scatter(self):
        self._compare("ncclScatter", lambda x: np.split(x[ROOT], self._size), ROOT, in_parts=True)

    def check_all_to_all(self):
        def expect(inputs):
            return [part.ravel() for part in np.split(inputs, self._size, axis=1)]

        self._compare("ncclAllToAll", expect, in_parts=True)

    def check_send_and_receive(self):
        self._compare("ring", lambda x: np.roll(x, 1, axis=0))


if __name__ == "__main__":
    collectives = Collectives(in_one_process=sys.argv.pop(1) == "one")
    main(collectives)
    collectives.everywhere(leave)
