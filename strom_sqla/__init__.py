"""Runs analytic SQLAlchemy queries on DuckDB and PostgreSQL as generated OpenCL kernels."""
