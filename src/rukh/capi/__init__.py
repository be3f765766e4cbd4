"""The C APIs that `rukh run` serves, each with the stub library that forwards its calls."""
