# ONNX Runtime has no build for a newer Python than that file names.
PYTHON ?= python$(shell cat .python-version)
PFL_PYTHON ?= python3.12
BIN := .venv/bin
# Python compiles each module on its first import, and most of torch is never imported.
INSTALL ?= $(BIN)/python -m pip install -q --no-compile
# One test file stays on one worker, so that its fixtures are built once.
PARALLEL_PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadfile
BENCHMARKS ?= svm scanning federating encoding reading watching evaluating commands

.PHONY: demo example test test-fast test-deploy test-servers test-browser lint test-wheel bench

demo: .venv/installed-core
	$(BIN)/python cli.py demo

# BUNDLE is an output of `groomwatch export`. By default, the signals are exported.
example: .venv/installed-core node_modules
	$(BIN)/python examples/messenger/serve.py $(if $(BUNDLE),--bundle "$(BUNDLE)")

test: .venv/installed node_modules
	$(PARALLEL_PYTEST)

test-fast: .venv/installed
	$(PARALLEL_PYTEST) -m 'not slow and not deploy and not servers and not browser'

test-deploy: .venv/installed
	$(BIN)/pytest -q -m deploy tests/federated/deployment tests/groomwatch/ranking/partitioned

test-servers: .venv/installed
	bash .ci/servers
	$(BIN)/pytest -q -m servers $(addprefix tests/groomwatch/,active_learning database service web)

test-browser: .venv/installed node_modules
	$(BIN)/pytest -q -m browser tests/groomwatch/web/browser tests/groomwatch/export

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-wheel:
	PYTHON=$(PYTHON) bash .ci/wheel

# STANDINS is a folder that holds the stand-in corpora. See docs/performance.md.
bench: .venv/installed .venv-pfl/installed
	for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py $(STANDINS) || exit; done

# The libraries of the on-device bundle's JavaScript host. They need Node.js 26.
node_modules: package.json package-lock.json
	npm ci --no-audit --no-fund
	touch $@

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/installed-core: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) -c constraints.txt -e .
	touch $@

.venv/installed: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) -c constraints.txt -e '.[dev]'
	touch $@ .venv/installed-core

.venv-pfl/installed: benchmarks/requirements-pfl.txt
	$(PFL_PYTHON) -m venv .venv-pfl
	.venv-pfl/bin/pip install -q -r $<
	touch $@
