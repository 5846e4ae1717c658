PYTHON ?= python3
DEVICE ?= cpu
MAMBA ?= micromamba
OLDEST ?= .oldest
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# The tests fill the cores, so a thread that spins as it waits would starve the one that it waits for.
PYTEST := OMP_WAIT_POLICY=passive PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadscope

.PHONY: demo test test-oldest test-gpu lint bench golden docs notebooks

demo: .venv/.base
	$(BIN)/semiparse parse --text "The cat sat on the mat."

test: .venv/.dev
	$(PYTEST)

test-oldest: $(OLDEST)/floors.txt
	$(OLDEST)/bin/python -m pip install --quiet --no-compile --constraint $< --editable ".[dask,spacy,torch-struct]" \
		hypothesis nbclient pyro-ppl pytest pytest-timeout pytorch-crf
	$(OLDEST)/bin/pytest tests/test_manual.py::test_examples_run
	$(OLDEST)/bin/semiparse parse --text "The cat sat on the mat."

test-gpu: .venv/.dev
	@$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('PyTorch finds no GPU here, so nothing was tested.')"
	$(PYTEST) -m gpu --verbose --maxprocesses 8 --dist load tests/backends/gpu
	$(PYTEST) -m gpu --verbose --maxprocesses 8 --ignore tests/backends/gpu

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.bench
	$(BIN)/python benchmarks/compare.py --device $(DEVICE)

golden: .venv/.dev
	$(BIN)/python -m tests.codegen.test_golden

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

floor = $(shell sed -nE 's/.*$(1)>=([0-9.]+).*/\1/p' pyproject.toml)

# Each `>=` of pyproject.toml, as `==`. PyTorch comes from conda-forge, which has its old releases without CUDA.
# Old releases of transformers ask for typer-slim, which would overwrite typer with a later one.
$(OLDEST)/floors.txt: pyproject.toml
	$(MAMBA) create --quiet --yes --prefix $(abspath $(OLDEST)) --channel conda-forge pip \
		python=$(call floor,requires-python = ") pytorch-cpu==$(call floor,"torch)
	grep -oE '"[a-z][][a-z-]*>=[0-9.]+' $< | sed -E 's/"([a-z-]+).*>=/\1==/' > $@
	echo typer-slim==$(call floor,"typer) >> $@
