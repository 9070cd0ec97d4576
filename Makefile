PYTHON ?= python3
BIN := .venv/bin
# A stamp, so that pip runs again only when the dependencies change.
INSTALLED := .venv/installed

.PHONY: run install test lint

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

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("trainshed needs Python 3.11 or newer: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing into .venv; the first time takes a few minutes."
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dask,dev,orbax]'
	touch $@
