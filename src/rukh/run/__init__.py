"""Launches a program, and serves it a virtual machine's driver through a preloaded library."""
