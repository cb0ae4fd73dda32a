# Each target sets up what it needs in .venv, at the versions of constraints.txt.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint test-compiled benchmark docs

demo: .venv/installed
	$(BIN)/spottarget demo

test: .venv/installed-test .venv/installed-triton
	$(BIN)/pytest -q

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The same tests beside the real pyg_lib, torch_sparse and torch_scatter. It needs micromamba.
test-compiled: .conda/installed
	NUMBA_CACHE_DIR=$(CURDIR)/.conda/kernels .conda/bin/python -m pytest -q -p no:cacheprovider

# The tables of docs/benchmarks.md. It needs micromamba, Linux and SPOTTARGET_DATA.
benchmark: .conda/installed .dgl/installed
	NUMBA_CACHE_DIR=$(CURDIR)/.conda/kernels .conda/bin/python benchmarks/speed.py \
		--dgl-python .dgl/bin/python $(ARGS)

docs: .venv/installed
	$(BIN)/python docs/build_api.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install -q -c constraints.txt -e '.[$*]'
	touch $@

.conda/installed: pyproject.toml
	rm -rf .conda
	micromamba create -y -q -p $(CURDIR)/.conda -c conda-forge python=3.11 'pytorch=2.7.1=cpu*' \
		pyg-lib pytorch_sparse pytorch_scatter pytorch_geometric numba scipy pip
	.conda/bin/python -m pip install -q -e '.[test]'
	.conda/bin/python -c 'import pyg_lib, torch_scatter, torch_sparse'
	touch $@

.dgl/installed:
	micromamba create -y -q -p $(CURDIR)/.dgl -c conda-forge python=3.11 dgl=2.3.0 'pytorch=2.3.1=cpu*' pip
	.dgl/bin/python -m pip install -q --no-deps torchdata==0.7.1
	touch $@
