# Each target sets up what it needs. Only Python 3.11+ and make must be there.
PYTHON ?= python3
VENV ?= .venv
LOWEST := .venv-lowest
CLIENTS := .cache/clients
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: run test test-core test-lowest test-live test-clients lint bench

run: $(VENV)/.run
	@$(BIN)/python examples/demo.py

test: $(VENV)/.dev
	$(BIN)/pytest -q -n auto

test-core: $(VENV)/.run
	$(INSTALL) pytest pytest-timeout hypothesis
	$(BIN)/pytest -q tests/core tests/conformance tests/sim tests/topics

# On the lowest versions that pyproject.toml allows.
test-lowest: $(LOWEST)/.installed
	EXPECT_LOWEST=1 $(LOWEST)/bin/pytest -q --tb=short tests/lowest tests/http/test_serve.py \
		tests/embedding/test_manual.py::test_the_readme_briefs_the_agent_in_under_twenty_lines

# Against real programs, on loopback. docs/contributing.md lists them.
test-live: $(VENV)/.live
	$(BIN)/pytest -q tests/live

# Real agents, where only loopback can be reached. ONLY=codex picks tests by name.
test-clients: $(VENV)/.dev $(CLIENTS)/.installed
	unshare --map-root-user --net sh -c 'ip link set lo up && \
		exec env -i PATH="$$PATH" $(BIN)/pytest -q --timeout 600 -k "$(ONLY)" tests/clients'

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	$(BIN)/pytest -q benchmarks --timeout 900 --benchmark-quiet

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e '.[dev]'
	touch $@

$(VENV)/.live: $(VENV)/.dev
	$(INSTALL) -e '.[dev,live]'
	touch $@

$(CLIENTS)/.installed: tests/clients/package.json tests/clients/requirements.txt
	mkdir -p $(CLIENTS) && cp tests/clients/package.json $(CLIENTS)
	cd $(CLIENTS) && npm install --ignore-scripts --no-audit --no-fund
	$(PYTHON) -m venv $(CLIENTS)/aider
	$(CLIENTS)/aider/bin/pip install --quiet -r tests/clients/requirements.txt
	touch $@

$(LOWEST)/.installed: pyproject.toml constraints.txt tests/lowest/floors.py
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python tests/lowest/floors.py >$(LOWEST)/constraints.txt
	$(LOWEST)/bin/python -m pip install --quiet --disable-pip-version-check \
		-c $(LOWEST)/constraints.txt -e . pytest pytest-timeout hypothesis
	touch $@
