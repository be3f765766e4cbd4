"""GPU core dumps, in the ELF layout of ROCr's, which the runtime and the driver both write."""
