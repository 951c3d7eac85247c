"""Sensor faults, found in NumPy before any structure is fitted (docs/sensor-faults.md)."""
