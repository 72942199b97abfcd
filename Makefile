PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-faults lint jobs

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/fedward demo

test: setup
	$(BIN)/pytest

# Kills real servers and sites, and cuts their network. The network tests need root, and iproute2.
test-faults: setup
	$(BIN)/pytest -m faults

jobs: setup
	for study in jobs/*/study.yaml; do \
		rm -rf $${study%/*}/job && $(BIN)/fedward job export $$study --out $${study%/*}/job || exit; \
	done

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
