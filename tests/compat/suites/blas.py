"""AMD's test programs for rocBLAS and hipBLASLt, which take their cases from a data file.

The file is a header and then one C struct for each case, and takes the program minutes to read.
So each batch gets a file of its own, in which a record's name starts with its number in the
original. The offsets are those of `struct Arguments` in ROCm 7.2's clients.
"""

import re
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.lib.recfunctions import repack_fields

from tests.compat.cases import Case, evenly, in_turn
from tests.compat.following import read_gtest, run_batch
from tests.compat.roots import ROCM7, TESTS
from tests.compat.suites.base import Suite

TARGETS = {
    "mi100": "908",
    "mi210": "90a",
    "mi300x": "942",
    "rx7900xtx": "1100",
    "rx9070xt": "1201",
}
_CATEGORIES = [b"smoke", b"quick", b"pre_checkin", b"nightly"]  # not stress tests, nor known bugs
_MAX_WORK = 1 << 22  # m * n * k * batch
_GEMMS = [f"gemm{b}{e}".encode() for b in ("", "_batched", "_strided_batched") for e in ("", "_ex")]
_ROCBLAS_TYPES = {150: "f16", 151: "f32", 152: "f64", 154: "c32", 155: "c64"}
_ROCBLAS_TYPES |= {160: "i8", 162: "i32", 168: "bf16"}
_HIP_TYPES = {0: "f32", 1: "f64", 2: "f16", 3: "i8", 10: "i32", 14: "bf16"}
_HIP_TYPES |= {28: "f8", 29: "bf8", 1000: "f8fnuz", 1001: "bf8fnuz"}
_NAMES = {"function": ("S64", 0), "name": ("S64", 64), "category": ("S64", 128)}


def _struct(size, **fields):
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": [*fields], "formats": formats, "offsets": offsets, "itemsize": size})


def _read(line):
    test, event = read_gtest(line) or ("", None)
    number = re.search(r"_record(\d+)_", test)
    return number and (number[1], event)


class DataFile:
    """The records of a data file. Its header is a sample record between two marks."""

    def __init__(self, path, marks, record):
        size = len(marks[0]) + record.itemsize + len(marks[1])
        with path.open("rb") as file:
            self.header = file.read(size)
        if not (self.header.startswith(marks[0]) and self.header.endswith(marks[1])):
            raise RuntimeError(f"the records of {path} no longer have {record.itemsize} bytes")
        self.records = np.memmap(path, record, "r", offset=size)
        self._bytes = self.records.view(np.uint8).reshape(-1, record.itemsize)

    def cut(self, numbers, path):
        """Writes a file that has only those records."""
        chosen = np.array(self._bytes[numbers])
        names = chosen.view(self.records.dtype)["name"][:, 0]
        for index, number in enumerate(numbers):
            names[index] = (b"record%d_%s" % (number, names[index]))[:63]
        path.write_bytes(self.header + chosen.tobytes())


class DataDriven(Suite):
    root = ROCM7
    program: str
    types: dict[int, str]  # the names of the library's data types

    @property
    def data(self) -> DataFile:
        raise NotImplementedError

    @cached_property
    def fields(self):
        """The records with only the fields that are named here, which are quicker to search."""
        return repack_fields(self.data.records)

    def eligible(self, records, card, large):
        """Which records to draw from, as a mask."""
        raise NotImplementedError

    def candidates(self, card, large):
        """The numbers of the records to draw from, and those records."""
        numbers = np.flatnonzero(self.eligible(self.fields, card, large))
        return numbers, self.fields[numbers]

    def evenly(self, numbers, fields, random):
        """Yields the records' cases, taking in turn from each set with equal values in `fields`."""
        kinds = zip(*(self.fields[field][numbers].tolist() for field in fields), strict=True)
        kind_of = dict(zip(numbers.tolist(), kinds, strict=True))
        return map(self.case, evenly(kind_of, kind_of.get, random))

    def case(self, number):
        record = self.fields[number]
        types = "_".join(self.types.get(record[t], str(record[t])) for t in ("a", "d"))
        sizes = "x".join(str(record[size]) for size in "mnk")
        function, name = record["function"].decode(), record["name"].decode()
        return Case(f"{function}/{types}/{name}/{sizes}/{number}", str(number))

    def run(self, card, cases, patience):
        def command(cases):
            data = Path(folder, "cases.data")
            self.data.cut([int(case.key) for case in cases], data)
            options = "--data", data, "--gtest_filter=*_record*"
            settings = f"TMPDIR={folder}", "GTEST_LISTENER=PASS_LINE_IN_LOG", "OMP_NUM_THREADS=1"
            return self.root.on_card(card, "env", *settings, self.program, *options)

        # Every rocblas-test picks the same names for its temporary files, so each needs a folder.
        with TemporaryDirectory(dir="/tmp") as folder:  # which the root sees
            return run_batch(cases, command, _read, patience)


def _is_product(records):
    """Whether each record is a matrix product that has work to do, and valid leading dimensions."""
    m, n, k = records["m"], records["n"], records["k"]
    return (
        (np.minimum.reduce([m, n, k, records["batch"]]) > 0)
        & (records["lda"] >= np.where(records["trans_a"] == b"N", m, k))
        & (records["ldb"] >= np.where(records["trans_b"] == b"N", k, n))
        & (records["ldc"] >= m)
    )


def _suits(targets, card, matches):
    """Whether each record's pattern of targets is empty, or has the card's."""
    patterns = set(targets.tolist())
    return np.isin(targets, [p for p in patterns if not p or matches(p.decode(), TARGETS[card])])


def _matches_pattern(pattern, target):
    return fnmatch(target, pattern)


def _work(records):
    return np.prod([records[size].astype(float) for size in ("m", "n", "k", "batch")], axis=0)


class Rocblas(DataDriven):
    name, title = "rocblas", "rocBLAS"
    package = "librocblas5-tests"
    cards = tuple(TARGETS)
    size = batch_size = 1000
    program = f"{TESTS}/librocblas5-tests/rocblas-test"
    types = _ROCBLAS_TYPES
    _MAX_SIDE = 300
    _RECORD = _struct(
        576,
        **_NAMES,
        strides=("6i8", 0x120),
        m=("i8", 0x158),
        n=("i8", 0x160),
        k=("i8", 0x168),
        lda=("i8", 0x180),
        ldb=("i8", 0x188),
        ldc=("i8", 0x190),
        steps=("6i8", 0x180),  # the leading dimensions and increments together
        batch=("i8", 0x1B0),
        a=("i4", 0x1E0),
        d=("i4", 0x1EC),
        compute=("i4", 0x1F0),
        target=("S4", 0x200),
        trans_a=("S1", 0x229),
        trans_b=("S1", 0x22A),
    )

    @cached_property
    def data(self):
        path = self.root.path("/usr/share/librocblas5-tests/data/rocblas_gtest.data")
        return DataFile(path, (b"rocBLAS\0", b"ROCblas\0"), self._RECORD)

    def eligible(self, records, card, large):
        chosen = _suits(records["target"], card, _matches_pattern)
        chosen &= np.isin(records["category"], _CATEGORIES)
        if large:
            return chosen
        m, n, k, batch = (np.maximum(records[size], 1) for size in ("m", "n", "k", "batch"))
        chosen &= (records["batch"] > 0) & (records["n"] > 0)
        chosen &= np.maximum.reduce([m, n, k, batch]) <= self._MAX_SIDE
        chosen &= m * n * k * batch <= _MAX_WORK
        chosen &= np.abs(records["steps"]).max(axis=1) <= 4 * self._MAX_SIDE
        return chosen & (records["strides"].max(axis=1) <= _MAX_WORK)

    def order(self, card, random, large):
        """Half of the cases are GEMMs, evenly by type, and half come evenly from the rest."""
        numbers, records = self.candidates(card, large)
        is_gemm = np.isin(records["function"], _GEMMS)
        gemms = is_gemm & (large | _is_product(records))
        names = records["function"]
        # The first tries every kernel in the library, and the second launches none.
        left_out = np.char.endswith(names, b"_get_solutions") | np.char.endswith(names, b"_bad_arg")
        others = ~is_gemm & (large | ~left_out)
        return in_turn(
            [
                self.evenly(numbers[gemms], ("function", "a", "d", "compute"), random),
                self.evenly(numbers[others], ("function",), random),
            ]
        )


class RocblasOnOurs(Rocblas):
    title = "rocBLAS, `--runtime rukh`"
    root = ROCM7.with_our_runtime()


class Hipblaslt(DataDriven):
    name, title = "hipblaslt", "hipBLASLt"
    package = "libhipblaslt1-tests"
    cards = ("mi210", "rx9070xt")  # Debian builds it without gfx942
    size = 300
    program = f"{TESTS}/libhipblaslt1-tests/hipblaslt-test"
    types = _HIP_TYPES
    _RECORD = _struct(
        4072,
        **_NAMES,
        m=("i8", 0x610),
        n=("i8", 0x710),
        k=("i8", 0x810),
        lda=("i8", 0x910),
        ldb=("i8", 0xA10),
        ldc=("i8", 0xB10),
        batch=("i4", 0xE10),
        solutions=("i4", 0xE24),
        a=("i4", 0xE28),
        d=("i4", 0xE34),
        target=("S16", 0xE4C),
        not_target=("S16", 0xE5C),
        groups=("i4", 0xE70),
        trans_a=("S1", 0xE7D),
        trans_b=("S1", 0xE7E),
    )

    @cached_property
    def data(self):
        path = self.root.path(f"{TESTS}/libhipblaslt1-tests/hipblaslt_gtest.data")
        return DataFile(path, (b"hipBLASLt\0", b"HIPblaslT\0"), self._RECORD)

    def eligible(self, records, card, large):
        chosen = _suits(records["target"], card, re.search)
        chosen &= (records["not_target"] == b"") | ~_suits(records["not_target"], card, re.search)
        chosen &= np.isin(records["category"], _CATEGORIES)
        if large:
            return chosen
        work = _work(records) * np.maximum(records["groups"], 1)
        return chosen & _is_product(records) & (work <= _MAX_WORK) & (records["solutions"] == 1)

    def order(self, card, random, large):
        """The cases come evenly from AMD's named groups of them, and from the types in each."""
        numbers, _ = self.candidates(card, large)
        return self.evenly(numbers, ("name", "a", "d"), random)
