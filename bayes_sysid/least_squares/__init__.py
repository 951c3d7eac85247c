"""Fitting a family's candidates by least squares, in NumPy, so that nothing is compiled."""
