# Everything here needs only Python 3.11+ and make. See docs/internals/development.md.

SYSTEM_PYTHON ?= python3
VENV := .venv
PYTHON := $(VENV)/bin/python
# More than a small machine has cores, since tests spend much of their time waiting.
WORKERS ?= 4
INSTALL := $(PYTHON) -m pip install --quiet --constraint constraints.txt
# The package holds the version. `make generate` copies it to the chart, and the image's tag follows it.
VERSION := $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' operator/mcpfleet/__init__.py)
BENCH ?= $(basename $(notdir $(shell grep -l 'Report(' bench/*.py)))

.PHONY: help dev test lint format generate constraints bench install version

help: ## List the targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | awk -F':.*## ' '{printf "%-15s %s\n", $$1, $$2}'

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

generate: $(VENV)/.runtime ## Write the CRDs from the models, and copy the version to the chart
	$(PYTHON) -m mcpfleet.api.crd crds charts/mcpfleet/files

# It does not depend on `install`, which fails while the constraints contradict pyproject.toml.
constraints: ## Pin new dependencies in constraints.txt; ARGS=--upgrade moves every pin to the newest version
	$(PYTHON) -m uv pip compile pyproject.toml --quiet --all-extras --group bench --output-file constraints.txt \
		--universal --python-version 3.11 --fork-strategy fewest --no-header --no-annotate $(ARGS)
	perl -pi -e 's/ ;.*//' constraints.txt

bench: $(VENV)/.bench ## Run every benchmark, or those in BENCH, and draw the README's plot
	@failed=; for name in $(BENCH); do $(PYTHON) -m bench.$$name || failed="$$failed $$name"; done; \
		test -z "$$failed" || { echo "These benchmarks failed:$$failed" >&2; exit 1; }
	$(if $(filter calls,$(BENCH)),$(PYTHON) -m bench.plot)

version: ## Print the version
	@echo $(VERSION)

install: $(VENV)/.tools ## Make .venv, with the tools for development

$(VENV)/.runtime: pyproject.toml constraints.txt
	@$(SYSTEM_PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"mcpfleet needs Python 3.11 or newer. Name one: make SYSTEM_PYTHON=python3.12 ...")'
	@echo "Installing mcpfleet into $(VENV). This takes a minute or two, once."
	$(SYSTEM_PYTHON) -m venv $(VENV)
	$(PYTHON) -m pip install --quiet 'pip>=25.1'
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.tools: $(VENV)/.runtime
	$(INSTALL) --editable . --group dev
	@touch $@

$(VENV)/.bench: $(VENV)/.tools
	$(INSTALL) --group bench
	@touch $@

include $(wildcard make/*.mk)
