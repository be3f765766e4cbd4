import pytest

from rukh.kfd.topology import Topology, TopologyError

TREE = {
    "generation_id": "3\n",
    "system_properties": "platform_oem 0\n",
    "nodes/0/gpu_id": "0\n",
    "nodes/0/name": "\n",
    "nodes/0/properties": "cpu_cores_count 24\nmem_banks_count 1\n",
    "nodes/0/mem_banks/0/properties": "heap_type 0\nsize_in_bytes 33453576192\n",
    "nodes/1/gpu_id": "51887\n",
    "nodes/1/name": "ip discovery\n",
    "nodes/1/properties": "simd_count 240\nsimd_per_cu 4\ncapability 4736\ncaches_count 1\n",
    "nodes/1/caches/0/properties": "level 1\nsibling_map 1,0,1,1" + ",0" * 28 + "\n",
}


def read(tree):
    def read_file(path):
        if path not in tree:
            raise FileNotFoundError(2, "absent", path)
        if tree[path] is None:
            raise PermissionError(1, "denied", path)
        return tree[path]

    return Topology.read(read_file)


def test_reads_a_tree():
    topology = read(TREE)
    cpu, gpu = topology.nodes
    assert topology.generation_id == 3
    assert cpu.mem_banks == [{"heap_type": 0, "size_in_bytes": 33453576192}]
    assert (gpu.gpu_id, gpu.name) == (51887, "ip discovery")
    assert (gpu.compute_units, gpu.doorbell_type) == (60, 1)
    assert gpu.caches == [{"level": 1, "sibling_map": 0b1101}]


def test_writes_every_line_that_it_read():
    written = read(TREE).files()
    assert written.keys() == TREE.keys()
    for path, text in TREE.items():
        assert set(text.splitlines()) <= set(written[path].splitlines())


def test_reads_files_saved_elsewhere():
    assert read({path: text.replace("\n", " \r\n\r\n") for path, text in TREE.items()}) == read(
        TREE
    )


def test_names_a_missing_file():
    with pytest.raises(TopologyError, match="lacks nodes/1/caches/1/properties"):
        read(TREE | {"nodes/1/properties": "caches_count 99999999999"})


def test_names_a_malformed_line():
    with pytest.raises(TopologyError, match=r"'many'.* simd_count in nodes/1/properties"):
        read(TREE | {"nodes/1/properties": "simd_count many"})


def test_a_node_that_a_container_denies_keeps_its_number():
    denied, gpu = read(TREE | {"nodes/0/properties": None}).nodes
    assert (denied.properties, gpu.gpu_id) == ({}, 51887)
