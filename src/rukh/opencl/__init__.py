"""The OpenCL platform. docs/opencl.md is its manual."""
