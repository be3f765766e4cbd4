"""The errors that Rukh raises on purpose."""


class RukhError(Exception):
    """The base of every error that reports bad input or a failed GPU operation."""
