"""The compute units of a GPU, in the order of a CU mask's bits.

As in Linux's `mqd_symmetrically_map_cu_mask`, the bits go round the XCCs, then the shader engines,
then their arrays. From RDNA on, a unit here is a workgroup processor, which has two bits.
"""

from rukh.ir.placement import Unit
from rukh.vgpu.machine.gpu import Gpu

_SIMDS = 4  # of a unit


def bits_of_a_unit(gpu: Gpu) -> int:
    return 2 if gpu.profile.target.has_workgroup_processors else 1


def waves_of_a_unit(gpu: Gpu) -> int:
    return _SIMDS * gpu.node.properties["max_waves_per_simd"]


def units_of(gpu: Gpu) -> list[Unit]:
    """Those that a card has switched off are taken to be the last."""
    node = gpu.node
    dies, arrays = node.properties["num_xcc"], node.properties["simd_arrays_per_engine"]
    engines = max(node.shader_engines // dies, 1)
    units = []
    for index in range(max(node.compute_units // bits_of_a_unit(gpu), 1)):
        rest, die = divmod(index, dies)
        rest, engine = divmod(rest, engines)
        number, array = divmod(rest, arrays)
        units.append(Unit(die, engine, array, number))
    return units
