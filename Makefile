PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint bench test-engine test-slow

run: .venv/.run
	@$(BIN)/warmprompt show .
	@$(BIN)/python examples/todo_change.py

test: lint
	$(BIN)/pytest -q -n 2

test-engine: .venv/.engine
	$(BIN)/pytest -q -m engine tests/real_server

test-slow: .venv/.frameworks
	.venv/frameworks/bin/pytest -q -n 2 --dist worksteal -m slow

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

# The frameworks get an environment of their own, since some change how the SDKs behave.
.venv/.frameworks: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/frameworks
	$(BIN)/uv pip install --quiet --python .venv/frameworks/bin/python --editable . --group dev --group frameworks
	@touch $@
