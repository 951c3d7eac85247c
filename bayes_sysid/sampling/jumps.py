"""The multiple-try jump of Liu, Liang and Wong, between independent draws from a map of the posterior.

A point's weight is the posterior's density there over the map's. All weights here are logarithms.
"""

import numpy as np


def chosen_tries(weights: np.ndarray, tries: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """For each jump's `tries` in turn: the index of its choice, and the weight below which a chain takes it.

    Neither depends on where the chain is, so both are found for many jumps at once.
    """
    weights = weights.reshape(-1, tries)
    chosen = np.argmax(weights + rng.gumbel(size=weights.shape), axis=1)
    rivals = np.logaddexp.reduce(np.where(np.arange(tries) == chosen[:, None], -np.inf, weights), axis=1)
    # It lands if its own weight and the rivals' sum to less than this.
    most = np.logaddexp.reduce(weights, axis=1) + rng.exponential(size=len(weights))
    with np.errstate(divide="ignore", invalid="ignore"):
        limits = np.where(np.isfinite(most), most + np.log1p(-np.exp(rivals - most)), -np.inf)
    return chosen + tries * np.arange(len(chosen)), limits
