"""Modes, chains and normalisers of any log density."""
