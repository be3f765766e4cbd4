"""Benchmarks of the cuda engine, each against native code on the same NVIDIA GPU."""
