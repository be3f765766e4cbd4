"""Turns traces into LLVM IR for the host."""
