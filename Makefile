PYTHON ?= python3
BIN := .venv/bin
# A worker keeps neighbouring tests, so that their fixtures and imports are made only once.
ON_EVERY_CORE := -n auto --dist worksteal
# Many tests start Python, which would otherwise compile Runoff again each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lowest integration lint benchmarks

demo: .venv/.runtime
	$(BIN)/runoff demo

test: .venv/.development
	$(BIN)/pytest $(ON_EVERY_CORE)

# The pins override what the test tools ask for, so that it is our own bounds that are tested.
lowest: .venv/.development
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/lowest
	$(BIN)/python scripts/lowest.py > .venv/lowest/pins.txt
	$(BIN)/uv pip install --quiet --python .venv/lowest --override .venv/lowest/pins.txt --editable '.[test]'
	.venv/lowest/bin/pytest $(ON_EVERY_CORE)

integration: .venv/.development
	$(BIN)/pytest -m integration

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/.development
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.development: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[test,lint]'
	touch $@
