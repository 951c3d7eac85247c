"""Fitting a mixture to a density by importance sampling, which needs no gradient (docs/theory/sampling.md).

Each turn adds a component where the weights are heaviest, and refits all to the weighted draws. This is the method of
Hoogerheide, Opschoor and van Dijk (2012).
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import softmax

from ..runtime.waiting import time_is_up
from .density import LogDensity
from .mixture import MAX_COMPONENTS, Mixture, moved_towards

PILOT, TURNS = 512, 6  # draws in a turn
GOOD = 0.8  # an efficiency at which no more turns are taken
HOPELESS = 0.03  # and one below which half of the turns are enough
SPREAD = 0.2  # the least share of the draws that flattened weights leave
STRETCH, LARGEST_PROBED = 3.5, 30  # the second is in coordinates
NEW_POINTS = 25  # that the draws for a new component count as


class Adapted(NamedTuple):
    """`efficiency` is the share of the mixture's draws that their weights would leave, in effect."""

    mixture: Mixture
    efficiency: float
    jump_rate: float  # about how many of a chain's jumps to such draws would land


def log_weights_of(density: LogDensity, mixture: Mixture, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """ln of the density over the mixture's, and the potentials."""
    potentials = density.potentials(x)
    return np.where(np.isfinite(potentials), -potentials - mixture.log_density(x), -np.inf), potentials


def adapted(density: LogDensity, mixture: Mixture, rng: np.random.Generator, turns: int = TURNS) -> Adapted:
    """The best of the turns' mixtures. The draws of all turns count as draws from their mean, and judge each."""
    mixtures, x, potentials = [mixture], np.zeros((0, density.size)), np.zeros(0)
    probes = [_probe(mixture)] if density.size <= LARGEST_PROBED else []
    fresh = np.vstack([each.sample(rng, PILOT) for each in (mixture, *probes)])
    while True:
        x, potentials = np.vstack([x, fresh]), np.append(potentials, density.potentials(fresh))
        if not np.isfinite(potentials).any():
            return Adapted(mixture, 0.0, 0.0)
        own = np.array([each.log_density(x) for each in mixtures])
        pooled = np.logaddexp.reduce([*own, *(probe.log_density(x) for probe in probes)], axis=0)
        log_weights = np.where(np.isfinite(potentials), -potentials - pooled, -np.inf)
        judged = (
            _judged(each, log_weights, ratio) for each, ratio in zip(mixtures, own - pooled, strict=True)
        )
        best = max(judged, key=lambda found: found.efficiency)
        most = turns // 2 if best.efficiency < HOPELESS else turns
        if len(mixtures) >= most or best.efficiency > GOOD or time_is_up():
            return best
        mixtures.append(_refitted(mixtures[-1], x, log_weights, log_weights + pooled - own[-1]))
        fresh = mixtures[-1].sample(rng, PILOT)


def _probe(mixture: Mixture) -> Mixture:
    """The first component, stretched along each coordinate in turn. A scale's long tail lies along one alone."""
    factor, size = mixture.factors[0], mixture.means.shape[1]
    axes = factor / np.linalg.norm(factor, axis=1, keepdims=True)
    factors = factor + (STRETCH - 1) * (axes @ factor.T)[:, :, None] * axes[:, None]
    return Mixture.of(np.ones(size), mixture.means[[0] * size], factors, mixture.df)


def _judged(mixture: Mixture, log_weights: np.ndarray, log_ratios: np.ndarray) -> Adapted:
    """From draws of another density, with the posterior's weights and the mixture's under that one."""
    order = np.argsort(log_weights - log_ratios)
    posterior, proposal = softmax(log_weights[order]), softmax(log_ratios[order])
    # A jump lands with the chance min(1, new weight / old weight), whose mean is twice that of a rise.
    rate = 2 * posterior @ (1 - proposal.cumsum())
    return Adapted(mixture, float(1 / (posterior**2 / (proposal + 1e-300)).sum()), float(max(rate, 0.0)))


def _refitted(mixture: Mixture, x: np.ndarray, log_weights: np.ndarray, excess: np.ndarray) -> Mixture:
    """With one more component, on the side where the posterior's `excess` over the mixture does most harm."""
    weights, size, harm = flattened(log_weights), x.shape[1], excess + log_weights
    if len(mixture.means) < MAX_COMPONENTS - 1:
        k = np.argmax(mixture.component_scores(x[np.argmax(harm)]))
        standard = (x - mixture.means[k]) @ mixture.inverses[k].T
        worst = standard[np.argmax(harm)]
        shares = softmax(np.where(standard @ worst > worst @ worst / 4, harm / 2, -np.inf))
        middle, change = moved_towards(standard, NEW_POINTS * shares, size / 4)
        factor = mixture.factors[k]
        mixture = mixture.with_component(0.15, mixture.means[k] + factor @ middle, factor @ change)
    return mixture.refit(x, size + size**2 / 16, 3, weights * effective(weights))


def effective(weights: np.ndarray) -> float:
    """The number of equal ones that weights with the sum 1 are worth."""
    return float(1 / (weights @ weights))


def flattened(log_weights: np.ndarray) -> np.ndarray:
    """The weights, to the largest power up to 1 that leaves enough draws. A few would make a fit far too narrow."""

    def at(log_power: float) -> np.ndarray:
        return softmax(np.exp(log_power) * log_weights)

    def spare(log_power: float) -> float:
        return effective(at(log_power)) - SPREAD * np.isfinite(log_weights).sum()

    return at(0.0 if spare(0.0) >= 0 else optimize.brentq(spare, -700.0, 0.0, xtol=0.01))
