# Each target sets up what it needs, in a virtual environment under VENV.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL ?= $(BIN)/python -m pip install --no-compile
# Installing compiles no bytecode, so the first import must be free to keep its own.
unexport PYTHONDONTWRITEBYTECODE

# Tests spend most of their time compiling, so they share the programs on disk.
CACHE := JAX_COMPILATION_CACHE_DIR=$(CURDIR)/.cache/jax JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0.05
PYTEST := $(CACHE) OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist worksteal
# These tests are always compiled as users' code is. `make test OPTIMISED=1` does that for all.
ARITHMETIC := tests/bounds tests/numerics tests/suprema/test_estimators.py tests/suprema/test_suprema.py
# These reach every layer, with little to compile.
QUICKEST := tests/test_import.py tests/released tests/data tests/losses tests/compression \
	tests/results tests/api/test_select.py tests/bounds/test_inversions.py \
	tests/methods/test_counting.py tests/methods/test_gibbs_exact.py tests/sklearn_api/test_search.py
QUICK_COMPILE := BOUNDJAX_QUICK_COMPILE=$(if $(OPTIMISED),,1)

# Where `make gpu` writes. With GPU_PYTHON it uses that interpreter, and installs nothing.
OUT ?= build/gpu
GPU_PYTHON ?=

# The interpreters for `make matrix`.
OLDEST_PYTHON ?= python3.11
NEWER_PYTHON ?= python3.12
# Each dependency at the lowest version that pyproject.toml allows.
FLOORS = $(subst >=,==,$(shell sed -n '/^dependencies/,/^test/p' pyproject.toml | grep -o '[a-z-]*>=[0-9.]*'))

.PHONY: demo quick test gpu lint docs packaging matrix

demo: $(VENV)/.sklearn
	$(BIN)/python examples/demo.py

quick: $(VENV)/.test
	$(QUICK_COMPILE) $(PYTEST) $(QUICKEST)

test: $(VENV)/.test
	$(PYTEST) $(ARITHMETIC)
	$(QUICK_COMPILE) $(PYTEST) $(addprefix --ignore=,$(ARITHMETIC))

gpu: $(if $(GPU_PYTHON),,$(VENV)/.$(if $(QUICK),test,gpu))
	$(or $(GPU_PYTHON),$(BIN)/python) benchmarks/gpu.py --out $(OUT) $(if $(QUICK),--quick)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict --quiet

packaging:
	PYTHON=$(PYTHON) bash .ci/packaging

matrix:
	$(MAKE) test PYTHON=$(OLDEST_PYTHON) VENV=.venv-oldest PINS="$(FLOORS)"
	$(MAKE) test PYTHON=$(NEWER_PYTHON) VENV=.venv-0.11 PINS="jax==0.11.2"
	rm -f .venv-newest/.test
	$(MAKE) test PYTHON=$(NEWER_PYTHON) VENV=.venv-newest PINS="--upgrade jax"

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# A stamp for each extra of pyproject.toml.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(INSTALL) --quiet --editable ".[$*]" $(PINS)
	touch $@
