import hashlib
import os
import struct
import zlib

import pytest
import zstandard

from rukh.codeobj.binary import code_objects_for, map_file, units
from rukh.codeobj.target_id import TargetId
from rukh.errors import CodeObjectError
from tests.codeobj.samples import bundle, hip_file, library, storing

MI210 = TargetId.parse("gfx90a:sramecc+:xnack-")
TARGETS = "gfx90a:xnack+ gfx90a:xnack- gfx11-generic gfx1100"
FIRST, SECOND = storing("first", 1), storing("second", 2)


def found(data, gpu=MI210):
    return [(str(c.target), *c.kernel_names) for c in code_objects_for(data, gpu)]


def compressed(plain, version, method, size=None):
    """The older layouts and zlib, which this clang does not write, from the bundler's manual."""
    body = zstandard.compress(plain) if method else zlib.compress(plain)
    size = len(plain) if size is None else size
    sizes = {
        1: lambda: struct.pack("<I", size),
        2: lambda: struct.pack("<II", 24 + len(body), size),
        3: lambda: struct.pack("<QQ", 32 + len(body), size),
    }[version]()
    digest = hashlib.md5(plain).digest()[:8]
    return b"CCOB" + struct.pack("<HH", version, method) + sizes + digest + body


@pytest.mark.parametrize(
    ("gpu", "chosen"),
    [(str(MI210), "gfx90a:xnack-"), ("gfx1100", "gfx1100"), ("gfx1151", "gfx11-generic")],
)
@pytest.mark.parametrize("options", [(), ("--offload-compress",)])
def test_the_best_entry_is_chosen(gpu, chosen, options):
    assert found(bundle(FIRST, TARGETS, *options), TargetId.parse(gpu)) == [(chosen, "first")]


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("method", [0, 1], ids=["zlib", "zstd"])
def test_compressed_bundles_one_after_another(version, method):
    first, second = (compressed(bundle(s, "gfx90a"), version, method) for s in (FIRST, SECOND))
    assert found(first + bytes(100) + second) == [("gfx90a", "first"), ("gfx90a", "second")]


def test_library_of_plain_and_compressed_units(tmp_path):
    units = (
        hip_file(FIRST, "gfx90a gfx1100"),
        hip_file(storing("elsewhere", 3), "gfx1100"),
        hip_file(SECOND, "gfx90a", "--offload-compress"),
    )
    path = tmp_path / "library.so"
    path.write_bytes(library(*units))
    chosen = code_objects_for(map_file(path), MI210)
    path.write_bytes(b"")  # as a rebuild would
    assert [list(code.kernel_names) for code in chosen] == [["first"], ["second"]]


def test_missing_target_names_both_sides():
    with pytest.raises(CodeObjectError, match=r"gfx1100, gfx90a:xnack\+, .* the GPU is gfx1032"):
        found(bundle(FIRST, TARGETS), TargetId("gfx1032"))


def test_expansion_is_limited():
    with pytest.raises(CodeObjectError, match="expands to 1099511627776 bytes; the limit"):
        found(compressed(b"x", 3, 1, size=1 << 40))


@pytest.mark.parametrize("version", [1, 2, 3])
def test_expansion_is_limited_for_the_whole_file(version):
    one = compressed(bundle(FIRST, "gfx90a").ljust(16 << 20, b"\0"), version, 1)
    with pytest.raises(CodeObjectError, match="expand to over 2,147,483,648 bytes in all"):
        next(units(one * 256))
    assert found(one * 2) == [("gfx90a", "first")] * 2


def test_the_code_that_is_kept_is_limited(monkeypatch):
    one = bundle(FIRST, "gfx90a")
    monkeypatch.setattr("rukh.codeobj.binary.MAX_CHOSEN_BYTES", len(one))
    assert found(one) == [("gfx90a", "first")]
    with pytest.raises(CodeObjectError, match=r"its code for gfx90a.* is over"):
        found(one * 4)


@pytest.mark.parametrize("method", [0, 1], ids=["zlib", "zstd"])
def test_understated_size(method):
    with pytest.raises(CodeObjectError, match="size or hash check"):
        found(compressed(bytes(8 << 20), 3, method, size=100))


def test_wrong_hash():
    data = bytearray(bundle(FIRST, TARGETS, "--offload-compress"))
    data[24] ^= 1
    with pytest.raises(CodeObjectError, match="size or hash check"):
        found(bytes(data))


@pytest.mark.parametrize(
    ("data", "message"), [(b"", "empty"), (b"kernel void f() {}", "begins with b'kernel v'")]
)
def test_other_files(tmp_path, data, message):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(CodeObjectError, match=message):
        found(map_file(tmp_path / "file"))


def test_host_binary_without_gpu_code():
    with pytest.raises(CodeObjectError, match="holds no AMD GPU code"):
        found(library(hip_file("int f() { return 1; }", "gfx90a", "--offload-host-only")))


def test_paths_that_are_not_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in {"pipe": "regular", ".": "regular", "none": "No such file"}.items():
        with pytest.raises(CodeObjectError, match=message):
            map_file(tmp_path / name)
