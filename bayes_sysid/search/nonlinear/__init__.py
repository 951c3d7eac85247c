"""Fitting nonlinear candidates to their errors in simulation."""
