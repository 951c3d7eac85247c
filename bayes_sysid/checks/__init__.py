"""Checks of a fitted model against data."""
