"""Imports a captured sysfs topology, and notes each value that has to be assumed."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from rukh.kfd import topology as kfd
from rukh.kfd.capture import Capture
from rukh.kfd.topology import LISTS, Node, Properties, Topology, TopologyError
from rukh.targets import BY_GFX_VERSION, TARGETS, Target
from rukh.text import printable
from rukh.vgpu.machine import layout
from rukh.vgpu.machine.profile import MAX_GPUS, Profile, profile_for

MAX_NODES = 128

# Drivers from before 2021 give no gfx_target_version. These are the PCI ids of their cards.
_OLD_CARDS = {
    "gfx701": [range(0x67A0, 0x67C0)],
    "gfx803": [range(0x67C0, 0x6800), range(0x6980, 0x69A0), range(0x7300, 0x7310)],
    "gfx900": [range(0x6860, 0x6880)],
    "gfx902": [range(0x15D8, 0x15DE)],
    "gfx904": [range(0x69A0, 0x69B0)],
    "gfx906": [range(0x66A0, 0x66B0)],
    "gfx908": [range(0x7388, 0x7391)],
    "gfx90a": [range(0x7408, 0x7411)],
    "gfx1010": [range(0x7310, 0x7320)],
    "gfx1012": [range(0x7340, 0x7348)],
    "gfx1030": [range(0x73A0, 0x73C0)],
}
# Linux leaves these out for some cards, and runtimes do without them.
_OPTIONAL = {"unique_id", "debug_prop", "capability2", "cwsr_size", "ctl_stack_size"}
_ITS_OWN = ("unique_id", "hive_id", "location_id", "drm_render_minor")
# Runtimes divide by these, and size their tables from them. The limits are far past any card's.
_GEOMETRY = {
    "simd_count": 1 << 14,
    "simd_per_cu": 64,
    "array_count": 256,
    "simd_arrays_per_engine": 64,
    "max_waves_per_simd": 256,
    "num_xcc": 64,
}
GPU_IDS = range(1, 1 << 16)
_RENDER_MINORS = range(layout.FIRST_RENDER_MINOR, 256)


@dataclass
class Draft:
    """What is known of a node. `properties` has the lengths that it claims for its lists."""

    properties: Properties = field(default_factory=dict)
    gpu_id: int | None = None
    name: str | None = None
    lists: dict[str, dict[int, Properties]] = field(default_factory=lambda: defaultdict(dict))
    profile: Profile | None = None
    vram_bytes: int | None = None  # to stand in place of what its banks say
    openable: bool = True

    @property
    def is_gpu(self) -> bool:
        return bool(self.properties.get("simd_count"))


class Assumptions:
    """The values assumed so far. Nodes that share one share a line, as there may be dozens."""

    def __init__(self) -> None:
        self._values: dict[str, dict[int, object]] = defaultdict(dict)
        self.repeats: list[str] = []

    def add(self, node: int, what: str, value: object) -> None:
        self._values[what][node] = value

    def lines(self) -> Iterator[str]:
        yield from self.repeats
        for what, values in self._values.items():
            groups: dict[object, list[int]] = defaultdict(list)
            for node, value in values.items():
                groups[value].append(node)
            if len(groups) == len(values) and all(isinstance(value, int) for value in groups):
                groups = {", ".join(map(str, groups)): list(values)}
            for value, nodes in groups.items():
                yield f"assumed for {name_nodes(nodes)}: {what} {value}"


def name_nodes(numbers: list[int]) -> str:
    runs = []
    for _, pairs in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in pairs)
        runs.append(f"{first}-{rest[-1]}" if rest else str(first))
    noun = "nodes" if len(numbers) > 1 else "node"
    return f"{noun} {', '.join(runs)}"


def read_drafts(capture: Capture, assumed: Assumptions) -> list[Draft]:
    found: dict[int, Draft] = defaultdict(Draft)
    for path, text in capture.files.items():
        match path.split("/"):
            case ["nodes", folder, "name"]:
                found[int(folder)].name = text.strip()
            case ["nodes", folder, "gpu_id"] if text.strip():
                found[int(folder)].gpu_id = kfd.parse_number(text, path)
            case ["nodes", folder, "properties"]:
                found[int(folder)].properties = _parse(text, path, assumed)
            case ["nodes", folder, kind, index, "properties"] if text.strip():
                found[int(folder)].lists[kind][int(index)] = _parse(text, path, assumed)
    count = max([*found, *capture.denied], default=0) + 1
    if count > MAX_NODES:
        raise TopologyError(f"it has a node {count - 1}, and a machine has at most {MAX_NODES}")
    gpus = [n for n in sorted(found) if found[n].is_gpu and n not in capture.denied]
    for number in range(count):
        if number in capture.denied and gpus:
            model = found[gpus[0]]
            kept = {k: v for k, v in model.properties.items() if k not in _ITS_OWN}
            found[number] = Draft(kept, name=model.name, openable=False)
            assumed.add(
                number, "hidden when captured; not openable, and otherwise like node", gpus[0]
            )
        elif not found[number].properties:
            raise TopologyError(f"nodes/{number}/properties is missing or empty")
    return [found[number] for number in range(count)]


def read_system(capture: Capture, assumed: Assumptions) -> tuple[Properties, int]:
    """The system's properties and generation, which mean nothing to a program."""
    files = capture.files
    found = _parse(files.get("system_properties", ""), "system_properties", assumed)
    generation = kfd.parse_number(files.get("generation_id") or "1", "generation_id")
    return layout.SYSTEM | found, generation


def _parse(text: str, path: str, assumed: Assumptions) -> Properties:
    properties = kfd.parse_properties(text, path)
    for name, value in properties.items():
        if value < 0 or (value >> 64 and name != "sibling_map"):
            raise TopologyError(f"{name[:60]} in {path} is not an unsigned 64-bit number")
    names = Counter(words[0] for words in map(str.split, text.splitlines()) if words)
    for name, count in names.items():
        if count > 1:
            assumed.repeats.append(printable(f"{path} repeats {name[:60]}; its last value is used"))
    return properties


def complete(
    drafts: list[Draft], system: Properties, generation: int, assumed: Assumptions
) -> tuple[Topology, dict[int, Profile]]:
    """A topology that runtimes accept, and the card at each GPU node whose target is known."""
    if sum(draft.is_gpu for draft in drafts) > MAX_GPUS:
        raise TopologyError(f"a machine may have at most {MAX_GPUS} GPUs")
    cpus = [n for n, draft in enumerate(drafts) if draft.properties.get("cpu_cores_count")]
    if not cpus:
        raise TopologyError("no node has a cpu_cores_count, so there is no CPU")
    builders = [_NodeBuilder(number, draft, assumed) for number, draft in enumerate(drafts)]
    _identify([builder for builder in builders if builder.draft.is_gpu])
    nodes = [builder.build(len(drafts)) for builder in builders]
    cards = {builder.number: builder.card for builder in builders if builder.card}
    for number, profile in cards.items():
        if number not in cpus and not any(i["node_to"] in cpus for i in nodes[number].io_links):
            down, up = layout.pcie_links(cpus[0], number, profile)
            nodes[number].io_links.append(up)
            if not any(link["node_to"] == number for link in nodes[cpus[0]].io_links):
                nodes[cpus[0]].io_links.append(down)
            assumed.add(number, "a PCIe link to", f"node {cpus[0]}")
    return Topology(nodes, system, generation), cards


def _identify(gpus: list["_NodeBuilder"]) -> None:
    """Gives each GPU an id and a render node of its own, keeping those that will do."""
    ids = [gpu.draft.gpu_id for gpu in gpus]
    for index, value in _distinct(ids, GPU_IDS, layout.FIRST_GPU_ID).items():
        gpus[index].draft.gpu_id = value
        gpus[index].assume("gpu_id", value)
    minors = [gpu.draft.properties.get("drm_render_minor") for gpu in gpus]
    for index, value in _distinct(minors, _RENDER_MINORS, _RENDER_MINORS.start).items():
        gpus[index].draft.properties["drm_render_minor"] = value
        gpus[index].assume("drm_render_minor", value)


def _distinct(values: list[int | None], valid: range, first: int) -> dict[int, int]:
    """By position, a replacement for each value that is missing, invalid or repeated."""
    unused = (value for value in range(first, valid.stop) if value not in values)
    return {
        index: next(unused)
        for index, value in enumerate(values)
        if value is None or value not in valid or value in values[:index]
    }


class _NodeBuilder:
    def __init__(self, number: int, draft: Draft, assumed: Assumptions) -> None:
        self.number, self.draft = number, draft
        self.card: Profile | None = None
        self._assumed = assumed

    def assume(self, what: str, value: object) -> None:
        self._assumed.add(self.number, what, value)

    def build(self, node_count: int) -> Node:
        draft = self.draft
        claimed = {kind: draft.properties.pop(f"{kind}_count", None) for kind in LISTS}
        lists = {
            kind: [entry for _, entry in sorted(draft.lists[kind].items())][: claimed[kind]]
            for kind in LISTS
        }
        supplied = [kind for kind in ("mem_banks", "caches") if not lists[kind]]
        node = Node(draft.gpu_id or 0, draft.name or "", draft.properties, **lists)
        if draft.is_gpu:
            self._complete_gpu(node)
        else:
            self._complete_cpu(node)
        for kind in ("io_links", "p2p_links"):
            links = [
                link
                for link in lists[kind]
                if link.get("node_from") == self.number
                and link.get("node_to", node_count) < node_count
            ]
            for link in links:
                self._fill(link, {"type": 0, "weight": 0}, f"{kind}: ")
            setattr(node, kind, links)
        for kind in LISTS:
            length, expected = len(getattr(node, kind)), claimed[kind] or len(lists[kind])
            if length != expected and kind not in supplied:
                self.assume(f"{kind}_count", f"{length}, not {expected}")
        return node

    def _fill(self, properties: Properties, usual: Mapping[str, int], where: str = "") -> None:
        for name, value in usual.items():
            if name not in properties and name not in _OPTIONAL:
                properties[name] = value
                self.assume(where + name, value)

    def _complete_cpu(self, node: Node) -> None:
        if node.gpu_id:
            raise TopologyError(f"node {self.number} has a gpu_id but no simd_count")
        if node.properties.get("cpu_cores_count"):
            self._complete_banks(node, layout.cpu_node().mem_banks[0])

    def _complete_banks(self, node: Node, usual: Properties) -> None:
        if not node.mem_banks:
            node.mem_banks = [usual]
            self.assume("memory of", f"{usual['size_in_bytes']} bytes")
        for bank in node.mem_banks:
            self._fill(bank, usual, "mem_banks: ")

    def _complete_gpu(self, node: Node) -> None:
        properties, draft = node.properties, self.draft
        target = self._target()
        if target is None:
            return
        profile = draft.profile
        if profile is None or profile.target is not target:
            profile = profile_for(target, properties.get("device_id"))
        usual = layout.gpu_node(profile, self.number)
        self._fill(properties, usual.properties)
        self._check_geometry(node)
        if draft.name is None:
            node.name = usual.name
            self.assume("name", repr(usual.name))
        if not node.caches:  # ROCr aborts on a GPU that has none
            node.caches = list(
                layout.caches(profile, properties["simd_id_base"], node.compute_units)
            )
            self.assume("the caches of", profile.name)
        if properties["cpu_cores_count"]:
            self._complete_banks(node, layout.cpu_node().mem_banks[0])
        else:
            bank = usual.mem_banks[0]
            if profile.name not in TARGETS:  # a partition has its share of the product's memory
                share = min(1, properties["simd_count"] / usual.properties["simd_count"])
                bank["size_in_bytes"] = int(bank["size_in_bytes"] * share) >> 20 << 20
            bank["size_in_bytes"] = properties["local_mem_size"] or bank["size_in_bytes"]
            if draft.vram_bytes is not None:
                node.mem_banks = node.mem_banks or [bank]
            self._complete_banks(node, bank)
        if draft.vram_bytes is not None:
            layout.set_vram(node, draft.vram_bytes)
        self.card = self._card(profile, node)

    def _card(self, profile: Profile, node: Node) -> Profile:
        if self.draft.profile is None:  # it was captured, so `Assumptions` has what is not known
            product = f"{node.name or 'GPU'}, device {node.properties['device_id']:#06x}"
            is_bare = profile.name in TARGETS
            return replace(profile, estimated=(), product=product if is_bare else profile.product)
        return profile

    def _target(self) -> Target | None:
        properties = self.draft.properties
        if version := properties.get("gfx_target_version"):
            return BY_GFX_VERSION.get(version)
        device = properties.get("device_id", 0)
        for name, spans in _OLD_CARDS.items():
            if any(device in span for span in spans):
                properties["gfx_target_version"] = TARGETS[name].gfx_target_version
                self.assume("gfx_target_version", f"{TARGETS[name].gfx_target_version} ({name})")
                return TARGETS[name]
        raise TopologyError(
            f"node {self.number} has no gfx_target_version, and its device_id, {device:#x}, is "
            "unknown; give its `target` in a machine file"
        )

    def _check_geometry(self, node: Node) -> None:
        for name, most in _GEOMETRY.items():
            if not 1 <= (value := node.properties[name]) <= most:
                raise TopologyError(f"{name} of node {self.number} is {value}, not 1 to {most}")
        if not node.compute_units or not node.shader_engines:
            raise TopologyError(
                f"node {self.number} has fewer SIMDs than simd_per_cu, "
                "or fewer arrays than simd_arrays_per_engine"
            )
