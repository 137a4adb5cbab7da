PYTHON ?= python3
JOBS ?= 2
SCALE ?= 1
export POSTGRES ?= 18
# The tests start hundreds of interpreters, each of which would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

# Runs a command in the virtual environment, with whatever the scripts installed under .tools.
RUN := scripts/run

.PHONY: demo benchmark test test-long test-hostile test-oldest test-servers test-intel fuzz fuzz-everyday stress compliance races lint device postgres pgbouncer

demo: device
	$(RUN) python -m benchmarks tpch --scale $(SCALE) --data .tools/data $(ARGS)

benchmark: device postgres .tools/peer/installed
	$(RUN) scripts/take-figures $(PARTS)

test: device postgres pgbouncer .tools/dbt/installed
	$(RUN) python -m pytest -m "not long" -n $(JOBS) --dist worksteal $(ARGS)

test-long: device postgres
	$(RUN) python -m pytest -m long -n $(JOBS) --dist worksteal $(ARGS)

test-hostile: device postgres pgbouncer .tools/dbt/installed
	STROM_SCHEDULE=gpu $(RUN) python -m pytest --hostile -n $(JOBS) --dist worksteal $(ARGS)

test-oldest: device postgres pgbouncer .tools/dbt/installed .tools/oldest/installed
	$(RUN) .tools/oldest/bin/python -m pytest -n $(JOBS) --dist worksteal $(ARGS)

test-servers: device pgbouncer
	set -e; for version in 14 15 16 17 18; do \
	  export POSTGRES=$$version; scripts/provide postgres; test -x .tools/postgresql-$$version/bin/initdb; \
	  $(RUN) python -m pytest -m postgresql -n $(JOBS) --dist worksteal $(ARGS); \
	done

test-intel: postgres pgbouncer .tools/dbt/installed
	scripts/provide intel
	OPENCL=intel $(RUN) python -m pytest -m "not pocl" -n $(JOBS) --dist worksteal $(ARGS)

fuzz: device postgres
	$(RUN) python -m tests.differential --jobs $(JOBS) $(ARGS)

fuzz-everyday: device postgres
	$(RUN) python -m tests.differential.everyday statements --shapes 500 --variants 40 $(ARGS)
	$(RUN) python -m tests.differential.everyday patterns --shapes 30 --variants 500 $(ARGS)

races: .venv/installed postgres
	scripts/check-races tests/execution -k "gpu and not cancelling" $(ARGS)

stress: device postgres
	$(RUN) python -m tests.stress --jobs $(JOBS) $(ARGS)

compliance: device postgres
	$(RUN) python -m tests.compliance $(ARGS)

lint: .venv/installed
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) lint-imports --no-cache

device postgres pgbouncer: .venv/installed
	@scripts/provide $@

# duckdb-sqlalchemy 1.5.6.4 is the release that works with DuckDB 2. Later ones hold DuckDB below 2.
.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --editable '.[dev]' 'duckdb>=2' 'duckdb-sqlalchemy==1.5.6.4'
	touch $@

# Apart from the rest, since mypy needs another pathspec. Later releases of dbt-core download a program as they install.
.tools/dbt/installed: | .venv/installed
	.venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --no-warn-conflicts --target .tools/dbt dbt-duckdb 'dbt-core<1.11'
	rm -rf .tools/dbt/duckdb* .tools/dbt/_duckdb*
	touch $@

.tools/oldest/installed: pyproject.toml | .venv/installed
	test -x .tools/oldest/bin/pip || $(PYTHON) -m venv .tools/oldest
	.tools/oldest/bin/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]' 'duckdb==1.5.*' 'sqlalchemy==2.0.*'
	touch $@

.tools/peer/installed: pyproject.toml | .venv/installed
	test -x .tools/peer/bin/pip || $(PYTHON) -m venv .tools/peer
	.tools/peer/bin/python -m pip install --quiet --disable-pip-version-check --editable . tpcgen-cli duckdb-gpudb 'duckdb==1.5.5'
	touch $@
