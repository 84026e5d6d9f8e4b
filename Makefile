PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint bench test-engine

run: .venv/.run
	@$(BIN)/warmprompt show .
	@$(BIN)/python examples/todo_change.py

test: lint
	$(BIN)/pytest -q -n 2

test-engine: .venv/.engine
	$(BIN)/pytest -q -m engine tests/real_server

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.dev
	$(BIN)/python -m benchmarks

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/.run: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable . --group dev
	@touch $@

.venv/.engine: pyproject.toml .venv/.dev
	$(BIN)/uv pip install --quiet --python $(BIN)/python --group engine
	@touch $@
