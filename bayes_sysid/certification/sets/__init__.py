"""Sets of models that hold the true one (docs/theory/confidence-set.md)."""
