"""A mixture of Student-t densities: the sampler's map of the posterior, and the proposal for its evidence."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from ..lti.system import triangular_factor

MAX_COMPONENTS = 8


class Mixture(NamedTuple):
    """Component k is means[k] + factors[k] @ t. `inverses` are those of `factors`."""

    log_weights: Any
    means: Any
    factors: Any
    inverses: Any
    log_dets: Any
    df: Any

    @classmethod
    def of(cls, weights: Any, means: Any, factors: Any, df: float | None = None) -> Mixture:
        weights, means, factors = (np.asarray(part, float) for part in (weights, means, factors))
        with np.errstate(divide="ignore"):
            log_weights = np.log(weights / weights.sum())
        tails = np.asarray(float(8 + means.shape[1] if df is None else df))
        return cls(log_weights, means, factors, np.linalg.inv(factors), np.linalg.slogdet(factors)[1], tails)

    def component_scores(self, x: Any) -> Any:
        """ln of each weight times its density at x, or at each row of it, up to a constant that all share."""
        standard = (np.atleast_2d(x) - self.means[:, None]) @ self.inverses.mT
        return self.scores_of(standard.swapaxes(0, 1)).reshape(*x.shape[:-1], len(self.means))

    def scores_of(self, standard: Any) -> Any:
        """The same, from a point's t (..., components, d) in each component."""
        spread = np.log1p(np.vecdot(standard, standard) / self.df)
        return self.log_weights - self.log_dets - (self.df + standard.shape[-1]) / 2 * spread

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self.component_scores(x), axis=-1) + student_constant(
            float(self.df), x.shape[-1]
        )

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self.labelled_sample(rng, count)[1]

    def labelled_sample(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The component of each draw, and the draws."""
        which = rng.choice(len(self.means), count, p=softmax(self.log_weights))
        t = rng.standard_normal((count, self.means.shape[1]))
        t /= np.sqrt(rng.chisquare(self.df, (count, 1)) / self.df)
        for k, (mean, factor) in enumerate(zip(self.means, self.factors, strict=True)):
            t[which == k] = mean + t[which == k] @ factor.T
        return which, t

    def component(self, k: int) -> Mixture:
        """Component k alone."""
        return Mixture._make([np.zeros(1), *[part[k : k + 1] for part in self[1:5]], self.df])

    def marginal(self, chosen: np.ndarray, df: float) -> Mixture:
        """The mixture on the coordinates `chosen` alone, with other tails."""
        factors = triangular_factor(self.factors[:, chosen].mT).mT
        return Mixture.of(np.exp(self.log_weights), self.means[:, chosen], factors, df)

    def with_umbrella(self) -> Mixture:
        """With one more component that spans the others. In its metric NUTS crosses what lies between them."""
        count, middle = len(self.means), self.means.mean(axis=0)
        root = triangular_factor(np.vstack([*self.factors.mT, 1.5 * (self.means - middle)])) / np.sqrt(count)
        return self.with_component(0.25, middle, root.T)

    def with_component(self, weight: float, mean: np.ndarray, factor: np.ndarray) -> Mixture:
        """The others' weights sum to 1 beside it."""
        weights = np.append(np.exp(self.log_weights), weight)
        return Mixture.of(weights, [*self.means, mean], [*self.factors, factor], self.df)

    def padded(self) -> Mixture:
        """The same density with `MAX_COMPONENTS` components, so that all mixtures share compiled code."""
        index = np.minimum(np.arange(MAX_COMPONENTS), len(self.means) - 1)
        log_weights = np.where(np.arange(MAX_COMPONENTS) < len(self.means), self.log_weights[index], -np.inf)
        return Mixture._make([log_weights, *[part[index] for part in self[1:5]], self.df])

    def refit(self, points: np.ndarray, trust: float, turns: int = 1, counts: Any = 1.0) -> Mixture:
        """EM towards `points` with `counts`. A component's present shape counts as `trust`, so none collapses."""
        fitted = self
        for _ in range(turns):
            shares = softmax(fitted.component_scores(points), axis=-1) * np.reshape(counts, (-1, 1))
            means, factors = [], []
            for k, share in enumerate(shares.T):
                middle, factor = moved_towards((points - self.means[k]) @ self.inverses[k].T, share, trust)
                means.append(self.means[k] + self.factors[k] @ middle)
                factors.append(self.factors[k] @ factor * np.sign(np.diag(factor)))
            weights = shares.sum(axis=0) / shares.sum()
            fitted = Mixture.of(weights + 0.05 / len(weights), means, factors, self.df)  # visit them all
        return fitted

    def grown(self, points: np.ndarray, rng: np.random.Generator) -> Mixture:
        """Add components where `points` are poorly covered, while that fits the points held out better."""
        size = points.shape[1]
        held = np.arange(len(points)) // 25 % 3 == 0
        train, best = points[~held], self.refit(points[~held], size, 3)
        for _ in range(12):
            if len(best.means) == MAX_COMPONENTS:
                break
            worst = np.argsort(best.log_density(train))[: max(len(train) // 5, 1)]
            seed = train[rng.choice(worst)]
            parent = np.argmax(best.component_scores(seed))
            trial = best.with_component(0.2, seed, best.factors[parent])
            for _ in range(4):
                trial = trial.refit(train, size, 3)
            if trial.log_density(points[held]).mean() > best.log_density(points[held]).mean() + 0.02:
                best = trial
        return best.refit(points, size, 2)


def moved_towards(points: np.ndarray, counts: np.ndarray, trust: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean and factor of `points` that each have a count, together with `trust` standard normal ones."""
    total = counts.sum() + trust
    middle = counts @ points / total
    # A root of the scatter, since points on a curved ridge can lie 10^8 widths from its tangent.
    kept = np.sqrt(trust) * np.vstack([np.eye(len(middle)), middle])
    root = triangular_factor(np.vstack([np.sqrt(counts)[:, None] * (points - middle), kept]))
    return middle, root.T / np.sqrt(total)


def student_constant(df: float, size: int) -> float:
    return math.lgamma((df + size) / 2) - math.lgamma(df / 2) - size / 2 * math.log(df * math.pi)
