"""Decides whether two answers to a statement are the same, but for what the database itself leaves open."""

from strom_sqla.router.verification.comparison import Answer, difference

__all__ = ["Answer", "difference"]
