PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# To choose a build of torch, name it here: make test TORCH='torch --index-url https://download.pytorch.org/whl/cpu'
TORCH ?= torch
# Lints and formats the report's script. It needs Node.js.
BIOME = npx --yes @biomejs/biome@2.6.11

.PHONY: demo test lint docs tutorials package

demo: $(VENV)/.ready
	$(BIN)/networkvi demo --out demo_out

test: $(VENV)/.ready
	OMP_NUM_THREADS=1 NUMBA_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

lint: $(VENV)/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) ci --error-on-warnings

docs: $(VENV)/.docs
	$(BIN)/sphinx-build -W -q docs docs/_build

tutorials: $(VENV)/.docs
	$(BIN)/python scripts/run_tutorials.py --quick

package: $(VENV)/.docs
	$(BIN)/python scripts/check_package.py --reuse-dependencies

$(VENV)/.ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q $(TORCH)
	$(BIN)/pip install -q -e '.[test,lint]'
	touch $@

$(VENV)/.docs: $(VENV)/.ready
	$(BIN)/pip install -q -e '.[docs]'
	touch $@
