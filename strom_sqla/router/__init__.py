"""Chooses each statement's route, remembers what it has learned about statements, and reports."""

RAISE_INTERNAL_ERRORS = False  # Tests set it, so that the fallback to the database cannot hide a fault.
