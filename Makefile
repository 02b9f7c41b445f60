# Every target sets up what it needs in .venv. It takes Python 3.15 or later: `make test PYTHON=python3.15`.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
NPM_INSTALL := npm install --no-package-lock --ignore-scripts --no-audit --no-fund
NODE_APP := tests/gateway/node
BENCH := .venv-bench

.PHONY: demo test lint bench

demo: .venv/.core
	@$(BIN)/paceline demo

# The gateway is also tested under OpenAI's Node SDK, where there is npm to install it.
test: .venv/.dev $(if $(shell command -v npm),$(NODE_APP)/node_modules)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The peers stay out of .venv.
bench: $(BENCH)/.ready
	PACELINE_PEERS=$(BENCH)/peers $(BENCH)/bin/python -m benchmarks $(ONLY)

$(BENCH)/.ready: pyproject.toml requirements-dev.txt
	@echo "Installing Paceline and its peers into $(BENCH)"
	$(PYTHON) -m venv $(BENCH) $(BENCH)/peers/litellm
	$(BENCH)/bin/python -m pip install --quiet --constraint requirements-dev.txt --editable '.[all]' anthropic pytest \
		limits==5.8.0 token-throttle==14.0.0
	$(BENCH)/peers/litellm/bin/python -m pip install --quiet 'litellm[proxy]==1.116.0'
	$(if $(shell command -v npm),$(NPM_INSTALL) --prefix $(BENCH)/peers/portkey @portkey-ai/gateway@1.15.2)
	@touch $@

$(NODE_APP)/node_modules: $(NODE_APP)/package.json
	$(NPM_INSTALL) --prefix $(NODE_APP)
	@touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "Paceline needs Python 3.15 or later. Name one, as in: make demo PYTHON=python3.15")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/.core: pyproject.toml | $(BIN)/python
	@echo "Installing Paceline into .venv"
	@$(INSTALL) --constraint requirements-dev.txt --editable .
	@touch $@

# Together's SDK comes without its dependencies: its command line, which no test uses, would hold back cyclopts and rich.
.venv/.dev: pyproject.toml requirements-dev.txt | $(BIN)/python
	@echo "Installing Paceline, the SDKs and the test tools into .venv"
	@$(INSTALL) --requirement requirements-dev.txt --editable '.[all]'
	@$(INSTALL) --no-deps together==3.7.0
	@touch $@ .venv/.core
