"""Kpack archives, alone and behind the libraries that refer to them."""

import json
import struct

import numpy as np
import pytest
from click.testing import CliRunner

import rukh
from rukh.cli import main
from rukh.codeobj.binary import code_objects_for, map_file, units
from rukh.codeobj.target_id import TargetId
from rukh.errors import CodeObjectError
from tests.codeobj.samples import kpack, split_library, storing
from tests.support.toolchain import compile_hip

MI210 = TargetId.parse("gfx90a:sramecc+:xnack-")
NAME, ARCHIVES = "lib/libblas.so", "../.kpack/blas_@GFXARCH@.kpack"


def code(kernel, target="gfx90a"):
    return compile_hip(storing(kernel, len(kernel)), target)


def found(data, gpu=MI210, path=None):
    return [(str(c.target), *c.kernel_names) for c in code_objects_for(data, gpu, path)]


def found_in(path, gpu=MI210):
    return found(map_file(path), gpu, path)


@pytest.fixture
def library(tmp_path):
    """An installed library of two units. Its archives are shared with another library."""
    root = tmp_path / "[rocm]"  # which is no pattern
    for folder in "lib", ".kpack":
        (root / folder).mkdir(parents=True)
    archives = {
        "gfx90a": {f"{NAME}#10": "second", f"{NAME}#2": "first", f"{NAME}.1#0": "other"},
        "gfx90a:xnack-": {f"{NAME}#2": "first"},
        "gfx1100": {f"{NAME}#2": "first"},
    }
    for target, kernels in archives.items():
        contents = {key: {target: code(kernel, target)} for key, kernel in kernels.items()}
        (root / ".kpack" / f"blas_{target}.kpack").write_bytes(kpack(contents))
    (root / NAME).write_bytes(split_library(NAME, ARCHIVES))
    return root / NAME


@pytest.mark.parametrize("compressed", [False, True])
def test_an_archive_gives_every_library_s_code(compressed):
    contents = {
        "b#0": {"gfx1100": code("first", "gfx1100"), "gfx90a": code("first")},
        "a#0": {"gfx90a": code("other")},
    }
    assert found(kpack(contents, compressed)) == [("gfx90a", "other"), ("gfx90a", "first")]


def test_a_library_gives_its_own_best_code_from_all_its_archives(library, tmp_path):
    (tmp_path / "link.so").symlink_to(library)
    for path in library, tmp_path / "link.so":
        assert found_in(path) == [("gfx90a:xnack-", "first"), ("gfx90a", "second")]


def test_scan_and_disasm_follow_a_library(library):
    def run(*arguments):
        return CliRunner().invoke(main, [*arguments, str(library)], catch_exceptions=False).stdout

    report = json.loads(run("scan", "--json"))
    assert report["units"] == 2
    assert {target["target"]: target["kernels"] for target in report["targets"]} == {
        "gfx1100": ["first"],
        "gfx90a": ["first", "second"],
        "gfx90a:xnack-": ["first"],
    }
    assert run("disasm", "--kernel", "second").startswith("second for gfx90a:\n")


def test_a_kernel_runs_from_a_library_or_its_archive(library):
    with rukh.open("mi210") as gpu:
        for path in library, library.parent / "../.kpack/blas_gfx90a.kpack":
            out = gpu.to_device(np.zeros(1, np.int32))
            gpu.load(path)["second"].launch(1, 1, [out])
            assert out.numpy()[0] == len("second")


def test_missing_archives_are_named(library):
    with pytest.raises(CodeObjectError, match=r"gfx90a:xnack-, .*get the kpack archive for gfx942"):
        found_in(library, TargetId("gfx942"))
    with pytest.raises(CodeObjectError, match="give its path"):
        found(library.read_bytes())
    library.write_bytes(split_library("lib/libfft.so", ARCHIVES))
    with pytest.raises(CodeObjectError, match=r"no code for lib/libfft\.so: .*blas_gfx1100\.kpack"):
        found_in(library)
    library.write_bytes(split_library(NAME, "../.kpack/fft_@GFXARCH@.kpack"))
    with pytest.raises(CodeObjectError, match=r"there is no /.*\]/\.kpack/fft_gfx\*\.kpack"):
        found_in(library)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "table of contents is not MessagePack"),
        (lambda data: data[:200], "truncated"),
        (lambda data: b"version https://git-lfs", "not a kpack archive"),
        (lambda data: data[:4] + b"\2" + data[5:], "version 2 is not supported"),
        (lambda data: data[:90] + bytes(200) + data[290:], "corrupt compressed code object"),
    ],
)
def test_a_damaged_archive_is_named(library, damage, message):
    archive = library.parent / "../.kpack/blas_gfx90a.kpack"
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(CodeObjectError, match=rf"archive /.*blas_gfx90a\.kpack: .*{message}"):
        found_in(library)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"compression_scheme": "lz4"}, "compressed by 'lz4' is not supported"),
        ({"zstd_offset": -4}, "'zstd_offset' is missing or malformed"),
        ({"toc": {1: {}}}, "a key that is not a name"),
        ({"toc": {"a#0": {"gfx90a": {"ordinal": 1}}}}, "no code object 1"),
        ({"toc": {"a#0": {"gfx90a": {"ordinal": 0, "original_size": 9}}}}, "size check"),
        ({"note": bytes(8 << 20)}, "table of contents has .* the limit is 8,388,608"),
    ],
)
def test_bad_tables(fields, message):
    with pytest.raises(CodeObjectError, match=message):
        found(kpack({"a#0": {"gfx90a": code("first")}}, **fields))


def test_sizes_are_refused_before_anything_is_expanded():
    contents = {"a#0": {"gfx90a": bytes(16 << 20)}}
    many = {f"a#{n}": {"gfx90a": {"ordinal": 0}} for n in range(129)}
    with pytest.raises(CodeObjectError, match="expand to 2,164,260,864 bytes; the limit is 2 GiB"):
        next(units(kpack(contents, toc=many)))
    data = kpack(contents)
    with pytest.raises(CodeObjectError, match="4,294,967,295 code objects; the limit is 262,144"):
        next(units(data[:64] + struct.pack("<i", -1) + data[68:]))


def test_a_table_cannot_name_one_code_object_without_end(monkeypatch):
    monkeypatch.setattr("rukh.codeobj.kpack.MAX_CODE_OBJECTS", 4)
    many = {f"a#{n}": {"gfx90a": {"ordinal": 0}} for n in range(5)}
    with pytest.raises(CodeObjectError, match="5 code objects; the limit is 4"):
        next(units(kpack({"a#0": {"gfx90a": b"x"}}, toc=many)))


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        (["g" * 101], "a target's name of 101 characters; the limit is 100"),
        ([f"gfx{n}" for n in range(257)], "257 targets; the limit is 256"),
    ],
)
def test_targets_are_limited(targets, message):
    with pytest.raises(CodeObjectError, match=message):
        found(kpack({"a#0": dict.fromkeys(targets, b"x")}, compressed=False))


@pytest.mark.parametrize("count", [1, 100_000])
def test_nested_tables_are_refused(count):
    with pytest.raises(CodeObjectError, match="corrupt"):
        found(struct.pack("<4sIQ", b"KPAK", 1, 16) + b"\x91" * count + b"\0")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("@GFXARCH@/" + "a/" * 1500 + "b", "has 3,011 characters; the limit is 1,024"),
        ("@GFXARCH@/" + "a/" * 500 + "b", "there is no /"),
    ],
    ids=["long", "deep"],
)
def test_long_search_paths(library, path, message):
    library.write_bytes(split_library(NAME, path))
    with pytest.raises(CodeObjectError, match=message):
        found_in(library)


def test_a_reference_to_another_kind_of_file_shows_none_of_it(library, tmp_path):
    (tmp_path / "notes").write_text("private words, of some length")
    library.write_bytes(split_library(NAME, str(tmp_path / "notes")))
    with pytest.raises(CodeObjectError, match=r"/notes: not a kpack archive$"):
        found_in(library)
