"""The multiple-try jump of Liu, Liang and Wong, between independent draws from a map of the posterior.

A point's weight is the posterior's density there over the map's. All weights here are logarithms.
"""

import numpy as np


def chosen_tries(weights: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """For weights (jumps, tries): the try that each jump chooses, and the weight below which a chain takes it.

    Neither depends on where the chain is, so both are found for many jumps at once.
    """
    chosen = np.argmax(weights + rng.gumbel(size=weights.shape), axis=1)
    rivals = np.logaddexp.reduce(
        np.where(np.arange(weights.shape[1]) == chosen[:, None], -np.inf, weights), axis=1
    )
    # It lands if its own weight and the rivals' sum to less than this.
    most = np.logaddexp.reduce(weights, axis=1) + rng.exponential(size=len(weights))
    with np.errstate(divide="ignore", invalid="ignore"):
        return chosen, np.where(np.isfinite(most), most + np.log1p(-np.exp(rivals - most)), -np.inf)
