"""Immutable plan and expression nodes, and the passes that rewrite them."""
