"""GPU core dumps, in the ELF layout of ROCr's, which the runtime and the driver both write.

A dump is little-endian ELF64 of type `ET_CORE`, machine 224 and OS ABI 64, with no sections.

- One `PT_NOTE`, named `AMDGPU` and of type 33, has a 40-byte header: version 1, KFD's version, and
  the sizes and counts of the rest. The driver's snapshots of the runtime, each agent and each queue
  follow.
- A `PT_LOAD` stands for each mapping of a render node, up to 65,533. Its flags are 2, plus 1 if it
  is writable and 4 if it is executable. `p_align` holds exponents. Ranges past `ulimit -c` keep
  headers of zeros.

ROCr finds that memory by looking for `/dev/dri/renderD` in `/proc/self/maps`. A process sees those
names there once it has used the debugger's ioctl, as a dump does first. In ROCr 7.2's dumps, memory
can lie up to 12 bytes from where the headers say. A driver that writes the dumps itself tells the
runtime so, with capability 0x80000000.
"""
