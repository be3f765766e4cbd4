"""A running machine's parts of /sys and /proc, as a tree whose values are read when asked for."""
