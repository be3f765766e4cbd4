"""What every suite has, and what those built on GoogleTest share."""

import re
from functools import cached_property

from tests.compat.following import read_gtest, run_batch
from tests.compat.roots import CHECK_OPTIONS, Root, kept, output_of


class Suite:
    """A program, and the cases that it runs on some cards."""

    name: str  # what --suite and install-compat take; related programs share it
    title: str  # its rows' first column on the page
    root: Root
    package: str  # whose version the page gives
    cards: tuple[str, ...]
    size: int | None = None  # cases on each card by default; None is all of them
    batch_size = 500  # cases for each start of the program, and for each of pytest's tests

    @cached_property
    def version(self):
        return self.root.version(self.package)

    def order(self, card, random, large):
        """All cases, in an order whose first ones are a fair sample. `large` lifts size bounds."""
        raise NotImplementedError

    def run(self, card, cases, patience):
        """Gives a result for each case of one program. A case may take `patience` seconds."""
        raise NotImplementedError

    def listing(self, command):
        """The output of a command that lists cases, which is run once for each version."""
        command = [word for word in command if not word.startswith(CHECK_OPTIONS)]
        key = self.version, command[1:]  # the first word differs among checkouts
        return kept(key, lambda path: path.write_text(output_of(command))).read_text()


class GoogleTests(Suite):
    """A suite whose cases are GoogleTest's tests, chosen by name."""

    def command(self, card, program):
        """Starts a program, which has no filter yet."""
        raise NotImplementedError

    def tests(self, program=""):
        """Yields the name of each test that is not disabled, and its parameters."""
        group = None
        listing = self.listing([*self.command(self.cards[0], program), "--gtest_list_tests"])
        for line in listing.splitlines():
            name, _, parameters = line.partition("  # ")
            if re.fullmatch(r"[\w/]+\.", name):
                group = name
            elif group and name.startswith("  ") and "DISABLED_" not in group + name:
                yield group + name.strip(), parameters

    def run(self, card, cases, patience):
        def command(cases):
            keys = ":".join(case.key for case in cases)
            return [*self.command(card, cases[0].program), f"--gtest_filter={keys}"]

        return run_batch(cases, command, read_gtest, patience)
