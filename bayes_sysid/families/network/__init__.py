"""Nonlinear state-space models: a linear one plus a small network."""
