"""Wiener models: linear lags, and then a fixed curve."""
