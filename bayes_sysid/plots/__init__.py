"""Plots with matplotlib.

Each takes `ax`: None for a new pyplot figure, a `Figure` to fill, one `Axes` (divided if the plot has several
panels), or an array with one `Axes` for each panel. Each returns its `Axes`, or a 2-D array of them.
"""

from .bounds import bound_against_rows, certificate
from .curves import curves
from .responses import bode, impulse, loop_step, poles_zeros, step
from .signals import data, prediction, residuals
from .sweep import temperature

__all__ = [
    "bode",
    "bound_against_rows",
    "certificate",
    "curves",
    "data",
    "impulse",
    "loop_step",
    "poles_zeros",
    "prediction",
    "residuals",
    "step",
    "temperature",
]
