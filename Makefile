PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo install test quick lint benchmark

demo: install
	$(BIN)/hookrunner demo

install: .venv/.has-base

test: .venv/.has-test
	$(BIN)/python -m pytest -q -n 3 --dist loadfile

quick: .venv/.has-test
	$(BIN)/python -m pytest -q --quick -p no:schemathesis -n 2 --dist worksteal tests

lint: .venv/.has-test .venv/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/.has-test .venv/.has-benchmark
	$(BIN)/python -m benchmarks

# Debian's Python cannot put pip into a new environment unless python3-venv is installed.
$(BIN)/pip:
	$(PYTHON) -m venv .venv || $(PYTHON) -m pip --python $(BIN)/python install -q pip

.venv/.has-%: pyproject.toml constraints.txt $(wildcard runner/guest/c/*.c) | $(BIN)/pip
	$(BIN)/python -m pip install -q -c constraints.txt -e '.$(if $(filter base,$*),,[$*])'
	$(BIN)/python -m compileall -q runner
	touch $@
