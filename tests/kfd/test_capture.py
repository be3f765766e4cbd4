import gzip
import os
import random
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

from rukh.kfd import capture
from rukh.kfd.capture import Capture
from rukh.kfd.topology import TopologyError
from tests.support.trees import as_folder, as_tar, tree


def under(prefix):
    return {prefix + path: text for path, text in tree().items()}


@pytest.mark.parametrize("prefix", ["", "./", "/sys/devices/virtual/kfd/kfd/topology/"])
@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz"])
def test_a_tar_archive(tmp_path, prefix, mode):
    files = under(prefix) | {"README": "notes", f"{prefix}nodes/1/._name": "a resource fork"}
    assert Capture.read(as_tar(tmp_path / "saved", files, mode)).files == tree()


def test_a_zip_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "saved.zip", "w") as archive:
        for path, text in under("topology/").items():
            archive.writestr(path, text)
    assert Capture.read(tmp_path / "saved.zip").files == tree()


def zipped(path, *files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in files:
            archive.write(file, file.name)
    return path


def test_a_capture_inside_the_zip_that_ci_makes_of_it(tmp_path):
    Capture(tree(), denied={3}).save(tmp_path / "saved")
    (tmp_path / "log.gz").write_bytes(gzip.compress(b"no archive"))
    once = zipped(tmp_path / "once.zip", tmp_path / "log.gz", tmp_path / "saved")
    twice = zipped(tmp_path / "twice.zip", once)
    assert Capture.read(once) == Capture.read(twice) == Capture(tree(), {3})
    with pytest.raises(TopologyError, match="no KFD topology"):
        Capture.read(zipped(tmp_path / "thrice.zip", twice))


def test_inner_archives_share_the_limits_and_hold_one_tree(tmp_path, monkeypatch):
    both = zipped(tmp_path / "both.zip", *(as_tar(tmp_path / name, tree()) for name in "ab"))
    with pytest.raises(TopologyError, match="several topologies: in 'a/' and in 'b/'"):
        Capture.read(both)
    monkeypatch.setattr(capture, "MAX_ENTRIES", len(tree()) + 5)
    with pytest.raises(TopologyError, match="entries"):
        Capture.read(both)


def test_a_tar_with_hard_links(tmp_path):
    folder = as_folder(tmp_path / "tree", tree() | {"0-other": tree()["nodes/1/name"]})
    first_with = {}
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        if (first := first_with.setdefault(path.read_bytes(), path)) != path:
            path.unlink()
            path.hardlink_to(first)
    subprocess.run(["tar", "--sort=name", "-czf", "saved", "tree"], cwd=tmp_path, check=True)
    with tarfile.open(tmp_path / "saved") as archive:
        assert archive.getmember("tree/nodes/2/name").linkname == "tree/0-other"
    assert Capture.read(tmp_path / "saved").files == tree()


def test_a_folder_its_parent_and_its_nodes(tmp_path):
    as_folder(tmp_path, under("topology/"))
    assert Capture.read(tmp_path).files == Capture.read(tmp_path / "topology").files == tree()
    nodes = {path: text for path, text in tree().items() if path.startswith("nodes/")}
    assert Capture.read(tmp_path / "topology/nodes").files == nodes


def test_the_padding_that_tar_gives_files_of_sysfs(tmp_path):
    padded = {path: text.ljust(4096, "\0") for path, text in tree().items()}
    assert Capture.read(as_tar(tmp_path / "saved", padded)).files == tree()


def test_a_saved_capture_comes_back_and_is_never_replaced(tmp_path):
    Capture(tree(), denied={3}).save(tmp_path / "saved")
    with pytest.raises(TopologyError, match="File exists"):
        Capture({}).save(tmp_path / "saved")
    assert Capture.read(tmp_path / "saved") == Capture(tree(), {3})


def test_nodes_that_a_container_hides(tmp_path, monkeypatch):
    def read_bytes(path, real=Path.read_bytes):
        if path.is_relative_to(tmp_path / "nodes/2"):
            raise PermissionError
        return real(path)

    monkeypatch.setattr(Path, "read_bytes", read_bytes)
    assert Capture.read(as_folder(tmp_path, tree())).denied == {2}


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"../nodes/0/name": ""}, "leads out of the archive"),
        ({"a/" * 16 + "b": ""}, "nested more than 16 deep"),
        ({"nodes/1/name": "x" * 65537}, "'nodes/1/name' has over 65,536 bytes"),
        ({"x" * 70000: ""}, "a header in the archive"),
        ({"other/nodes/0/name": ""}, "several topologies"),
        ({"rukh-capture.toml": "format = 2"}, "format 2"),
        ({"rukh-capture.toml": "format = "}, "rukh-capture.toml is damaged"),
    ],
)
def test_a_bad_archive_is_named(tmp_path, extra, message):
    with pytest.raises(TopologyError, match=message):
        Capture.read(as_tar(tmp_path / "saved", tree() | extra))


@pytest.mark.parametrize(
    ("limit", "value", "message"), [("MAX_ENTRIES", 5, "5 entries"), ("MAX_BYTES", 4096, "MiB")]
)
def test_limits(tmp_path, monkeypatch, limit, value, message):
    monkeypatch.setattr(capture, limit, value)
    with pytest.raises(TopologyError, match=message):
        Capture.read(as_tar(tmp_path / "saved", tree()))


def test_links_and_pipes_are_not_read(tmp_path):
    (tmp_path / "outside").write_text("1\n")
    folder = as_folder(tmp_path / "tree", tree())
    name = folder / "nodes/1/name"
    for make in (lambda: name.symlink_to(tmp_path / "outside"), lambda: os.mkfifo(name)):
        name.unlink()
        make()
        with tarfile.open(tmp_path / "saved", "w") as archive:
            archive.add(folder, ".")
        for source in (folder, tmp_path / "saved"):
            with pytest.raises(TopologyError, match="nodes/1/name' is a link or a special file"):
                Capture.read(source)


def test_what_is_no_topology(tmp_path):
    (tmp_path / "text").write_text("hello")
    for path, message in {"text": "not a folder", ".": "no KFD", "gone": "No such file"}.items():
        with pytest.raises(TopologyError, match=message):
            Capture.read(tmp_path / path)


@pytest.mark.parametrize("mode", ["w:gz", "w:xz", "w:bz2"])
def test_a_damaged_archive_is_never_read_as_another_machine(tmp_path, mode):
    data, rng = as_tar(tmp_path / "saved", tree(), mode).read_bytes(), random.Random(1)
    for _ in range(100):
        place = rng.randrange(len(data))
        rest = rng.choice([b"", bytes([data[place] ^ 4]) + data[place + 1 :]])
        (tmp_path / "damaged").write_bytes(data[:place] + rest)
        try:
            found = Capture.read(tmp_path / "damaged")
        except TopologyError:
            continue
        assert found.files == tree()
