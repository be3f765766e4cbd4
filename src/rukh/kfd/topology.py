"""The tree under /sys/devices/virtual/kfd/kfd/topology, read and written."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from rukh.errors import RukhError
from rukh.kfd import sysfs_abi
from rukh.kfd.sysfs_abi import *  # noqa: F403

DEBUG_FIRMWARE = 1 << 29  # HSA_CAP_TRAP_DEBUG_FIRMWARE_SUPPORTED, which older headers lack

Properties = dict[str, int]

# A node's folders of numbered entries. Each has its length in the property `<name>_count`.
LISTS = ("mem_banks", "caches", "io_links", "p2p_links")
_QUOTED = 60  # characters of a bad line that an error repeats


class TopologyError(RukhError):
    """A topology lacks a file that it should have, or has one that cannot be understood."""


@dataclass
class Node:
    """A CPU socket, a GPU, or an APU that is both.

    `properties` leaves out the lengths of the four lists. A cache's `sibling_map` is a bit mask,
    with the file's first entry in bit 0.
    """

    gpu_id: int  # zero for a CPU
    name: str
    properties: Properties
    mem_banks: list[Properties] = field(default_factory=list)
    caches: list[Properties] = field(default_factory=list)
    io_links: list[Properties] = field(default_factory=list)
    p2p_links: list[Properties] = field(default_factory=list)

    def number(self, name: str) -> int:
        """A property, or zero if the node lacks it."""
        return self.properties.get(name, 0)

    @property
    def doorbell_type(self) -> int:
        bits = self.number("capability") & sysfs_abi.HSA_CAP_DOORBELL_TYPE_TOTALBITS_MASK
        return bits >> sysfs_abi.HSA_CAP_DOORBELL_TYPE_TOTALBITS_SHIFT

    @property
    def compute_units(self) -> int:
        return self.properties["simd_count"] // self.properties["simd_per_cu"]

    @property
    def shader_engines(self) -> int:
        return self.properties["array_count"] // self.properties["simd_arrays_per_engine"]


@dataclass
class Topology:
    nodes: list[Node]  # a node's number is its index
    system_properties: Properties
    generation_id: int = 1

    @classmethod
    def read(cls, read_file: Callable[[str], str]) -> "Topology":
        """Reads a tree. `read_file` takes a path within it, and may raise FileNotFoundError.

        A node that may not be read comes back empty.
        """
        nodes: list[Node] = []
        try:
            while (node := _read_node(read_file, f"nodes/{len(nodes)}")) is not None:
                nodes.append(node)
            system = _read_properties(read_file, "system_properties")
            return cls(nodes, system, parse_number(read_file("generation_id"), "generation_id"))
        except FileNotFoundError as error:
            raise TopologyError(f"the topology lacks {error.filename}") from error

    def folders(self) -> Iterator[str]:
        """The path of every folder, after its parent's. As in Linux, an empty list has one too."""
        yield "nodes"
        for index, node in enumerate(self.nodes):
            yield f"nodes/{index}"
            for kind in LISTS:
                yield f"nodes/{index}/{kind}"
                yield from (f"nodes/{index}/{kind}/{n}" for n in range(len(getattr(node, kind))))

    def files(self) -> dict[str, str]:
        """The text of every file in the tree, by its path."""
        files = {
            "generation_id": f"{self.generation_id}\n",
            "system_properties": _format(self.system_properties),
        }
        for index, node in enumerate(self.nodes):
            files.update((f"nodes/{index}/{path}", text) for path, text in _node_files(node))
        return files


def _read_node(read_file: Callable[[str], str], folder: str) -> Node | None:
    try:
        properties = _read_properties(read_file, f"{folder}/properties")
    except FileNotFoundError:
        return None
    except PermissionError:  # a container was not granted this GPU, which keeps its number
        return Node(0, "", {})
    lists = {
        kind: [
            _read_properties(read_file, f"{folder}/{kind}/{index}/properties")
            for index in range(properties.pop(f"{kind}_count", 0))
        ]
        for kind in LISTS
    }
    gpu_id = parse_number(read_file(f"{folder}/gpu_id"), f"{folder}/gpu_id")
    return Node(gpu_id, read_file(f"{folder}/name").strip(), properties, **lists)


def _read_properties(read_file: Callable[[str], str], path: str) -> Properties:
    return parse_properties(read_file(path), path)


def parse_properties(text: str, path: str) -> Properties:
    properties = {}
    for name, *rest in filter(None, map(str.split, text.splitlines())):
        value, where = " ".join(rest), f"{name[:_QUOTED]} in {path}"
        if name == "sibling_map":
            properties[name] = parse_number(value.replace(",", "")[::-1] or "0", where, base=2)
        else:
            properties[name] = parse_number(value, where)
    return properties


def parse_number(text: str, where: str, base: int = 10) -> int:
    try:
        return int(text, base)
    except ValueError:
        found = text.strip()[:_QUOTED]
        raise TopologyError(f"the topology has {found!r}, no number, for {where}") from None


def _node_files(node: Node) -> Iterator[tuple[str, str]]:
    yield "gpu_id", f"{node.gpu_id}\n"
    yield "name", f"{node.name}\n"
    counts = {f"{kind}_count": len(getattr(node, kind)) for kind in LISTS}
    yield "properties", _format(node.properties | counts)
    for kind in LISTS:
        for index, entry in enumerate(getattr(node, kind)):
            yield f"{kind}/{index}/properties", _format(entry)


def _format(properties: Properties) -> str:
    return "".join(
        f"{name} {','.join(f'{value:032b}'[::-1]) if name == 'sibling_map' else value}\n"
        for name, value in properties.items()
    )


def has_svm(node: Node) -> bool:
    """Whether a GPU has shared virtual memory."""
    return bool(node.number("capability") & sysfs_abi.HSA_CAP_SVMAPI_SUPPORTED)
