"""KFD topologies written out by hand, in the manner of Linux's sysfs."""

import io
import tarfile

CPU = "cpu_cores_count 8\nsimd_count 0\nmem_banks_count 1\nio_links_count {links}\n"
BANK = "heap_type {heap}\nsize_in_bytes {size}\nflags 0\nwidth 64\nmem_clk_max 1000\n"
LINK = "type 2\nnode_from {}\nnode_to {}\nweight 20\nflags 1\n"
CACHE = "processor_id_low 2147487744\nlevel 1\nsize 16\ntype 9\nsibling_map 1,0,0,0\n"
GPU = """\
cpu_cores_count 0\nsimd_count 48\nmem_banks_count 1\ncaches_count 1\nio_links_count 1
cpu_core_id_base 0\nsimd_id_base 2147487744\nmax_waves_per_simd 8\nlds_size_in_kb 64
gds_size_in_kb 0\nnum_gws 64\nwave_front_size 64\narray_count 2\nsimd_arrays_per_engine 1
cu_per_simd_array 6\nsimd_per_cu 4\nmax_slots_scratch_cu 32\ngfx_target_version 90010
vendor_id 4098\ndevice_id 29708\nlocation_id {minor}\ndomain 0\ndrm_render_minor {minor}\nhive_id 0
num_sdma_engines 2\nnum_sdma_xgmi_engines 0\nnum_sdma_queues_per_engine 8\nnum_cp_queues 24
max_engine_clk_fcompute 1700\nlocal_mem_size 0\nfw_version 92\ncapability 746037888
sdma_fw_version 9\nnum_xcc 1\nmax_engine_clk_ccompute 2450
"""
VRAM_BYTES = 3 << 30


def tree(gpus=2, sockets=1):
    """A complete one. Each gfx90a has 12 compute units, and hangs from the last socket."""
    files = {"generation_id": "7\n", "system_properties": "platform_oem 5\n"}
    last = sockets - 1
    for node in range(sockets):
        files |= {
            f"nodes/{node}/gpu_id": "0\n",
            f"nodes/{node}/name": "\n",
            f"nodes/{node}/properties": CPU.format(links=gpus * (node == last)),
            f"nodes/{node}/mem_banks/0/properties": BANK.format(heap=0, size=16 << 30),
        }
    for index, node in enumerate(range(sockets, sockets + gpus)):
        files |= {
            f"nodes/{last}/io_links/{index}/properties": LINK.format(last, node),
            f"nodes/{node}/gpu_id": f"{50000 + index}\n",
            f"nodes/{node}/name": "aldebaran\n",
            f"nodes/{node}/properties": GPU.format(minor=140 + index),
            f"nodes/{node}/mem_banks/0/properties": BANK.format(heap=1, size=VRAM_BYTES),
            f"nodes/{node}/caches/0/properties": CACHE,
            f"nodes/{node}/io_links/0/properties": LINK.format(node, last),
        }
    return files


def as_folder(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder


def as_tar(path, files, mode="w:gz"):
    with tarfile.open(path, mode) as archive:
        for name, text in files.items():
            member, data = tarfile.TarInfo(name), text.encode()
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path
