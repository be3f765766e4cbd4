"""The TOML file in which a user describes a machine. docs/machines.md has its format."""

import difflib
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeVar

from rukh.errors import RukhError
from rukh.kfd.topology import LISTS, Properties
from rukh.targets import TARGETS
from rukh.toml_file import read_toml
from rukh.vgpu.machine.layout import GPU_PROPERTIES
from rukh.vgpu.machine.sizes import parse_size
from rukh.vgpu.machine.topology_import import GPU_IDS, Draft

FORMAT = 1

_KEYS = ("format", "gpus", "topology", "openable", "system", "gpu", "node")
_NODE_KEYS = ("name", "gpu_id", "target", "vram", *LISTS)
# What Linux may show, besides whatever the node already has.
_NODE_PROPERTIES = f"""{GPU_PROPERTIES} cpu_cores_count cpu_core_id_base cwsr_size ctl_stack_size
    max_engine_clk_fcompute local_mem_size fw_version capability capability2 debug_prop
    sdma_fw_version unique_id num_xcc max_engine_clk_ccompute"""
_LINK_PROPERTIES = """type version_major version_minor node_from node_to weight min_latency
    max_latency min_bandwidth max_bandwidth recommended_transfer_size
    recommended_sdma_engine_id_mask flags"""
_ENTRY_PROPERTIES = {
    "mem_banks": "heap_type size_in_bytes flags width mem_clk_max",
    "caches": """processor_id_low level size cache_line_size cache_lines_per_tag association
        latency type sibling_map""",
    "io_links": _LINK_PROPERTIES,
    "p2p_links": _LINK_PROPERTIES,
}
_KINDS = {str: "a string", int: "an integer", dict: "a table", list: "a list"}

_T = TypeVar("_T", str, int, dict[str, Any], list[Any])


class MachineFile:
    """A parsed machine file. Its errors name the key, and the caller adds the file's name."""

    def __init__(self, path: Path) -> None:
        self._fields = fields = read_toml(path)
        if _expect(fields.get("format", 1), int, "format") != FORMAT:
            raise RukhError(f"it is of format {fields['format']}; this Rukh reads {FORMAT}")
        for key in fields:
            _require_known(key, _KEYS, "")
        if ("gpus" in fields) == ("topology" in fields):
            raise RukhError('it needs either `gpus = "mi300x:8"` or `topology = "PATH"`')
        self.gpus: str | None = None
        self.topology: Path | None = None
        self.openable: list[int] | None = None
        if "topology" in fields:
            self.topology = path.parent / _path(fields["topology"], "topology")
        else:
            names = fields["gpus"] if isinstance(fields["gpus"], list) else [fields["gpus"]]
            self.gpus = ",".join(_expect(name, str, "gpus") for name in names)
        if "openable" in fields:
            nodes = _expect(fields["openable"], list, "openable")
            self.openable = [_expect(node, int, "each of openable") for node in nodes]

    def override(self, drafts: list[Draft], system: Properties) -> None:
        _update(system, self._fields.get("system", {}), (), "system")
        for draft in drafts:
            if draft.is_gpu:
                _override(draft, self._fields.get("gpu", {}), "gpu")
        for number, table in _numbered(self._fields.get("node", {}), "node").items():
            if number >= len(drafts):
                raise RukhError(f"there is no node {number}; the last is {len(drafts) - 1}")
            _override(drafts[number], table, f"node.{number}")


def _override(draft: Draft, table: object, where: str) -> None:
    for key, value in _expect(table, dict, where).items():
        place = f"{where}.{key}"
        if key == "name":
            draft.name = _expect(value, str, place)
        elif key == "gpu_id":
            draft.gpu_id = _number(value, place)
            if draft.gpu_id not in GPU_IDS:
                raise RukhError(f"{place} must be from 1 to {GPU_IDS[-1]}")
        elif key == "vram":
            draft.vram_bytes = parse_size(value, place)
        elif key == "target":
            name = _expect(value, str, place).strip().lower()
            _require_known(name, TARGETS, f"{place}: ", "target")
            draft.properties["gfx_target_version"] = TARGETS[name].gfx_target_version
        elif key in LISTS:
            _override_entries(draft, key, value, place)
        else:
            _update(draft.properties, {key: value}, (*_NODE_KEYS, *_NODE_PROPERTIES.split()), where)


def _override_entries(draft: Draft, kind: str, tables: object, where: str) -> None:
    entries, count = draft.lists[kind], f"{kind}_count"
    for index, table in _numbered(tables, where).items():
        if index not in entries and index != len(entries):
            raise RukhError(f"{where} has {len(entries)} entries, so {index} cannot be the next")
        entry = entries.setdefault(index, {})
        _update(entry, table, _ENTRY_PROPERTIES[kind].split(), f"{where}.{index}")
        draft.properties[count] = max(draft.properties.get(count, 0), len(entries))


def _update(properties: Properties, table: object, others: Collection[str], where: str) -> None:
    for key, value in _expect(table, dict, where).items():
        _require_known(key, {*properties, *others}, f"{where}: ")
        properties[key] = _number(value, f"{where}.{key}")


def _require_known(name: str, known: Collection[str], where: str, what: str = "key") -> None:
    if name not in known:
        near = difflib.get_close_matches(name[:100].lower(), known, n=1)
        advice = f"; did you mean {near[0]!r}?" if near else ""
        raise RukhError(f"{where}there is no {what} {name[:100]!r}{advice}")


def _numbered(tables: object, where: str) -> dict[int, object]:
    """A table's entries by number, in order. To TOML, `1` and `01` are different keys."""
    found = {}
    for key, table in _expect(tables, dict, where).items():
        if (number := _index(key, where)) in found:
            raise RukhError(f"{where}.{key} repeats {where}.{number}")
        found[number] = table
    return dict(sorted(found.items()))


def _index(key: str, where: str) -> int:
    if not (key.isascii() and key.isdecimal() and len(key) < 7):
        raise RukhError(f"{where} takes numbered tables, such as [{where}.1], not {key[:100]!r}")
    return int(key)


def _path(value: object, where: str) -> str:
    text = _expect(value, str, where)
    if "\0" in text:
        raise RukhError(f"{where} must be a path, not {text[:100]!r}")
    return os.path.expanduser(text)


def _number(value: object, where: str) -> int:
    number = _expect(value, int, where)
    if not 0 <= number < 1 << 64:
        raise RukhError(f"{where} must be from 0 to 2**64 - 1")
    return number


def _expect(value: Any, kind: type[_T], where: str) -> _T:
    if type(value) is not kind:
        raise RukhError(f"{where} must be {_KINDS[kind]}, not {str(value)[:100]!r}")
    return value
