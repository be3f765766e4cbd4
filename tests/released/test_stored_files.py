"""What users stored with a release opens whole, and a later release's files are refused clearly.

Each folder here is named for a release, and nothing in it may change. The release wrote the capture
and the core dump, and read the TOML files. The other files hold what it printed for them.
"""

import json
import lzma
import re
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import rukh
from rukh.cli import main
from rukh.vgpu.machine.blueprint import describe
from tests.support.toolchain import compile_hip
from tests.support.trees import as_tar

RELEASE = Path(__file__).with_name("a740d56")
KNOWN_AT = 0x7F1A832FF000  # where the program that was dumped kept bytes 0 to 255, 16 times over


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def captured():
    with tarfile.open(RELEASE / "capture.tar.gz") as archive:
        return {
            member.name.removeprefix("topology/"): archive.extractfile(member).read().decode()
            for member in archive
        }


def core_dump():
    return lzma.decompress((RELEASE / "gpucore.xz").read_bytes())


def limited_to(found, stored):
    """JSON without the keys that have been added since, which a version may gain."""
    if isinstance(stored, dict):
        return {key: limited_to(found[key], value) for key, value in stored.items()}
    if isinstance(stored, list):
        return [limited_to(*pair) for pair in zip(found, stored, strict=True)]
    return found


def test_every_value_of_the_capture_is_replayed():
    blueprint, stored = describe(topology=RELEASE / "capture.tar.gz"), captured()
    del stored["rukh-capture.toml"]
    replayed = blueprint.topology.files()
    for path, text in stored.items():
        assert set(text.splitlines()) <= set(replayed[path].splitlines()), path
    assert (blueprint.notices, list(blueprint.cards)) == ([], [1, 2, 3])


def test_every_key_of_the_machine_file_takes_effect():
    blueprint = describe(machine=RELEASE / "machine.toml")
    nodes = blueprint.topology.nodes
    assert blueprint.topology.system_properties["platform_id"] == 9
    assert [node.properties["fw_version"] for node in nodes[1:]] == [150] * 3
    assert (nodes[2].gpu_id, nodes[2].io_links[0]["max_bandwidth"]) == (123, 8000)


@pytest.mark.parametrize(
    ("option", "name"), [("--topology", "capture.tar.gz"), ("--machine", "machine.toml")]
)
def test_info_says_what_the_release_said(option, name):
    stored = json.loads((RELEASE / f"{name.partition('.')[0]}.info.json").read_text())
    found = json.loads(command("info", option, RELEASE / name, "--json").stdout)
    assert limited_to(found, stored) == stored


def test_every_suppression_applies():
    names = "by_name", "by_symbol", "by_a_pattern", "by_source", "unknown"
    body = "(int *x) { x[__builtin_amdgcn_workitem_id_x()] = 1; }\n"
    source = '#line 1 "known.hip"\n' + "".join(f"__global__ void {name}{body}" for name in names)
    with rukh.open("gfx90a", check="memory", suppressions=RELEASE / "suppressions.toml") as gpu:
        x, module = gpu.zeros(61, np.int32), gpu.load(compile_hip(source, "gfx90a", "-g"))
        for name in names:
            module[f"_Z{len(name)}{name}Pi"].launch(1, 64, (x,))
        with pytest.raises(rukh.KernelError) as raised:
            gpu.synchronize()
    assert [finding.kernel for finding in raised.value.findings] == ["unknown(int*)"]


def test_the_core_dump_shows_what_the_release_showed(tmp_path):
    dump = tmp_path / "gpucore"
    dump.write_bytes(core_dump())
    assert command("core", dump).stdout == (RELEASE / "gpucore.txt").read_text()
    assert command("core", dump, "--memory").stdout == (RELEASE / "gpucore.memory.txt").read_text()
    assert command("core", dump, "--extract", KNOWN_AT, 4096).stdout_bytes == bytes(range(256)) * 16


def test_a_later_version_of_each_format_is_refused(tmp_path):
    def later(name, data):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    dump, note = core_dump(), struct.pack("<I8s", 33, b"AMDGPU")
    capture = as_tar(tmp_path / "capture", captured() | {"rukh-capture.toml": "format = 2"})
    known = later("known.toml", b"version = 2\nnew_key = 1")
    for arguments in (
        ("info", "--topology", capture),
        ("info", "--machine", later("machine.toml", b"format = 2\nnew_key = 1")),
        ("run", "--gpu=gfx90a", "--check=all", "--suppressions", known, "true"),
        ("core", later("note", dump.replace(note + b"\1", note + b"\2"))),
        ("core", later("record", dump.replace(b"RUKHFAIL\1", b"RUKHFAIL\2"))),
    ):
        result = command(*arguments)
        assert result.exit_code == 1
        assert re.search(r" 2[;,].* this Rukh reads (version )?1$", result.stderr), result.stderr
