"""What `rukh info` prints."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

from rukh.errors import RukhError
from rukh.hsa import CpuAgent, GpuAgent, Pool, Runtime
from rukh.kfd import LinuxClient, NoDriver
from rukh.settings import Settings
from rukh.text import printable
from rukh.vgpu import Blueprint, Machine
from rukh.vgpu.machine.profile import Profile

FORMAT_VERSION = 1

Report = dict[str, Any]


def survey(blueprint: Blueprint | str | None) -> Report:
    """What the runtime discovers on that virtual machine, or else on this one."""
    with ExitStack() as opened:
        if blueprint is None:
            try:
                return _report(opened.enter_context(Runtime(LinuxClient())), {})
            except NoDriver as error:
                raise RukhError(
                    f"there is no real AMD GPU ({error}); name virtual ones, as in --gpu mi300x"
                ) from None
        machine = opened.enter_context(Machine(blueprint, Settings.from_environment()))
        runtime = opened.enter_context(Runtime(machine.connect()))
        return _report(runtime, {gpu.node_id: gpu.profile for gpu in machine.gpus})


def _report(runtime: Runtime, profiles: Mapping[int, Profile]) -> Report:
    return {
        "version": FORMAT_VERSION,
        "gpus": [_gpu(gpu, profiles.get(gpu.node_id)) for gpu in runtime.gpus],
        "cpus": [_cpu(cpu) for cpu in runtime.cpus],
        "skipped": [asdict(skipped) for skipped in runtime.skipped],
    }


def _gpu(gpu: GpuAgent, profile: Profile | None) -> Report:
    return {
        "node_id": gpu.node_id,
        "name": profile.name if profile else gpu.name,
        "product": profile.product if profile else gpu.node.name,
        "virtual": profile is not None,
        "target": gpu.name,
        "isa": str(gpu.isa),
        "uuid": gpu.uuid,
        "compute_units": gpu.node.compute_units,
        "wave_size": gpu.target.wave_size,
        "lds_bytes": gpu.target.lds_bytes,
        "memory_bytes": gpu.pools[0].size if gpu.pools else 0,
        "pools": [_kind(pool) for pool in gpu.pools],
        "estimated": list(profile.estimated) if profile else [],
    }


def _cpu(cpu: CpuAgent) -> Report:
    return {
        "node_id": cpu.node_id,
        "cores": cpu.cores,
        "memory_bytes": cpu.pools[0].size,
        "pools": [_kind(pool) for pool in cpu.pools],
    }


def _kind(pool: Pool) -> str:
    """Its first flag, since the kernarg pool is fine-grained too."""
    return str(next(iter(pool.flags)).name).lower().replace("_", "-")


def as_text(report: Report) -> str:
    blocks = []
    for index, gpu in enumerate(report["gpus"]):
        rows = {
            "node": gpu["node_id"],
            "target": gpu["isa"],
            "uuid": gpu["uuid"],
            "compute units": gpu["compute_units"],
            "wave size": gpu["wave_size"],
            "LDS": f"{gpu['lds_bytes'] // 1024} KiB",
            "memory": _memory(gpu) if gpu["pools"] else "the host's",
        }
        origin = f"virtual {gpu['name']}" if gpu["virtual"] else "real"
        blocks.append(_block(f"GPU {index}: {gpu['product']} ({origin})", rows))
    if not blocks:
        blocks.append("No usable GPU.")
    for index, cpu in enumerate(report["cpus"]):
        rows = {"node": cpu["node_id"], "cores": cpu["cores"], "memory": _memory(cpu)}
        blocks.append(_block(f"CPU {index}", rows))
    return "\n\n".join(blocks)


def _memory(agent: Report) -> str:
    return f"{agent['memory_bytes'] / 2**30:.1f} GiB ({', '.join(agent['pools'])})"


def _block(title: str, rows: Mapping[str, object]) -> str:
    lines = [title, *(f"  {label:15}{value}" for label, value in rows.items())]
    return "\n".join(map(printable, lines))
