"""Whether the chains can be trusted."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import fft, special

from ..runtime.threads import in_threads

MAX_R_HAT = 1.01
MAX_DISAGREEMENT = 1.05
MIN_ESS = 400
MAX_PARETO_K = 0.7
MAX_DIVERGENT_SHARE = 0.005


@dataclass(frozen=True)
class Diagnostics:
    """How well the sampler did.

    `r_hat` and `ess` (bulk) are the worst over the impulse response, the noise level and every parameter.
    `transitions` counts the steps of NUTS after warm-up, and no jumps. `divergences` counts those of them that broke
    down, and is None if no sampler kept a count. `unstable_share` is the share of draws whose
    plant is unstable (None if that cannot be told), `modes` the number of separate modes that the search
    found worth visiting, and `evaluator` the way in which the loss was computed. `timed_out` says that
    `time_limit` cut the search or the chains short.

    The `source` of the draws is "chains", "exact" for independent draws from a Gaussian posterior, or "unknown" for
    your own samples without a sampler's statistics. Those of an unknown source never count as converged. The source
    "laplace" is approximate, and has no R-hat. Its `ess` is that of the importance weights, which pass their check if
    `pareto_k` is at most 0.7.

    A `NonlinearStateSpace` is judged on its predictions alone. Its usual source is "starts": Gaussian draws about the
    fits from several starts, which are approximate too. Their `r_hat` is the spread of a predicted output under all
    starts over that under one, and passes if it is at most 1.05.
    """

    r_hat: float
    ess: float
    divergences: int | None
    transitions: int
    worst: str
    modes: int
    unstable_share: float | None
    evaluator: str
    timed_out: bool = False
    source: str = "chains"
    pareto_k: float | None = None

    @property
    def converged(self) -> bool:
        """Whether every check passed, so that `problems` is empty."""
        return not self.problems

    @property
    def is_approximate(self) -> bool:
        """Whether the draws come from Gaussians, and not from chains."""
        return self.source in ("laplace", "starts")

    @property
    def problems(self) -> tuple[str, ...]:
        """Each failed check, with advice."""
        if self.source == "unknown":
            return (
                "These samples came without a sampler's statistics, so nothing shows that they follow the posterior. "
                "A variational guide's draws pass R-hat however poor the guide is. If they came from NUTS, give "
                "`from_numpyro` the `MCMC` object itself.",
            )
        if self.timed_out:
            return (
                "The `time_limit` ran out, so a better model may have been missed, and the intervals may be far too "
                "narrow. Allow more time, or fit a smaller model.",
            )
        if self.source == "starts":
            if self.r_hat <= MAX_DISAGREEMENT:
                return ()
            why = (
                "Only one start reached the best fit"
                if self.modes == 1
                else "The starts' predictions disagree"
            )
            return (
                f"{why}, so the draws are approximate. Take the bands as rough, and test them on new rows.",
            )
        if self.pareto_k is not None:
            if self.pareto_k <= MAX_PARETO_K:
                return ()
            return (
                f"The draws are from a Gaussian approximation that fails its check: Pareto k is {self.pareto_k:.2g}, "
                f"above {MAX_PARETO_K}. Take the intervals as rough.",
            )
        found = []
        if not self.r_hat <= MAX_R_HAT:
            found.append(
                f"R-hat is {np.ceil(1000 * self.r_hat) / 1000:.3f} for {self.worst}, above {MAX_R_HAT}: the chains "
                "disagree. Ask for more `draws`."
            )
        if not self.ess >= MIN_ESS:
            found.append(
                f"The effective sample size is {self.ess:.0f}, below {MIN_ESS}. Ask for more `draws`."
            )
        if self.divergences and self.divergences > MAX_DIVERGENT_SHARE * self.transitions:
            found.append(
                f"{self.divergences} of {self.transitions} steps of NUTS diverged, so part of the posterior "
                "may have been missed."
            )
        return tuple(found)

    @property
    def state(self) -> str:
        """The outcome of the checks, in a few words."""
        if self.source == "unknown":
            return "convergence NOT checked"
        if self.is_approximate:
            return "approximate" if self.converged else "approximate, NOT confirmed"
        if not self.converged:
            return "NOT converged"
        return "exact" if self.source == "exact" else "converged"

    @property
    def headline(self) -> str:
        """That outcome as a sentence, with the figures that it rests on."""
        lead = self.state.capitalize() if self.converged else self.state.upper()
        if self.source == "unknown":
            return f"{lead}."
        if self.source == "exact" and self.converged:
            return f"{lead}: the posterior is Gaussian, so its draws are independent and no sampler ran."
        if self.source == "starts":
            if self.modes == 1:
                return f"{lead}: Gaussian draws about one fit."
            return f"{lead}: Gaussian draws about {self.modes} fits, whose predictions have R-hat {self.r_hat:.3f}."
        if self.source == "laplace":
            weights = f"Pareto k {self.pareto_k:.2f} and an ESS of {self.ess:.0f}"
            return f"{lead}: Gaussian draws, whose importance weights have {weights}."
        steps = "no step of NUTS was taken"
        if self.transitions:
            steps = f"{self.divergences} divergences in {self.transitions} steps of NUTS"
        return f"{lead}: worst R-hat {self.r_hat:.3f}, smallest ESS {self.ess:.0f}, {steps}."

    def __str__(self) -> str:
        unstable = "not known" if self.unstable_share is None else f"{self.unstable_share:.1%}"
        lines = [
            self.headline,
            f"Modes found: {self.modes}. Draws with an unstable plant: {unstable}. Evaluator: {self.evaluator}.",
        ]
        return "\n".join(lines + [textwrap.fill(problem, 100) for problem in self.problems])


def worst_mixing(quantities: Mapping[str, np.ndarray]) -> tuple[float, float, str]:
    """The largest R-hat, the smallest bulk ESS and whose R-hat it is, over arrays (chains, draws, ...)."""
    names, tables = [], []
    for name, values in quantities.items():
        series = np.moveaxis(values.reshape(*values.shape[:2], -1), -1, 0)
        if not np.isfinite(series).all():
            return np.inf, 0.0, name
        tables.append(series[np.ptp(series, axis=(1, 2)) > 0])
        names += [name] * len(tables[-1])
    if not names:
        return np.inf, 0.0, "every quantity"
    parts = np.array_split(np.concatenate(tables), 1 + len(names) // 16)
    r_hats, sizes = np.hstack(in_threads(mixing, parts))
    return float(r_hats.max()), float(sizes.min()), names[r_hats.argmax()]


def mixing(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rank-normalised split R-hat and bulk ESS of each of (quantities, chains, draws).

    These are ArviZ's figures, and a test keeps them so. They are computed here because importing ArviZ
    takes as long as a small fit does.
    """
    half = series.shape[-1] // 2
    split = np.concatenate([series[..., :half], series[..., -half:]], axis=1)
    bulk = _normal_scores(split)
    folded = _normal_scores(np.abs(split - np.median(split, axis=(1, 2), keepdims=True)))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.fmax(_r_hat(bulk), _r_hat(folded)), np.nan_to_num(_ess(bulk))


def _normal_scores(series: np.ndarray) -> np.ndarray:
    flat = series.reshape(len(series), -1)
    order, count = np.argsort(flat, axis=1), flat.shape[1]
    ordered, place = np.take_along_axis(flat, order, axis=1), np.arange(count)
    edges = np.pad(ordered[:, 1:] != ordered[:, :-1], ((0, 0), (1, 1)), constant_values=True)
    first = np.maximum.accumulate(np.where(edges[:, :-1], place, 0), axis=1)  # ties share their mean rank
    last = np.minimum.accumulate(np.where(edges[:, 1:], place, count)[:, ::-1], axis=1)[:, ::-1]
    scores = np.empty_like(flat)
    table = special.ndtri((np.arange(2 * count - 1) / 2 + 5 / 8) / (count + 1 / 4))
    np.put_along_axis(scores, order, table[first + last], axis=1)
    return scores.reshape(series.shape)


def _variances(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    within = series.var(axis=-1, ddof=1).mean(axis=-1)
    return within, within * (1 - 1 / series.shape[-1]) + series.mean(axis=-1).var(axis=-1, ddof=1)


def _r_hat(series: np.ndarray) -> np.ndarray:
    within, pooled = _variances(series)
    return np.sqrt(pooled / within)


def _ess(series: np.ndarray) -> np.ndarray:
    """Geyer's initial monotone sequence on the chains' pooled autocorrelation."""
    (within, pooled), (_, chains, draws) = _variances(series), series.shape
    spectrum = np.abs(fft.rfft(series - series.mean(axis=-1, keepdims=True), 2 * draws)) ** 2
    covariance = fft.irfft(spectrum.mean(axis=1))[:, : (draws - 1) // 2 * 2] / draws
    correlation = 1 - (within[:, None] - covariance) / pooled[:, None]
    correlation[:, 0] = 1.0
    pairs = correlation[:, ::2] + correlation[:, 1::2]
    used = np.logical_and.accumulate(pairs > 0, axis=1)
    used[:, -1] = False
    following = correlation[np.arange(len(series)), 2 * used.sum(axis=1)]
    time = 2 * (np.minimum.accumulate(pairs, axis=1) * used).sum(axis=1) - 1 + np.maximum(following, 0)
    return chains * draws / np.maximum(time, 1 / np.log10(chains * draws))
