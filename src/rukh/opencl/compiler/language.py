"""Which OpenCL C each target has."""

from rukh.targets import TARGETS

VERSIONS = (1, 0), (1, 1), (1, 2), (3, 0)
EXTENSIONS = (
    "cl_amd_media_ops",
    "cl_amd_media_ops2",
    "cl_khr_byte_addressable_store",
    "cl_khr_fp16",
    "cl_khr_fp64",
    "cl_khr_global_int32_base_atomics",
    "cl_khr_global_int32_extended_atomics",
    "cl_khr_int64_base_atomics",
    "cl_khr_int64_extended_atomics",
    "cl_khr_local_int32_base_atomics",
    "cl_khr_local_int32_extended_atomics",
    "cl_khr_subgroups",
)


def has_generic_space(target: str) -> bool:
    """gfx6 has no flat instructions. For gfx7 and gfx8, LLVM's code reads the apertures from a null
    address in any function that is not inlined."""
    return TARGETS[target].has_aperture_registers


def features(target: str) -> tuple[str, ...]:
    """The optional features of OpenCL C 3.0."""
    return (
        "__opencl_c_atomic_order_acq_rel",
        "__opencl_c_atomic_order_seq_cst",
        "__opencl_c_atomic_scope_all_devices",
        "__opencl_c_atomic_scope_device",
        "__opencl_c_fp64",
        *["__opencl_c_generic_address_space"] * has_generic_space(target),
        "__opencl_c_int64",
        "__opencl_c_program_scope_global_variables",
        "__opencl_c_subgroups",
        "__opencl_c_work_group_collective_functions",
    )
