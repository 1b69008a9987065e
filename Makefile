PYTHON ?= python3
VENV ?= .venv
GRAPHS ?= 50000
SEED ?= 1
BIN := $(VENV)/bin

.PHONY: example test lint typecheck fuzz operators benchmark

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

example: $(VENV)/installed
	mkdir -p build
	$(BIN)/onnxc docs/example.onnxtxt --target-opset 8 --check -o build/example.opset8.onnx

test: $(VENV)/installed
	$(BIN)/pytest --quiet --numprocesses=auto

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow pyproject.toml's package-dir, so lay the package out in links.
typecheck: $(VENV)/installed
	rm -rf build/typecheck && mkdir -p build/typecheck/onnxc
	ln -s "$(CURDIR)"/compiler/* "$(CURDIR)"/passes "$(CURDIR)"/lowering build/typecheck/onnxc
	$(BIN)/mypy

fuzz: $(VENV)/installed
	ONNXC_GRAPHS=$(GRAPHS) ONNXC_SEED=$(SEED) $(BIN)/pytest --numprocesses=auto -rP tests/test_random_graphs.py

operators: $(VENV)/installed
	$(BIN)/python scripts/document_operators.py

benchmark: $(VENV)/installed
	$(BIN)/python benchmarks/run.py $(MODELS)
