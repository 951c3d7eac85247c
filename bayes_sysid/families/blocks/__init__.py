"""Hammerstein-Wiener models: a linear part between nonlinear blocks."""
