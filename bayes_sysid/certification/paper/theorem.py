"""Theorem 3.1 and Corollary 3.2 of arXiv:2609.08740, with the corrections of docs/theory/mixing.md.

For a prior, a lambda and a sign fixed beforehand, and for all posteriors rho at once,

    sign * E_rho[R - R_hat] <= (KL + J(lambda)) / lambda

fails with probability at most `Theorem.failure`. The constants can lie far outside the range of a float, so
they are kept as logarithms. Every lambda, J and gap that goes in or comes out is in the data's own units.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from ...core.losses import LOSSES
from ...errors import NotApplicableError, require_choice, require_count, require_number
from .constants import DataBounds, Partition, PredictorBounds, loss_slope, require_bound

FORMS = ("theorem", "corollary", "sharp")
LN2 = math.log(2)


class Gap(NamedTuple):
    """`value` = (KL + `log_moment`) / `inverse_temperature`. A grid's `price` is part of `log_moment`."""

    value: float
    inverse_temperature: float
    log_moment: float
    price: float = 0.0


class LogConstants(NamedTuple):
    """Logarithms of the paper's constants. Under a partition, Q1 and Q2 have one entry for each cell."""

    L: Any
    Q1: Any
    Q2: Any
    limit: float  # lambda must stay below this
    lambda_n: float
    C: float  # the corollary's C_epsilon


@dataclass(frozen=True, kw_only=True)
class Theorem:
    """One case of the theorem for `n` rows, at the paper's own `delta`. `at_confidence` chooses that delta.

    `sharp_psi` uses the smaller bound on E exp(s ||e||). `rescale` applies the result to the data in the best
    units. `cells` gives constants that depend on the parameter. None of them costs any probability.
    """

    n: float
    delta: float
    loss: str
    data: DataBounds
    predictors: PredictorBounds
    sign: int = 1
    form: str = "theorem"
    sharp_psi: bool = False
    rescale: bool = False
    cells: Partition | None = None

    def __post_init__(self) -> None:
        require_choice("form", self.form, FORMS)
        require_choice("sign", self.sign, (1, -1))
        require_number("delta", self.delta, 0, 1 if self.form == "sharp" else 0.5)
        for name, kind in {"data": DataBounds, "predictors": PredictorBounds}.items():
            if not isinstance(given := getattr(self, name), kind):
                raise ValueError(f"`{name}` must be a `{kind.__name__}`, but is a {type(given).__name__}.")
        loss_slope(self.loss, self.data)
        if (n := require_number("n", self.n)) % 1 or n < self.least_rows:
            raise ValueError(f"`n` must be a whole number of at least {self.least_rows}, but is {self.n!r}.")
        if self.form == "sharp" and not self.data.bounded:
            raise NotApplicableError(
                'form="sharp" needs bounded noise. Give `noise_bound`, or use form="theorem" with '
                "`rescale=True` and `sharp_psi=True`."
            )
        if self.form == "corollary" and self.cells is not None:
            raise NotApplicableError('The corollary has uniform constants. Use form="theorem" with `cells`.')

    @classmethod
    def at_confidence(cls, confidence: float, *, uses: int = 1, **fields: Any) -> Theorem:
        """The case at which `uses` statements, such as the two signs, hold together with `confidence`."""
        failure = (1 - require_number("confidence", confidence, 0, 1)) / require_count("uses", uses, 1)
        failure = min(failure, 1 - 1e-16)
        return cls(delta=failure if fields.get("form") == "sharp" else failure / 2, **fields)

    @property
    def failure(self) -> float:
        return self.delta if self.form == "sharp" else 2 * self.delta

    @property
    def least_rows(self) -> int:
        return 2 if self.data.bounded else 4 if self.form == "corollary" else 3

    @property
    def confidence_term(self) -> float:
        """ln(C_delta / delta)."""
        constant = 1.5 if LOSSES[self.loss].quadratic and not self.data.bounded else 1
        return math.log(constant) - math.log(self.delta)

    @np.errstate(all="ignore")
    def constants(self, log_scale: float = 0.0) -> LogConstants:
        """The constants for the data times exp(`log_scale`), in those units. Each local is a logarithm."""
        data, slope, add = self.data, loss_slope(self.loss, self.data), np.logaddexp
        N, ln_N, n_e = math.log(self.n), math.log(math.log(self.n)), math.log(data.channels)
        g, t_g, noise = math.log(data.l1), _log(data.mixing), math.log(data.noise_size) + log_scale
        a, t_a = _log(self.predictors.l1), _log(self.predictors.mixing)
        if a == -math.inf and not data.bounded:
            a = 0.0  # the formulas divide by min(1, a), and any upper bound may stand for a
        own_a: Any = a
        own_t: Any = t_a
        if self.cells is not None:
            own_a, own_t = np.minimum(np.log(self.cells.l1), a), np.minimum(np.log(self.cells.mixing), t_a)
        Ge = add(0, own_a) + g
        X = add(Ge, LN2 + add(own_t + g, add(0, own_a) + t_g))

        if data.bounded:
            L = LN2 + Ge + noise if slope is None else math.log(slope)
            Q1 = L + noise + own_t + g
            Q2 = 2 * (L + Ge + noise) - LN2 if self.form == "sharp" else 2 * (L + X + noise)
            return LogConstants(L, Q1, Q2, math.inf, N / 2, np.max(add(Q1, Q2)))

        K, tail = min(0.0, a), math.log(3) - math.log(2 * self.delta)
        outer, inner = self._log_psi(a + g + noise), self._log_psi(g + noise)
        Cu1, Cu2 = add(outer, inner), g - K + add(2 * a + outer, inner)
        b_N = LN2 + n_e / 2 + ln_N - g - K
        if slope is None:
            spread = add(0, a) + g + noise
            L = math.log(12) + spread + math.log(tail + 2 * N) / 2
            L_c, r = math.log(192) + spread + math.log(2 * (1 + tail)) / 2, 1.5
        else:
            L, L_c, r = math.log(slope), math.log(16 * slope), 1.0
        Q2 = 2 * L + add(7 * LN2 + Cu1, LN2 + 2 * (X + b_N))
        Q1 = L + add(3 * LN2 + Cu2 + ln_N, b_N + own_t + g)
        C = add(add(Cu1, Cu2), add(n_e / 2 + t_a - 3 * LN2 - K, n_e + 2 * (np.max(X) - g - K) - 5 * LN2))
        if slope is None and self.sign == 1:
            Q1, C = add(Q1, 2 * L), add(C, L_c - 7 * LN2)
        return LogConstants(L, Q1, Q2, N - 5 * LN2 - L, N / 2 - L_c - r * ln_N, C)

    def theory_temperature(self) -> float:
        """The corollary's lambda_N for the data as they are. It is 0 if a constant is too large."""
        return _exp(self.constants().lambda_n)

    @np.errstate(all="ignore")
    def log_moment(self, inverse_temperature: float) -> float:
        """The theorem's J at this lambda. It is infinite outside the theorem's range."""
        log_lam = math.log(require_number("inverse_temperature", inverse_temperature))

        def log_j(log_scale: float) -> float:
            return self._log_j(self.constants(log_scale), log_lam - self._power * log_scale)

        return _exp(log_j(self._best_scale(log_j)))

    @np.errstate(all="ignore")
    def gap(self, kl: float) -> Gap:
        """The gap of every posterior whose KL is at most `kl`, a budget fixed before the data are seen.

        The corollary is at its lambda_N, and the other forms are at the best lambda for that budget.
        """
        log_kl = _log(require_bound("kl", kl))

        def solve(case: Theorem, log_scale: float) -> tuple[float, float, float]:
            log_lam, log_j = case._tuned(case.constants(log_scale), log_kl)
            log_lam += self._power * log_scale
            return np.logaddexp(log_kl, log_j) - log_lam, log_lam, log_j

        uniform = replace(self, cells=None)
        value, log_lam, log_j = solve(self, self._best_scale(lambda s: solve(uniform, s)[0]))
        if not value < math.inf:
            return Gap(math.inf, 0.0, math.inf)
        return Gap(max(_exp(value), math.ulp(0.0)), _exp(log_lam), _exp(log_j))

    def temperature_grid(self, budgets: Sequence[float] = (0, 10, 40, 160, 640, 2560)) -> tuple[float, ...]:
        """A grid for `gap_on_grid` that no data went into: the best lambda for each budget of KL."""
        paid = replace(self, delta=self.delta / len(budgets))
        return tuple(sorted({paid.gap(kl).inverse_temperature for kl in budgets} - {0.0}))

    def gap_on_grid(self, kl: float, grid: Sequence[float]) -> Gap:
        """The least gap over values of lambda fixed beforehand, which share delta. `kl` may follow the data.

        For Lemma D.3, `kl` is ln(rho / prior) at the one draw, and may be negative.
        """
        kl = require_bound("kl", kl, -math.inf)
        if not len(grid):
            return Gap(math.inf, 0.0, math.inf)
        paid = replace(self, delta=self.delta / len(grid))
        moments = {float(lam): paid.log_moment(lam) for lam in grid}
        return min(Gap(_ratio(kl + J, lam), lam, J, math.log(len(grid))) for lam, J in moments.items())

    @property
    def _power(self) -> int:
        """Multiplying the data by c multiplies the loss by c to this power."""
        return 2 if LOSSES[self.loss].quadratic else 1

    def _log_psi(self, log_size: float) -> float:
        """ln of the bound on E exp(s ||e||), given ln(s psi)."""
        x = _exp(log_size)
        return x * (x / 4 + math.sqrt(LN2)) if self.sharp_psi else x * (196 * x + 3)

    def _log_j(self, c: LogConstants, log_lam: float) -> float:
        if not log_lam < c.limit:
            return math.inf
        first, second = c.Q1 + log_lam - math.log(self.n), c.Q2 + 2 * log_lam - math.log(self.n)
        if self.cells is None:
            moment = np.logaddexp(first, second)
        elif self.form == "sharp":
            moment = _log_log_mean_exp(np.logaddexp(first, second), self.cells.mass)
        else:
            halves = [_log_log_mean_exp(LN2 + part, self.cells.mass) - LN2 for part in (first, second)]
            moment = np.logaddexp(halves[0], halves[1])
        return _or_infinity(np.logaddexp(math.log(self.confidence_term), moment))

    def _tuned(self, c: LogConstants, log_kl: float) -> tuple[float, float]:
        """ln lambda and ln J."""
        fixed = math.log(self.confidence_term)
        if self.form == "corollary":
            return c.lambda_n, np.logaddexp(fixed, c.C)
        log_lam = min((math.log(self.n) + np.logaddexp(log_kl, fixed) - np.max(c.Q2)) / 2, c.limit - 1e-12)
        if self.cells is not None and math.isfinite(log_lam):
            log_lam = _minimise(lambda x: np.logaddexp(log_kl, self._log_j(c, x)) - x, log_lam)
        return log_lam, self._log_j(c, log_lam)

    def _best_scale(self, cost: Callable[[float], float]) -> float:
        """ln of the scale. Any value is valid, so a search that falls short only loosens the bound."""
        start = math.log(0.15 / self.data.l1 / max(1.0, self.predictors.l1) or 1.0)
        start -= math.log(self.data.noise_size)
        if not self.rescale or not math.isfinite(start) or (self.data.bounded and self.form != "corollary"):
            return 0.0
        return min(0.0, _minimise(cost, start), key=lambda s: _or_infinity(cost(s)))


def _minimise(cost: Callable[[float], float], start: float) -> float:
    """A coarse scan about `start`, then Brent's method between the best point's neighbours."""

    def finite(offset: float) -> float:
        return min(_or_infinity(cost(start + offset)), 1e100)

    offsets = [-64, -32, -16, -8, -4, -2, -1, 0, 1, 2, 4, 8, 16, 32, 64]
    best = min(range(1, len(offsets) - 1), key=lambda i: finite(offsets[i]))
    around = offsets[best - 1], offsets[best + 1]
    refined = optimize.minimize_scalar(finite, bounds=around, method="bounded", options={"xatol": 1e-7}).x
    return start + min(offsets[best], float(refined), key=finite)


def _log_log_mean_exp(log_values: np.ndarray, mass: np.ndarray) -> float:
    """ln ln sum(mass * exp(values)), from the logarithms of the values."""
    log_values, mass = log_values[mass > 0], mass[mass > 0]
    if not (top := float(log_values.max())) < 700:
        return top  # the largest value is within rounding of the answer
    values = np.exp(log_values)
    return _log(max(values.max() + math.log(mass @ np.exp(values - values.max())), 0.0))


def _log(value: float) -> float:
    return math.log(value) if value else -math.inf


def _exp(log_value: float) -> float:
    return math.exp(log_value) if log_value < 709 else math.inf


def _ratio(top: float, bottom: float) -> float:
    return _or_infinity(top / bottom)


def _or_infinity(value: float) -> float:
    return math.inf if math.isnan(value) else float(value)
