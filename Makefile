VERSION := $(shell cat .python-version)
IS_WANTED := -c 'import sys; sys.exit(not sys.version.startswith("$(VERSION)."))' 2>/dev/null
# `python3` may be any version, and pyenv or uv may hold the right one outside the path.
PYTHON ?= $(shell for python in python$(VERSION) python3 python \
	"$${PYENV_ROOT:-$$HOME/.pyenv}"/versions/$(VERSION)*/bin/python3 \
	"$$(uv python find $(VERSION) 2>/dev/null)"; \
	do "$$python" $(IS_WANTED) && echo "$$python" && break; done)
VENV ?= .venv
BIN := $(VENV)/bin
# Three workers for two cores, because many tests wait for another process.
PYTEST := $(BIN)/pytest -n 3 --dist loadfile

.PHONY: demo test test-slow test-avx2 lint faults benchmark papers

demo: $(VENV)/.installed
	$(BIN)/mpiexec -n 2 $(BIN)/m3mpi train jobs/digits.yaml -o digits.h5

test: $(VENV)/.installed-test
	$(PYTEST) -m 'not slow'

# Slurm, pretend hosts, kills, full disks, and sweeps over every learner and grid size.
test-slow: $(VENV)/.installed-test
	$(PYTEST) -m slow

# The kernels as most laptops run them, on a processor with AVX2 or more.
test-avx2: $(VENV)/.installed-test
	NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx,+avx2,+fma,+bmi,+bmi2,+popcnt \
		$(PYTEST) -m 'not slow' tests/learners --ignore tests/learners/test_compiling.py

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

faults: $(VENV)/.installed-test
	$(BIN)/python -m tests.campaign --runs 200
	$(BIN)/python -m tests.cluster.faults --runs 200

benchmark: $(VENV)/.installed-benchmark
	$(BIN)/python -m benchmarks $(ONLY)

papers: $(VENV)/.installed
	$(BIN)/python -m benchmarks.lu
	$(BIN)/python -m benchmarks.cook_holder

# An environment that another version made, or whose Python is gone, is made again.
ifeq ($(shell $(BIN)/python $(IS_WANTED) && echo yes),)
.PHONY: $(VENV)/pyvenv.cfg
endif
$(VENV)/pyvenv.cfg:
	$(if $(PYTHON),,$(error Install Python $(VERSION), as with `uv python install $(VERSION)`))
	"$(PYTHON)" -m venv $(if $(wildcard $@),--clear) $(VENV)

$(VENV)/.installed: setup.cfg $(VENV)/pyvenv.cfg
	$(BIN)/pip install --quiet --editable '.[mpich]'
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[mpich,$*]'
	touch $@
