"""llama.cpp: its tests of each operation against its CPU backend, and a model's text."""

import csv
import re
import subprocess
import time
from math import prod
from typing import ClassVar

from tests.compat.cases import Case, Result, Status, evenly, in_turn, shuffled
from tests.compat.following import run_batch
from tests.compat.roots import LOOPBACK, ROCM6, is_failure, output_of
from tests.compat.suites.base import Suite

_RESULT = re.compile(r"(\w+\(.*\)): .*?(OK|FAIL|not supported)")
_STATUS = {"OK": Status.PASSED, "FAIL": Status.FAILED, "not supported": Status.SKIPPED}
_NUMBERS = re.compile(r"(\w+)=\[?([\d,]*\d)\]?(?=,[A-Za-z_]|$)")
_NOT_SIZES = re.compile(r"per|n_ctx|q_range|k_v|mode")


def read_result(line):
    found = _RESULT.search(line)
    return found and (found[1], _STATUS[found[2]])


def sizes_of(parameters):
    """The whole numbers among a case's parameters, with each shape as its product."""
    return [
        prod(max(int(number), 1) for number in numbers.split(","))
        for name, numbers in _NUMBERS.findall(parameters)
        if not _NOT_SIZES.match(name)
    ]


class BackendOps(Suite):
    name, title = "llama", "llama.cpp, test-backend-ops"
    root, package = ROCM6, "llama.cpp-tests"
    cards = ("mi210", "rx7900xtx")
    size = 1000
    PROGRAM = "/usr/libexec/x86_64-linux-gnu/llama.cpp-tests/test-backend-ops"
    _MAX_SHAPE, _MAX_PRODUCT = 1 << 17, 1 << 26

    def supported(self, card):
        """The operation and parameters of each case that the card runs, in the program's order."""
        options = "support", "-b", "ROCm0", "--output", "csv"
        listing = self.listing(self.root.on_card(card, self.PROGRAM, *options))
        rows = csv.DictReader(listing.splitlines())
        return [(row["op_name"], row["op_params"]) for row in rows if row["supported"] == "1"]

    def order(self, card, random, large):
        """Half of the cases come evenly from the operations, and half from the whole list."""
        cases = []
        for operation, parameters in self.supported(card):
            sizes = sizes_of(parameters) or [1]
            if large or (max(sizes) <= self._MAX_SHAPE and prod(sizes) <= self._MAX_PRODUCT):
                name = f"{operation}({parameters})"
                cases.append(Case(name, name))
        operations = evenly(cases, lambda case: case.name.partition("(")[0], random)
        return dict.fromkeys(in_turn([operations, shuffled(cases, random)]))

    def run(self, card, cases, patience):
        def command(cases):
            options = "-b", "ROCm0", "-o", ",".join(case.key for case in cases)
            return self.root.on_card(card, "stdbuf", "-oL", self.PROGRAM, *options)

        wanted = {case.key: case for case in cases}
        names = dict.fromkeys("{}({})".format(*row) for row in self.supported(card))
        in_order = [wanted[name] for name in names if name in wanted]
        return run_batch(in_order, command, read_result, patience, announces=False)


class Completion(Suite):
    name, title = "llama", "llama.cpp, 24 tokens"
    root, package = ROCM6, "llama.cpp-tools"
    cards = ("mi210", "rx7900xtx")
    tokens = 24
    MODEL = "/compat/smollm2-f16.gguf"
    COMMAND = (
        *("llama-completion", "--ctx-size", "256"),
        *("--prompt", "The three largest cities of France, from north to south, are"),
        *("--ignore-eos", "--temp", "0", "--no-display-prompt"),
        *("-no-cnv", "-fit", "off", "--no-warmup"),
    )

    def order(self, card, random, large):
        return [Case("smollm2-135m-f16", "")]

    def _command(self):
        return *self.COMMAND, "--model", self.MODEL, "--predict", self.tokens, "-t", 1, "--verbose"

    def placement(self, case):
        """The options that say where the model goes, and what the log must then show."""
        return ("--device", "ROCm0"), ()

    def run(self, card, cases, patience):
        expected = output_of(self.root.command(*self._command(), "--device", "none"))
        return [self._complete(card, case, expected, patience) for case in cases]

    def _complete(self, card, case, expected, patience):
        options, signs = self.placement(case)
        program = "env", *LOOPBACK, *self._command(), "-ngl", "99", *options
        command = ["timeout", str(patience), *self.root.on_card(card, *program)]
        started = time.monotonic()
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        signs = r"offloaded (\d+)/\1 layers to GPU", *signs
        on_card = all(re.search(sign, done.stderr) for sign in signs)
        if is_failure(done.returncode):
            status = Status.CRASHED
        elif on_card and expected.strip() and done.stdout == expected:
            status = Status.PASSED
        else:
            status = Status.FAILED
        output = f"{done.stderr[-2000:]}\nCPU backend: {expected!r}\n{card}: {done.stdout!r}"
        return Result(case.name, status, time.monotonic() - started, output)


class SplitCompletion(Completion):
    """By tensor, the cards' kernels add up their shares, and wait on one another for that."""

    title = "llama.cpp, 8 tokens on two cards"
    cards = ("rx7900xtx:2",)
    tokens = 8
    # Its HIP backend no longer splits by row.
    _SIGNS: ClassVar = {
        "layer": [rf"ROCm{card} model buffer size = +[1-9]" for card in (0, 1)],
        "tensor": ["Meta device with 2 devices", r"Meta\(\) model buffer size = +[1-9]"],
    }

    def order(self, card, random, large):
        return [Case(f"by {mode}", mode) for mode in self._SIGNS]

    def placement(self, case):
        return ("--device", "ROCm0,ROCm1", "--split-mode", case.key), self._SIGNS[case.key]


class BackendOpsOnOurs(BackendOps):
    title = "llama.cpp, test-backend-ops, `--runtime rukh`"
    root = ROCM6.with_our_runtime()


class CompletionOnOurs(Completion):
    title = "llama.cpp, 24 tokens, `--runtime rukh`"
    root = ROCM6.with_our_runtime()
