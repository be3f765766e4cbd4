"""Why a program was not built."""

from rukh.errors import RukhError


class BuildError(RukhError):
    """The message is the build log."""

    @property
    def log(self) -> str:
        return str(self)


class OptionError(BuildError):
    """An option that is unknown or malformed."""


class NoCompilerError(BuildError):
    """There is no clang."""


class BinaryError(RukhError):
    """A program binary that is damaged, or is for another GPU or another version of Rukh."""
