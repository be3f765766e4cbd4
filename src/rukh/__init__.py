"""Rukh: the ROCm stack in Python, with virtual AMD GPUs under it."""
