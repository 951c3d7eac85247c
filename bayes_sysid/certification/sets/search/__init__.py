"""The numerical search for the extremes of a confidence set (docs/theory/confidence-set.md)."""
