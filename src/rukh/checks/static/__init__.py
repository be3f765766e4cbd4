"""The checks that need only a function's instructions: missing waits and missing wait states."""
