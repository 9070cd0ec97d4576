PYTHON ?= python3
BIN := .venv/bin
# A stamp, so that pip runs again only when the dependencies change.
INSTALLED := .venv/installed

.PHONY: run install test lint bench

run: $(INSTALLED)
	$(BIN)/trainshed run train/digits

install: $(INSTALLED)

test: $(INSTALLED)
	$(BIN)/python -m compileall -q src deployments flows tasks
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# As in: make bench BENCH='mlp jets --data ~/data'
bench: $(INSTALLED)
	$(BIN)/python benchmarks/bench.py $(BENCH)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("trainshed needs Python 3.11 or newer: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing into .venv; the first time takes a few minutes."
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench,dask,dev,orbax]'
	touch $@
