"""Kernels, their low-rank features, ridge solutions and the nonlinear model. NumPy and SciPy only."""
