# `make run` and `make test` need only Python 3.11+, Node 20+ and make. Everything else is installed in this folder.

PYTHON ?= python3
HOST ?= 127.0.0.1
PORT ?= 8000

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PIN := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --custom-compile-command "make requirements"
BUNDLE := static/dist/page.js

.PHONY: run test suite test-long test-peers lint format docs programs gpu-check requirements clean
.DELETE_ON_ERROR:

run: .venv/.installed $(BUNDLE)
	$(BIN)/axiscope serve --host $(HOST) --port $(PORT)

# Installing and linting each use one core, so they overlap.
test:
	$(MAKE) --jobs 3 suite lint

# Tests start hundreds of processes. With bytecode writing turned off, each would compile the sources again.
suite: .venv/.installed-dev $(BUNDLE) programs
	$(BIN)/python -m compileall -q compiler app
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder -m "not long"

# The other seeds and browser cases, which `make test` leaves out.
test-long: .venv/.installed-dev $(BUNDLE)
	@.ci/install-programs long
	$(BIN)/pytest --numprocesses 2 -m long

# Runs the exports in JAX, PyTorch and TVM, which take several GB. Axiscope is installed beside them, as a user would have it.
test-peers: .venv/.installed-dev .venv-peers/.installed
	$(BIN)/pytest tests/peers

lint: .venv/.installed-dev node_modules/.package-lock.json
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	npm run check
	npm test

format: .venv/.installed-dev node_modules/.package-lock.json
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	npm run format

docs: .venv/.installed
	$(BIN)/python docs/generate.py

# The tests need Chromium, MPICH, a Vulkan driver, curl and jq.
programs:
	@.ci/install-programs

# For a GPU host with no network. It installs and builds nothing: docs/reference/targets.md lists what PYTHON must have.
gpu-check:
	PYTHONPATH=compiler:tests$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) benchmarks/gpu_check.py

# Pins stay as they are unless pyproject.toml rules them out. `make requirements UPGRADE=--upgrade` moves them all.
requirements: .venv/.installed-dev
	$(PIN) $(UPGRADE) pyproject.toml --output-file requirements.txt
	$(PIN) $(UPGRADE) pyproject.toml --extra cuda --constraint requirements.txt --output-file requirements-cuda.txt
	$(PIN) $(UPGRADE) --group dev --constraint requirements.txt --output-file requirements-dev.txt

clean:
	rm -rf .venv .venv-peers node_modules static/dist dist .mypy_cache .pytest_cache .ruff_cache

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Axiscope needs Python 3.11 or newer. Name one like this: make run PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.installed: requirements.txt pyproject.toml | $(BIN)/pip
	$(INSTALL) --requirement requirements.txt
	$(INSTALL) --no-deps --editable .
	@touch $@

.venv/.installed-dev: requirements-dev.txt .venv/.installed
	$(INSTALL) --requirement requirements-dev.txt
	@touch $@

.venv-peers/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet "pip>=25.1"
	.venv-peers/bin/python -m pip install --quiet --group peers --editable .
	.venv-peers/bin/python -m pip check
	# It stands apart, since transformers would import it, and that fails beside a CPU build of PyTorch.
	.venv-peers/bin/python -m pip install --quiet --no-deps --upgrade --target .venv-peers/vision torchvision==0.28.0
	@touch $@

node_modules/.package-lock.json: package.json package-lock.json
	@node -e 'process.exit(parseInt(process.versions.node) >= 20 ? 0 : 1)' || \
		{ echo "Axiscope needs Node.js 20 or newer." >&2; exit 1; }
	npm ci --include=dev --no-audit --no-fund

$(BUNDLE): node_modules/.package-lock.json $(shell find static/src)
	npm run build
	@touch $@
