"""Benchmarks that time a plain and an accelerated engine in one run, and compare their answers."""
