"""HSA's C interface, as `rukh run --runtime rukh` gives it to programs, on `rukh.hsa`."""
