PYTHON ?= python3
BIN := .venv/bin
unexport PYTHONDONTWRITEBYTECODE  # tests start many processes, and each would compile Rukh again
BUILD_INPUTS := pyproject.toml setup.py $(shell find src -name '*.[ch]')
PIP_FAILED := { echo "Cannot install Rukh in .venv: that takes Python 3.11 or later with its headers, \
a C compiler, and PyPI. docs/install.md has the details." >&2; exit 1; }

.PHONY: demo wheel test test-hosts test-cuda sanitize conformance compat lint bench tools clean

demo: .venv/rukh-installed
	$(BIN)/rukh demo

# One for every Python from 3.11, in dist/.
wheel:
	scripts/make-wheel

# glibc then fills new and freed memory, so that C which uses either goes wrong at once.
test: tools .venv/dev-installed
	MALLOC_PERTURB_=85 $(BIN)/pytest -n auto --durations 10

# The instruction tests and random programs, for each kind of host code that this processor runs.
test-hosts: tools .venv/dev-installed
	codes=$$($(BIN)/python -m tests.support.hosts) && for code in $$codes; do \
	  RUKH_HOST_CODE=$$code $(BIN)/pytest -n auto tests/isa tests/kernels || exit; \
	done

# For a machine with an NVIDIA GPU.
test-cuda: tools .venv/dev-installed
	$(BIN)/pip install --quiet --editable '.[cuda,triton]'
	$(BIN)/pytest -n auto -p tests.cuda.plugin -m ""

# Our C under AddressSanitizer and UBSan, and its threads under ThreadSanitizer.
sanitize: tools .venv/dev-installed
	scripts/sanitize address
	scripts/sanitize thread

# The long suites that hold Rukh against outside programs.
conformance: tools .venv/dev-installed wheel
	$(BIN)/pip install --quiet --editable '.[browser,opencl,tinygrad,triton]'
	scripts/install-clients
	scripts/install-clean-root
	$(BIN)/pytest -n auto -m conformance

# AMD's own test programs, llama.cpp, CuPy and JAX, on today's ROCm. It needs root.
compat: .venv/dev-installed
	$(BIN)/pip install --quiet --editable '.[browser]'
	scripts/install-tools chromium
	scripts/install-compat
	$(BIN)/pytest -n auto --maxschedchunk 1 -p tests.compat.plugin -m compat $(addprefix tests/compat/,samples.py recordings.py debugger.py) $(COMPAT)
	$(if $(COMPAT),,$(BIN)/pytest -m compat tests/profiler/test_page.py tests/examples)

bench: .venv/dev-installed
	$(BIN)/pip install --quiet --editable '.[bench,triton]'
	$(BIN)/python -m rukh.engine.cpu.prebuilding
	scripts/install-baselines
	scripts/install-compat
	OCL_ICD_VENDORS=$(CURDIR)/build/pocl/etc/OpenCL/vendors $(BIN)/python -m bench

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/ruff check --select SLF001 src/rukh/engine/cuda
	$(BIN)/python scripts/check_imports.py
	$(BIN)/python scripts/check_features.py

tools:
	scripts/install-tools

clean:
	rm -rf .venv build dist src/rukh.egg-info
	find src -name '*.so' -delete -o -name '*.pack' -delete

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/rukh-installed: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable . || $(PIP_FAILED)
	touch $@

.venv/dev-installed: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]' || $(PIP_FAILED)
	touch $@ .venv/rukh-installed
