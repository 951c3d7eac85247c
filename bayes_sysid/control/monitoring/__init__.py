"""Checking new data against a posterior, to say what has changed."""
