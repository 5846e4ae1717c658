PYTHON ?= python3
DEVICE ?= cpu
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# The tests fill the cores, so a thread that spins as it waits would starve the one that it waits for.
PYTEST := OMP_WAIT_POLICY=passive PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadscope

.PHONY: demo test test-triton test-gpu lint bench docs notebooks

demo: .venv/.base
	$(BIN)/semiparse parse --text "The cat sat on the mat."

test: .venv/.dev
	$(PYTEST)

test-triton: .venv/.dev
	$(PYTEST) -m triton --dist worksteal

test-gpu: .venv/.dev
	@$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('PyTorch finds no GPU here, so nothing was tested.')"
	$(PYTEST) -m gpu

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.bench
	$(BIN)/python benchmarks/compare.py --device $(DEVICE)

docs: .venv/.dev
	$(BIN)/mkdocs build --strict

notebooks: .venv/.dev
	$(BIN)/jupyter nbconvert --execute --inplace --ExecutePreprocessor.record_timing=False docs/notebooks/*.ipynb

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

# Few of these modules are ever imported, so the tests write the bytecode of those that are.
.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[dev]" --no-compile
	touch $@

.venv/.bench: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[bench]"
	touch $@
