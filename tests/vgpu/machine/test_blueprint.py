"""Machines from captured trees and from machine files."""

import errno
import random
from contextlib import suppress

import pytest

from rukh.errors import RukhError
from rukh.hsa import Runtime
from rukh.vgpu.machine.blueprint import describe
from rukh.vgpu.machine.sizes import parse_size
from tests.support.trees import VRAM_BYTES, as_folder, as_tar, tree
from tests.vgpu.bare import VRAM, Device, fails_with

GIB = 1 << 30


@pytest.fixture
def replay(tmp_path):
    return lambda files, **options: describe(topology=as_tar(tmp_path / "t", files), **options)


@pytest.fixture
def from_file(tmp_path):
    def from_file(text, **options):
        (tmp_path / "m.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return describe(machine=tmp_path / "m.toml", **options)

    return from_file


def edited(files, path, old, new):
    assert old in files[path]
    return files | {path: files[path].replace(old, new)}


def without(files, *parts):
    return {path: text for path, text in files.items() if not any(p in path for p in parts)}


def agents(open_machine, blueprint):
    with Runtime(open_machine(blueprint).connect()) as runtime:
        return [(g.node_id, g.name, g.node.compute_units, g.pools[0].size) for g in runtime.gpus]


def test_a_complete_tree_is_shown_as_it_was(replay, open_machine):
    files = tree(sockets=2)
    blueprint = replay(files)
    assert blueprint.notices == []
    shown = blueprint.topology.files()
    for path in without(files, "caches"):
        assert set(files[path].splitlines()) <= set(shown[path].splitlines())
    assert agents(open_machine, blueprint) == [(n, "gfx90a", 12, VRAM_BYTES) for n in (2, 3)]


def test_files_saved_by_an_editor(replay):
    saved = {
        p: "\ufeff" + t.replace(" ", "\t").replace("\n", " \r\n\r\n") for p, t in tree().items()
    }
    assert replay(saved) == replay(tree())


def test_each_assumed_value_is_named(replay, open_machine):
    files = without(tree(3), "gpu_id", "/name", "3/mem_banks", "2/caches", "1/io_links")
    files = edited(files, "nodes/1/properties", "gfx_target_version 90010\n", "")
    files = edited(files, "nodes/2/properties", "num_xcc 1\n", "")
    files = edited(files, "nodes/3/properties", "drm_render_minor 142", "drm_render_minor 140")
    blueprint = replay(files)
    assert sorted(notice.removeprefix("assumed for ") for notice in blueprint.notices) == [
        "node 1: a PCIe link to node 0",
        "node 1: gfx_target_version 90010 (gfx90a)",
        "node 1: io_links_count 0, not 1",
        "node 2: num_xcc 1",
        "node 2: the caches of gfx90a",
        "node 3: drm_render_minor 128",
        f"node 3: memory of {8 * GIB} bytes",
        "nodes 1-3: gpu_id 4096, 4097, 4098",
        "nodes 1-3: name 'gfx90a'",
    ]
    assert [size for *_, size in agents(open_machine, blueprint)] == [3 * GIB, 3 * GIB, 8 * GIB]


def test_a_gpu_of_an_unknown_target_stays_shut(replay, open_machine):
    blueprint = replay(edited(tree(), "nodes/1/properties", "90010", "990000"))
    assert blueprint.notices == ["node 1 will not open: unknown gfx_target_version"]
    assert [node for node, *_ in agents(open_machine, blueprint)] == [2]


def test_a_node_hidden_at_capture_keeps_its_number(replay, open_machine):
    manifest = {"rukh-capture.toml": "format = 1\ndenied = [1]"}
    blueprint = replay(without(tree(), "nodes/1/") | manifest)
    assert "node 1: hidden when captured" in blueprint.notices[0]
    assert agents(open_machine, blueprint) == [(2, "gfx90a", 12, VRAM_BYTES)]
    assert blueprint.topology.nodes[2].properties["drm_render_minor"] == 141


@pytest.mark.parametrize(
    ("node", "old", "new", "message"),
    [
        (1, "simd_per_cu 4", "simd_per_cu 0", "simd_per_cu of node 1 is 0"),
        (1, "simd_count 48", "simd_count 3", "node 1 has fewer SIMDs"),
        (2, "num_gws 64", "num_gws lots", "'lots', no number, for num_gws in nodes/2/properties"),
        (2, "num_gws 64", "num_gws -1", "num_gws in nodes/2/properties is not an unsigned"),
        (0, "cpu_cores_count 8", "cpu_cores_count 0", "there is no CPU"),
        (1, "simd_count 48", "simd_count 0", "node 1 has a gpu_id but no simd_count"),
        (1, "gfx_target_version 90010\nvendor_id 4098\ndevice_id 29708", "", "give its `target`"),
    ],
)
def test_a_malformed_tree_is_named(replay, node, old, new, message):
    with pytest.raises(RukhError, match=f"cannot use the topology '.*/t': .*{message}"):
        replay(edited(tree(), f"nodes/{node}/properties", old, new))


def test_missing_and_excess_nodes(replay):
    with pytest.raises(RukhError, match="nodes/1/properties is missing"):
        replay(without(tree(), "nodes/1/"))
    with pytest.raises(RukhError, match="at most 64 GPUs"):
        replay(tree(65))
    with pytest.raises(RukhError, match="node 999999"):
        replay(tree() | {"nodes/999999/name": ""})


def test_a_mangled_tree_boots_or_is_refused(replay, open_machine):
    rng, booted = random.Random(3), 0
    for _ in range(60):
        files = tree()
        for path in rng.sample(sorted(files), 3):
            lines = files[path].splitlines()
            index = rng.randrange(len(lines))
            name = lines[index].rpartition(" ")[0]
            lines[index] = rng.choice(["", f"{name} 0", f"{name} 1", f"{name} {2**64 - 1}"])
            files[path] = "\n".join(lines)
        with suppress(RukhError), open_machine(replay(files)) as machine:
            Runtime(machine.connect()).close()
            booted += 1
    assert booted > 30


def test_a_container_sees_every_gpu_and_opens_one(open_machine):
    blueprint = describe("gfx90a:8", openable=[5])
    assert sum(bool(node.gpu_id) for node in blueprint.topology.nodes) == 8
    assert [node for node, *_ in agents(open_machine, blueprint)] == [5]
    with pytest.raises(RukhError, match=r"node 0 is no GPU .* nodes 1-8"):
        describe("gfx90a:8", openable=[0])


def test_vram_is_capped_and_never_raised(open_machine):
    blueprint = describe("gfx90a,mi210", vram="10 GiB")
    assert [size for *_, size in agents(open_machine, blueprint)] == [8 * GIB, 10 * GIB]
    device = Device(open_machine(blueprint), index=1)
    device.create(10 * GIB, VRAM)
    with fails_with(errno.ENOMEM):
        device.create(4096, VRAM)


@pytest.mark.parametrize(
    "size", ["1.5G", " 1536 MiB ", "1.5gb", "1572864k", "1610612736B", 3 << 29]
)
def test_sizes(size):
    assert parse_size(size, "vram") == 3 << 29


@pytest.mark.parametrize("size", ["", "16", "-1G", "1,5G", "4 gigs", "999T", 1.5, True])
def test_bad_sizes(size):
    with pytest.raises(RukhError, match="vram"):
        parse_size(size, "vram")


def test_a_machine_file_overrides_anything(from_file, open_machine):
    blueprint = from_file("""
        format = 1
        gpus = ["mi210:2", "gfx1100"]
        openable = [2, 3]
        system.platform_id = 9
        [gpu]
        fw_version = 77
        vram = "1 GiB"
        [node.0]
        cpu_cores_count = 96
        [node.2]
        fw_version = 78
        simd_count = 40
        gpu_id = 123
        name = "mine"
        io_links.0.weight = 33
        [node.3]
        target = "GFX1102"
        vram = "100 GiB"
    """)
    assert blueprint.notices == []
    nodes = blueprint.topology.nodes
    assert [node.properties.get("fw_version") for node in nodes] == [None, 77, 78, 77]
    assert (nodes[2].gpu_id, nodes[2].name, nodes[2].io_links[0]["weight"]) == (123, "mine", 33)
    assert nodes[0].properties["cpu_cores_count"] == 96
    assert blueprint.topology.system_properties["platform_id"] == 9
    assert agents(open_machine, blueprint) == [(2, "gfx90a", 10, GIB), (3, "gfx1102", 8, 100 * GIB)]
    assert blueprint.cards[3].target.name == "gfx1102"


def test_a_machine_file_mends_a_capture_beside_it(from_file, tmp_path):
    as_folder(tmp_path / "saved", without(tree(), "2/mem_banks"))
    text = '\ufeffformat = 1\r\ntopology = "saved"\r\n[node.2]\r\nvram = "2G"\r\n'
    blueprint = from_file(text)
    assert blueprint.notices == []
    assert blueprint.topology.nodes[2].mem_banks[0]["size_in_bytes"] == 2 * GIB


def test_a_topology_in_the_home_folder(from_file, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(as_folder(tmp_path / "home/saved", tree()).parent))
    assert list(from_file('format = 1\ntopology = "~/saved"').cards) == [1, 2]


def test_a_machine_file_with_no_format_is_of_the_first(from_file):
    assert from_file('gpus = "mi50"').cards[1].name == "mi50"


def test_a_repeated_property_is_named(replay):
    files = edited(tree(), "nodes/2/properties", "num_xcc 1", "num_xcc 1\nsimd_count 24")
    blueprint = replay(files)
    assert blueprint.notices == ["nodes/2/properties repeats simd_count; its last value is used"]
    assert blueprint.topology.nodes[2].compute_units == 6


HEAD = 'format = 1\ngpus = "gfx90a"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 2", "format 2; this Rukh reads 1"),
        ("format = 1", "either `gpus"),
        ("format = 1\ngpus = mi50", "not TOML.*line 2"),
        ('format = 1\ntopology = "gone"', "gone.*No such file"),
        (HEAD + "gpu.num_xcc = 1\ngpu.num_xcc = 2\n", "line 4.*'gpu.num_xcc = 2'"),
        (HEAD + 'gpus = "mi50"', "overwrite.*gpus = .mi50."),
        (HEAD + "[node.1]\n[node.01]", "node.01 repeats node.1"),
        (HEAD + "gpu.hive_id = " + "9" * 5000, "line 3 has a number of over 100 digits$"),
        (HEAD + "openable = [\n0x" + "f" * 5000 + "]", "line 4 has a number of over 100 digits$"),
        ("format = 0o" + "7" * 5000, "line 1 has a number of over 100 digits$"),
        (f'gpus = "mi50:{"1" * 5000}"', "at most [0-9]+ characters"),
        (HEAD + f'gpu.vram = "{"1" * 5000}"', "gpu.vram is .{100,110}; give a size"),
        (HEAD + "Openable = [1]", "no key 'Openable'; did you mean 'openable'"),
        (HEAD + "node.1.simd_cuont = 4", "node.1: there is no key .* 'simd_count'"),
        (HEAD + 'node.1.simd_count = "4"', "node.1.simd_count must be an integer"),
        (HEAD + "node.1.hive_id = -1", "node.1.hive_id must be from 0"),
        (HEAD + "node.2.simd_count = 4", "no node 2; the last is 1"),
        (HEAD + "node.first.simd_count = 4", "numbered tables"),
        (HEAD + 'gpu.target = "gfx1"', "no target 'gfx1'"),
        (HEAD + "gpu.io_links.5.weight = 1", "has 1 entries"),
        (HEAD + "gpu.simd_per_cu = 0", "simd_per_cu of node 1 is 0"),
        (HEAD + "gpu.gpu_id = 0", "gpu.gpu_id must be from 1"),
        (HEAD + "a = " + "[" * 100_000, "nested too deeply"),
        (HEAD + "a." * 100_000 + "a = 1", "nested too deeply"),
        (HEAD + "#" * 2**20, "over 1 MiB"),
        (HEAD.encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_machine_file_is_named(from_file, text, message):
    with pytest.raises(RukhError, match=f"cannot use the machine file '.*m.toml': .*{message}"):
        from_file(text)
