"""OpenCL's C interface, served from `rukh.opencl`."""
