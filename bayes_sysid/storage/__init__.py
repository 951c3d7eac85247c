"""Keeping results in files."""
