"""Sensor faults, found in NumPy before any structure is fitted (docs/messy-logs.md)."""
