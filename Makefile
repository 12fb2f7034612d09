# Each target makes the environment that it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt --editable

.PHONY: demo test lint docs bench gpu-check

demo: .venv/core
	$(BIN)/tgx demo

test: .venv/test
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

docs: .venv/docs
	$(BIN)/mkdocs build --strict

bench: .venv/benchmarks
	$(BIN)/python -m benchmarks

# A GPU machine brings its own torch, so this runs in the active environment. It needs '.[test]' installed.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check

.venv/core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) '.[mesh]'
	touch $@

.venv/test .venv/lint .venv/docs .venv/benchmarks: .venv/core
	$(INSTALL) '.[$(@F)]'
	touch $@
