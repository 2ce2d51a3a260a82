PYTHON ?= python3
DEVICE ?= cpu
BIN := .venv/bin
CORE := .venv/.core
READY := .venv/.dev
DEMO := build/demo

.PHONY: setup demo test lint bench sizes check-install

setup: $(READY)

$(CORE): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

$(READY): $(CORE)
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

demo: $(CORE)
	mkdir -p $(DEMO)
	$(BIN)/tfcompile compile ridge -p lam=0.1 -p intercept=true --like docs/examples/diabetes.csv --standardize \
		--eps 1e-6 -o $(DEMO)/ridge.safetensors
	$(BIN)/tfcompile run $(DEMO)/ridge.safetensors docs/examples/diabetes.csv \
		--query docs/examples/diabetes_query.csv > $(DEMO)/predictions.csv
	head -n 6 $(DEMO)/predictions.csv

test: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal

check-install:
	PYTHON=$(PYTHON) tests/check_install.sh

bench: $(READY)
	$(BIN)/python tests/benchmarks/run.py --device $(DEVICE)

sizes: $(READY)
	$(BIN)/python tests/benchmarks/sizes.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
