"""The spectral certificate: the steady-state error, for Gaussian data (docs/theory/spectral.md)."""
