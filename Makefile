PYTHON ?= python3
JOBS ?= 2
SCALE ?= 1

# Runs a command in the virtual environment, with whatever the scripts installed under .tools.
RUN := scripts/run

.PHONY: demo test lint device postgres

demo: device
	$(RUN) python -m benchmarks tpch --scale $(SCALE) --data .tools/data $(ARGS)

test: device postgres
	$(RUN) python -m pytest -n $(JOBS) --dist worksteal $(ARGS)

lint: .venv/installed
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) lint-imports --no-cache

device postgres: .venv/installed
	@scripts/provide $@

# duckdb-sqlalchemy 1.5.6.4 is the release that works with DuckDB 2. Later ones hold DuckDB below 2.
.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]' 'duckdb>=2' 'duckdb-sqlalchemy==1.5.6.4'
	touch $@
