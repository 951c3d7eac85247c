"""Differential equations of the user's own."""
