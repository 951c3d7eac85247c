"""Kernel regression: the kernels, their low-rank features, the structure and its nonlinear model."""
