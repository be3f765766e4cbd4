"""Analyses of a kernel's code. They are pure functions, and use nothing native."""
