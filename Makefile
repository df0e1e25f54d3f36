# Everything here needs only Python 3.11+ and make. See docs/internals/development.md.

SYSTEM_PYTHON ?= python3
VENV := .venv
PYTHON := $(VENV)/bin/python
# More than a small machine has cores, since tests spend much of their time waiting.
WORKERS ?= 4
BENCH ?= $(basename $(notdir $(shell grep -l 'Report(' bench/*.py)))

.PHONY: help dev test lint format generate bench install

help: ## List the targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | awk -F':.*## ' '{printf "%-10s %s\n", $$1, $$2}'

dev: $(VENV)/.runtime ## Run an API server, the operator and the sample servers on this machine
	@$(PYTHON) -m mcpfleet dev examples $(ARGS)

test: lint ## Lint, then run the tests against a real API server; ARGS go to pytest
	$(PYTHON) -m tests.support.tools
	$(PYTHON) -m pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder $(ARGS)

lint: install ## Check style, types and the direction of imports
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

format: install ## Fix what ruff can fix
	$(VENV)/bin/ruff check --fix-only
	$(VENV)/bin/ruff format

generate: $(VENV)/.runtime ## Write the CRD from the models
	$(PYTHON) -m mcpfleet.api.crd > $(VENV)/crd.yaml
	cp $(VENV)/crd.yaml crds/mcpservices.yaml
	cp $(VENV)/crd.yaml charts/mcpfleet/files/mcpservices.yaml

bench: $(VENV)/.bench ## Run every benchmark, or those in BENCH, and draw the README's plot
	@failed=; for name in $(BENCH); do $(PYTHON) -m bench.$$name || failed="$$failed $$name"; done; \
		test -z "$$failed" || { echo "These benchmarks failed:$$failed" >&2; exit 1; }
	$(if $(filter calls,$(BENCH)),$(PYTHON) -m bench.plot)

install: $(VENV)/.tools ## Make .venv, with the tools for development

$(VENV)/.runtime: pyproject.toml
	@$(SYSTEM_PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"mcpfleet needs Python 3.11 or newer. Name one: make SYSTEM_PYTHON=python3.12 ...")'
	@echo "Installing mcpfleet into $(VENV). This takes a minute or two, once."
	$(SYSTEM_PYTHON) -m venv $(VENV)
	$(PYTHON) -m pip install --quiet 'pip>=25.1'
	$(PYTHON) -m pip install --quiet --editable .
	@touch $@

$(VENV)/.tools: $(VENV)/.runtime
	$(PYTHON) -m pip install --quiet --editable . --group dev
	@touch $@

$(VENV)/.bench: $(VENV)/.tools
	$(PYTHON) -m pip install --quiet --group bench
	@touch $@

include $(wildcard make/*.mk)
