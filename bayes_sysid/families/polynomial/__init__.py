"""ARMAX and Box-Jenkins models."""
