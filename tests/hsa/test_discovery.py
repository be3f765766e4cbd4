import copy
import errno

import pytest

from rukh.hsa import HsaError, PoolFlags
from rukh.hsa.discovery import visible_indices


def setting(node, **properties):
    return lambda nodes: nodes[node].properties.update(properties)


def names(runtime):
    return [gpu.name for gpu in runtime.gpus]


def test_mixed_gpus(start, capsys):
    def capabilities(nodes):
        for node, capability in zip(nodes[1:], (0xAC73A280, 0x1280, 0x2883A280), strict=True):
            node.properties["capability"] = capability

    runtime = start("mi50,wx2100,w5700", capabilities)
    assert [str(gpu.isa) for gpu in runtime.gpus] == ["gfx906:sramecc+:xnack-", "gfx1010:xnack-"]
    (notice,) = capsys.readouterr().err.splitlines()
    assert "node 2" in notice and "gfx803" in notice and "doorbell type 1" in notice


@pytest.mark.parametrize("doorbell", [0, 1, 3])
def test_only_one_doorbell_type_is_usable(start, capsys, doorbell):
    runtime = start("gfx90a,gfx1100", setting(1, capability=doorbell << 12))
    assert names(runtime) == ["gfx1100"]
    assert f"doorbell type {doorbell}" in capsys.readouterr().err


def test_unknown_isa_drops_only_that_gpu(start, capsys):
    runtime = start("gfx90a,gfx1100", setting(2, gfx_target_version=130001))
    assert names(runtime) == ["gfx90a"]
    assert "node 2 (gfx1100): its ISA, version 13.0.1, is unknown" in capsys.readouterr().err


@pytest.mark.parametrize(
    "edit", [setting(1, simd_per_cu=0), lambda nodes: nodes[1].properties.pop("array_count")]
)
def test_other_trouble_fails_initialisation(start, edit):
    with pytest.raises(HsaError, match="array_count") as caught:
        start("gfx90a,gfx1100", edit)
    assert caught.value.status == 0x1000


@pytest.mark.parametrize("refusal", [errno.ENOENT, errno.EPERM, errno.EACCES])
def test_container(start, capsys, refusal):
    def grant_one(client):
        really_open = client.open_render_node

        def open_render_node(minor):
            if minor != 133:
                raise OSError(refusal, "refused")
            return really_open(minor)

        client.open_render_node = open_render_node

    # Indices count the GPUs that the container has, not those in sysfs.
    for variables in ({}, {"ROCR_VISIBLE_DEVICES": "0"}):
        (gpu,) = start("mi210:8", prepare=grant_one, **variables).gpus
        assert gpu.node_id == 6
    assert capsys.readouterr().err == ""


def test_container_that_hides_a_node_s_properties(start):
    def hide_first_gpu(client):
        really_read = client.read_topology

        def read_topology(path):
            if path.startswith("nodes/1/"):
                raise OSError(errno.EPERM, "refused")
            return really_read(path)

        client.read_topology = read_topology

    assert [gpu.node_id for gpu in start("mi210:2", prepare=hide_first_gpu).gpus] == [2]


@pytest.mark.parametrize(
    ("visible", "expected"), [("1,9,0", ["gfx942"]), ("2,0", ["gfx1100", "gfx90a"]), ("", [])]
)
def test_visible_devices(start, visible, expected):
    assert names(start("gfx90a,gfx942,gfx1100", ROCR_VISIBLE_DEVICES=visible)) == expected


def test_visible_by_unique_id(start):
    edit = setting(2, unique_id=0xABC)
    runtime = start("gfx90a,gfx942", edit, ROCR_VISIBLE_DEVICES="GPU-0000000000000abc")
    assert names(runtime) == ["gfx942"]


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        (None, [0, 1, 2, 3]),
        (" 2 , 1", [2, 1]),
        ("1,1,0", [1]),
        ("0,,1", [0]),
        ("-1,0", []),
        ("0,1x,2", [0]),
        ("GPU-b,0", [2, 0]),
        ("gpu-A2", [1]),
        ("3,GPU-a,2", [3]),  # not unique
        ("GPU-,0", []),  # too short
        ("GPU-b000000000000000", [2]),
        ("GPU-b0000000000000000", []),  # too long
        ("2,GPU-b,0", [2]),
        ("GPU-XX", []),
    ],
)
def test_selection_syntax(selection, expected):
    uuids = ["GPU-a100000000000000", "GPU-a200000000000000", "GPU-b000000000000000", "GPU-XX"]
    assert visible_indices(selection, uuids) == expected


@pytest.mark.parametrize(("version", "name"), [(110500, "gfx1150"), (110501, "gfx1151")])
def test_strix_is_recognised(start, version, name):
    (gpu,) = start("gfx1100", setting(1, gfx_target_version=version)).gpus
    assert (str(gpu.isa), gpu.target.wave_size, gpu.target.generic) == (name, 32, "gfx11-generic")


def test_cpu_without_caches(start):
    (cpu,) = start("gfx90a", lambda nodes: nodes[0].caches.clear()).cpus
    assert (cpu.cache_sizes, cpu.caches) == ((0, 0, 0, 0), [])


def test_cpu_data_caches(start):
    def add_caches(nodes):
        rows = [(1, 5, 48), (1, 6, 32), (2, 5, 1024), (3, 5, 32768)]
        nodes[0].caches = [dict(zip(("level", "type", "size"), row, strict=True)) for row in rows]

    assert start("gfx90a", add_caches).cpus[0].cache_sizes == (48 << 10, 1 << 20, 32 << 20, 0)


def test_apu(start):
    runtime = start("raven")
    (cpu,), (gpu,) = runtime.cpus, runtime.gpus
    assert (gpu.name, gpu.node_id, cpu.node_id) == ("gfx902", 0, 0)
    assert [pool.flags for pool in cpu.pools] == [2, 8, 3]
    assert gpu.shared_pool.owner is cpu and gpu.shared_pool.flags == PoolFlags.FINE_GRAINED
    assert runtime.memory.allocate(gpu.shared_pool, 100).gpus == [gpu]


@pytest.mark.parametrize(("distances", "nearest"), [((52, 20), 2), ((20, 20), 0), ((), 0)])
def test_nearest_cpu(start, distances, nearest):
    def second_socket(nodes):
        nodes.append(copy.deepcopy(nodes[0]))
        links = zip((0, 2), distances, strict=False)
        nodes[1].io_links = [{"node_to": node, "weight": weight} for node, weight in links]

    assert start("gfx90a", second_socket).gpus[0].host.node_id == nearest


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"HSA_OVERRIDE_GFX_VERSION_2": "10.3.0"}, ["gfx1200", "gfx1030"]),
        ({"HSA_OVERRIDE_GFX_VERSION_0": "10.3.0"}, ["gfx1200", "gfx1032"]),
        ({"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}, ["gfx1030", "gfx1030"]),
        (
            {"HSA_OVERRIDE_GFX_VERSION": "10.3.0", "HSA_OVERRIDE_GFX_VERSION_1": "12.0.1"},
            ["gfx1201", "gfx1030"],
        ),
    ],
)
def test_override(start, variables, expected):
    assert names(start("gfx1200,gfx1032", **variables)) == expected


@pytest.mark.parametrize(
    ("name", "value"), [("HSA_OVERRIDE_GFX_VERSION", "gfx1030"), ("HSA_SCRATCH_SINGLE_LIMIT", "1G")]
)
def test_malformed_variable(start, name, value):
    with pytest.raises(HsaError, match=f"{name} is '{value}'"):
        start("gfx90a", **{name: value})
