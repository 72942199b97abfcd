PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-quick test-faults test-install test-gpu lint jobs

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/fedward demo

# Three workers for two cores, since the tests of faults mostly wait.
test: setup
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

# The tests that start no process, without the sweeps over every strategy, codec and task.
test-quick: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not (process or slow or faults or install or gpu)"

# The CUDA path against the CPU's. It needs a CUDA build of torch in .venv.
test-gpu: setup
	$(BIN)/pytest -m gpu

# Kills and freezes real servers and sites, cuts their network and fills their disks. The last two need root.
test-faults: setup
	$(BIN)/pytest -m faults

# Runs the demo from a wheel and from a git URL, in a new environment.
test-install: setup
	$(BIN)/pytest -m install

# Writes what is generated from the code: the job folders, and the table of what combines.
jobs: setup
	$(BIN)/python -m fedward.study.combinations > docs/combinations.md
	for study in jobs/*/study.yaml; do \
		rm -rf $${study%/*}/job && $(BIN)/fedward job export $$study --out $${study%/*}/job || exit; \
	done

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm exec --yes --package typescript@5.9.3 -- tsc
