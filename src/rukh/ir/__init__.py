"""The operations that instructions are written in, and that every back end lowers."""
