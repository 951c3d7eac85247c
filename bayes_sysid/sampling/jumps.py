"""The multiple-try jump of Liu, Liang and Wong, between independent draws from a map of the posterior.

A point's weight is the posterior's density there over the map's. All weights here are logarithms.
"""

from typing import Any

import numpy as np


def chosen_try(weights: np.ndarray, gumbel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One try along the last axis, drawn by weight with `gumbel` noise, and the summed weight of its rivals."""
    chosen = np.argmax(weights + gumbel, axis=-1)
    is_chosen = np.arange(weights.shape[-1]) == chosen[..., None]
    return chosen, np.logaddexp.reduce(np.where(is_chosen, -np.inf, weights), axis=-1)


def lands(weights: Any, rivals: Any, slack: Any) -> Any:
    """In NumPy or JAX. `weights` are the present point's and the chosen try's, and `slack` is an exponential draw."""
    back, forth = weights.__array_namespace__().logaddexp(weights, rivals)
    return back - slack < forth
