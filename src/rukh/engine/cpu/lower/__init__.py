"""Turns IR blocks into LLVM IR for the host."""
