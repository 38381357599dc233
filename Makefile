PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test lint bench

demo: $(READY)
	$(BIN)/python examples/demo.py build/demo

# nginx and MinIO are found on PATH, or in a conda environment at .servers.
test: $(READY)
	PATH="$(CURDIR)/.servers/bin:$(CURDIR)/.servers/sbin:$$PATH" $(BIN)/python -m pytest -n 2

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m pip install --quiet matplotlib
	$(BIN)/python -m benchmarks

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet torch==2.13.0 --editable '.[dev]'
	touch $@
