"""Puts the router between SQLAlchemy and its drivers."""
