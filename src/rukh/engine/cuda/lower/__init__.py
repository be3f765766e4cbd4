"""Lowers a whole kernel's operations to LLVM IR for NVPTX.

A wave is a warp. A thread holds one lane of a wave32, and lanes t and t + 32 of a wave64: its two
*halves*. Every branch is taken by the whole warp, so the lanes stay in lockstep.

A pointer that was loaded from memory is looked up once for its run of accesses. Where a guard
fails, each access searches the address map (`callers.py`, `support.ptx`). Scratch is the card's
local memory, unless it is large, is a dynamic stack or has its address taken.
"""
