"""The errors that Rukh raises on purpose."""


class RukhError(Exception):
    """The base of every error that reports bad input or a failed GPU operation."""


class CodeObjectError(RukhError):
    """A file that is not GPU code, is damaged, or holds no code for the GPU."""
