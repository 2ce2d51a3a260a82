PYTHON ?= python3
DEVICE ?= cpu
BIN := .venv/bin
READY := .venv/.installed
DEMO := build/demo

.PHONY: setup demo test lint bench sizes

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

demo: $(READY)
	mkdir -p $(DEMO)
	$(BIN)/tfcompile compile ridge -p lam=0.1 -p intercept=true --like docs/examples/diabetes.csv --standardize \
		--eps 1e-6 -o $(DEMO)/ridge.safetensors
	$(BIN)/tfcompile run $(DEMO)/ridge.safetensors docs/examples/diabetes.csv \
		--query docs/examples/diabetes_query.csv > $(DEMO)/predictions.csv
	head -n 6 $(DEMO)/predictions.csv

test: $(READY)
	$(BIN)/pytest -n 2

bench: $(READY)
	$(BIN)/python tests/benchmarks/run.py --device $(DEVICE)

sizes: $(READY)
	$(BIN)/python tests/benchmarks/sizes.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
