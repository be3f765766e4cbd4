"""Lowers a whole kernel's operations to LLVM IR for NVPTX.

A wave is a warp. A thread holds one lane of a wave32, and lanes t and t + 32 of a wave64: its two
*halves*. Every branch is taken by the whole warp, so the lanes stay in lockstep.
"""
