SUPPORTED := import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))
# python3 if trainshed supports it, or else another one on the PATH.
PYTHON ?= $(shell for each in python3 python3.13 python3.12 python3.11; do \
	$$each -c '$(SUPPORTED)' 2>/dev/null && echo $$each && break; done)
# Not empty where an NVIDIA driver answers. `make run CUDA=` installs nothing for it.
CUDA ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo yes)
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt --editable
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
# Stamps, so that pip runs again only when the dependencies change.
RUNNABLE := .venv/runnable
INSTALLED := .venv/installed

install-cuda = $(if $(CUDA),PIP_CONSTRAINT=constraints-cuda.txt $(BIN)/trainshed install-cuda)

.PHONY: run install test test-fast lint bench

run: $(RUNNABLE)
	$(install-cuda)
	$(BIN)/trainshed run train/digits

install: $(INSTALLED)
	$(install-cuda)

test: $(INSTALLED)
	$(BIN)/python -m compileall -q src deployments flows tasks
	$(PYTEST)

# The tests that need no server, framework or network. It lists the slowest, which may need the mark.
test-fast: $(INSTALLED)
	$(PYTEST) -m 'not slow' --durations 5

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# As in: make bench BENCH='mlp jets --data ~/data'
bench: install
	$(BIN)/python benchmarks/bench.py $(BENCH)

$(RUNNABLE): pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv; the first time takes a few minutes."
	$(PIP) .
	touch $@

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv, with the development tools; the first time takes a few minutes."
	$(PIP) '.[bench,dask,dev,orbax,s3]'
	touch $(RUNNABLE) $@

$(BIN)/pip:
	@$(or $(PYTHON),false) -c '$(SUPPORTED)' || \
		{ echo "trainshed needs Python 3.11, 3.12 or 3.13. Name one: make PYTHON=/path/to/python3.13" >&2; exit 1; }
	$(PYTHON) -m venv .venv
