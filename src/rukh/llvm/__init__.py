"""Writes LLVM IR as text, and has llvmlite compile it."""
