PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --constraint constraints.txt --editable

.PHONY: demo test

demo: .venv/base-installed
	$(BIN)/fieldpheno simulate demo/field.tif --overwrite
	$(BIN)/fieldpheno run demo/field.tif --overwrite

test: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2 --dist loadfile

.venv/python-$(PYTHON_VERSION):
	@$(PYTHON) -c "" 2>/dev/null || { echo "$(PYTHON) was not found. Install it, as with 'uv python install $(PYTHON_VERSION)', or run 'make PYTHON=/path/to/python'." >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv
	touch $@

.venv/base-installed: .venv/python-$(PYTHON_VERSION) pyproject.toml constraints.txt
	$(INSTALL) .
	touch $@

.venv/test-installed: .venv/python-$(PYTHON_VERSION) pyproject.toml constraints.txt
	$(INSTALL) ".[test]"
	touch $@
