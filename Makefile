# Each target does its own set-up: it needs only Python 3.10+ and make.
PYTHON ?= python3
# Tests mostly wait, so there are more workers than cores. Each has a site of its own.
WORKERS ?= 3
# Not the ports of `make test`: a site that is already up there would be used as it is.
LATEST_PORT ?= 23000
OLDEST_PORT ?= 23500
CELERY_PORT ?= 23800
OLDEST_PYTHON := .venv/airflow-on-3.10
NEWEST_PYTHON := .venv/airflow-on-3.14
# Of these, tests/conftest.py marks most as fast. `make test SKIP_FAST=1` runs all other tests.
NEED_NO_SITE := tests/simulated tests/unit tests/released
BIN := .venv/bin
FROM_CONDA_FORGE := --quiet --yes --override-channels --channel conda-forge
AIRFLOW_RANGE := $(shell grep -o 'apache-airflow>=[^"]*' pyproject.toml)

.PHONY: bench chaos demo docs simulate test test-celery test-fast test-latest test-oldest test-pythons lint newest-airflow pythons

demo: .venv/.installed
	@$(BIN)/python example_dags/run_demo.py

test: .venv/.installed-dev
	$(BIN)/python -m pytest -n $(WORKERS) --dist loadgroup $(if $(SKIP_FAST),-m 'not fast') $(PYTEST_ARGS)

test-fast: .venv/.installed-dev
	$(BIN)/python -m pytest -n $(WORKERS) --dist worksteal -m fast $(NEED_NO_SITE) $(PYTEST_ARGS)

test-latest: .venv/.installed-dev
	TESTBED_SUITE=forky TESTBED_PORT=$(LATEST_PORT) \
		$(BIN)/python -m pytest -n $(WORKERS) --dist loadgroup tests/cluster $(PYTEST_ARGS)

test-oldest: .venv/.installed-dev
	TESTBED_SUITE=bookworm TESTBED_PORT=$(OLDEST_PORT) \
		$(BIN)/python -m pytest -n $(WORKERS) --dist loadgroup tests/cluster $(PYTEST_ARGS)

test-pythons: $(OLDEST_PYTHON)/.installed $(NEWEST_PYTHON)/.installed
	for each in $(^D); do $$each/bin/python -m pytest -n $(WORKERS) --dist worksteal tests/unit $(PYTEST_ARGS) || exit; done

# The Celery provider 3.26 imports a name that Celery 5.7 no longer has.
test-celery: $(NEWEST_PYTHON)/.installed
	micromamba install $(FROM_CONDA_FORGE) --prefix $(abspath $(<D)) redis-server
	$(<D)/bin/pip install --quiet --disable-pip-version-check apache-airflow-providers-celery 'celery<5.7' redis
	TESTBED_PORT=$(CELERY_PORT) $(<D)/bin/python -m pytest tests/celery/check_executor.py $(PYTEST_ARGS)

chaos: .venv/.installed-dev
	$(BIN)/python -m tests.chaos $(CHAOS_ARGS)

simulate: .venv/.installed-dev
	$(BIN)/python -m tests.simulated $(SIMULATE_ARGS)

bench: .venv/.installed-dev
	$(BIN)/python -m benchmarks $(BENCH_ARGS)

# Writes the manual to site/. A broken link or anchor fails it.
docs: .venv/.installed-dev
	$(BIN)/mkdocs build --strict

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# pip keeps an Airflow that is there already, and settles for an older one when another package asks for that.
newest-airflow: .venv/.installed-dev
	$(BIN)/pip install --quiet --disable-pip-version-check --upgrade '$(AIRFLOW_RANGE)'
	$(BIN)/pip check
	$(BIN)/pip list --disable-pip-version-check | grep '^apache-airflow '

# The oldest Python that a cluster may have, and a newer one than Airflow's. Tests that need them skip without.
pythons: .venv/pythons/3.9 .venv/pythons/3.13

.venv/pythons/%: | $(BIN)/pip
	micromamba create $(FROM_CONDA_FORGE) --prefix $(abspath $@) python=$*

.venv/airflow-on-%/.installed: pyproject.toml | $(BIN)/pip
	test -x $(@D)/bin/pip || micromamba create $(FROM_CONDA_FORGE) --prefix $(abspath $(@D)) python=$* pip
	$(@D)/bin/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@

$(BIN)/pip:
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m ensurepip --default-pip >/dev/null

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/.installed
