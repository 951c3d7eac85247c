"""A Gaussian-process prior on the function from regressors to outputs (docs/kernels.md)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ...core.coefficient_prior import CoefficientPrior
from ...core.offers import Placed
from ...core.protocols import Dims, Params
from ...core.structure import MAX_DELAY, Coefficients, Units
from ...data.scaling import Signals
from ...errors import DataError, require_choice, require_count, require_number, set_fields
from ...lti.arrays import as_array
from ..bounded import positive_numbers
from ..taps.regression import Regression
from .features import KERNELS, SMOOTHNESS, Features, Kernel, choose_centers
from .lengths import AMPLITUDE_SPREAD, Known, choose_lengths
from .model import KernelModel

MAX_LAGS = 200
MAX_REGRESSORS = 1000
MAX_RANK = 2000
CANDIDATE_ROWS = 4000  # among which the centres are chosen
SEARCH_ROWS, SEARCH_RANK = 1000, 200  # on which the length scales are chosen


@dataclass(frozen=True, repr=False)
class KernelRegression(Regression, Placed):
    """A nonlinear regression y[t] = f(x[t]) + white noise, with a Gaussian-process prior on each output's f.

    Without lags x[t] is u[t], so `Data(y=y, u=x)` holds plain pairs. Otherwise x[t] holds what `ARX(na, nb)` reads.

    Parameters
    ----------
    kernel
        "gaussian", "matern" or "linear".
    na, nb, delay
        As in `ARX`, but with one delay for all inputs.
    feedthrough
        Whether u[t - delay] is read. By default it is, only if there are no lags.
    length_scale
        In the data's units: a number, or one for each channel that is read, outputs first. By default it maximises the
        evidence.
    scale
        The prior is GP(0, scale^2 kernel), in the output's units. By default it is inferred.
    smoothness
        That of the Matern kernel: 0.5, 1.5 or 2.5, which is the default.
    rank
        The most centres of which f is a sum.
    centers
        Candidates for the centres, (count, regressors), in the data's units. By default the record's own rows.
    lead_in
        Nothing after this share of the rows shapes the prior. `certify` requires it.

    Notes
    -----
    The default `rank` is 100 / outputs, or 400 / outputs if nothing is left for a sampler to move, and at least 32. It
    may be up to 2,000, and a gradient costs (rank x outputs)^3. A pivoted Cholesky factorisation picks the centres
    among up to 4,000 rows. If it stops before `rank`, the posterior mean is that of the full Gaussian process on those
    rows, and otherwise it is the Nyström approximation. Centres or length scales that were read off a fit to the same
    record void a certificate. There may be 200 lags and 1,000 regressors.
    """

    kernel: str = "gaussian"
    _: KW_ONLY
    na: int = 0
    nb: int = 0
    feedthrough: bool | None = None
    delay: int = 0
    length_scale: float | tuple[float, ...] | None = None
    scale: float | None = None
    smoothness: float | None = None
    rank: int | None = None
    centers: tuple[tuple[float, ...], ...] | None = None
    lead_in: float | None = None
    # `placed` fills these. Compiled code reads only the width, so other records with that width share it.
    _width: int = 0
    _placement: Any = field(default=None, compare=False)

    hyperparameters = ("amplitude",)
    site_axes = {"amplitude": ["output"]}

    needs_clean_rows = True

    def __post_init__(self) -> None:
        own = {part.name: getattr(self, part.name) for part in fields(self)}
        require_choice("kernel", self.kernel, KERNELS)
        require_choice("feedthrough", self.feedthrough, (None, False, True))
        for name, most in (("na", MAX_LAGS), ("nb", MAX_LAGS), ("delay", MAX_DELAY)):
            own[name] = require_count(name, own[name], 0, most)
        if self.feedthrough is False and not (self.na or self.nb):
            raise ValueError("Without lags or `feedthrough` there is no regressor. Raise `na` or `nb`.")
        nonlinear = self.kernel != "linear"
        uses = {"smoothness": self.kernel == "matern", "rank": nonlinear, "centers": nonlinear}
        for name, used in uses.items():
            if own[name] is not None and not used:
                raise ValueError(f"`{name}` means nothing to the kernel {self.kernel!r}. Leave it out.")
        for name, below in (("scale", np.inf), ("smoothness", np.inf), ("lead_in", 1.0)):
            if own[name] is not None:
                own[name] = require_number(name, own[name], 0, below)
        if self.smoothness is not None:
            require_choice("smoothness", self.smoothness, SMOOTHNESS)
        if self.rank is not None:
            own["rank"] = require_count("rank", self.rank, 1, MAX_RANK)
        if self.length_scale is not None:
            own["length_scale"] = positive_numbers("length_scale", self.length_scale)
        if self.centers is not None:
            table = as_array("centers", self.centers)
            if table.ndim not in (1, 2) or not table.size:
                raise ValueError(f"`centers` has shape {table.shape}. Give one row for each centre.")
            own["centers"] = tuple(map(tuple, table.reshape(len(table), -1).tolist()))
        set_fields(self, **own)

    @property
    def memory(self) -> int:
        return max(self.na, self.delay + self.nb)

    @property
    def seen_share(self) -> float:
        return self.lead_in or 1.0

    def output_history(self, dims: Dims) -> int:
        return 0

    def taps(self, dims: Dims) -> np.ndarray:
        direct = not (self.na or self.nb) if self.feedthrough is None else self.feedthrough
        inputs = range(self.delay + 1 - direct, self.delay + self.nb + 1)
        every = [range(1, self.na + 1)] * dims.ny + [inputs] * dims.nu
        return np.array([(channel, lag) for channel, lags in enumerate(every) for lag in lags])

    def check(self, dims: Dims) -> None:
        if not len(taps := self.taps(dims)):
            raise DataError(f"{self} needs an input: bs.Data(y=y, u=x). For a time series, give `na`.")
        if len(taps) > MAX_REGRESSORS:
            raise DataError(f"{self} reads {len(taps)} values, and the limit is {MAX_REGRESSORS}. Use fewer.")
        channels = len(set(taps[:, 0]))
        if isinstance(self.length_scale, tuple) and len(self.length_scale) != channels:
            raise DataError(
                f"`length_scale` has {len(self.length_scale)} entries, but {channels} channels are read. "
                "Give one number, or one for each channel, outputs first."
            )
        if self.centers and len(self.centers[0]) != len(taps):
            raise DataError(
                f"`centers` has {len(self.centers[0])} columns, but there are {len(taps)} regressors. "
                "Give each output's lags and then each input's, the latest first."
            )

    def placed(
        self, records: Sequence[Signals], dims: Dims, noise: np.ndarray | None, penalty: float | None = None
    ) -> KernelRegression:
        """With its length scales and centres, in the records' scaling.

        If fixed, `noise` is each scaled output's noise variance and `penalty` is noise / amplitude^2.
        """
        kernel, channels, scaling = self._kernel, self.taps(dims)[:, 0], records[0].scaling
        amplitude = None if self.scale is None else self.scale / scaling.scale[: dims.ny]
        exact = amplitude is not None and noise is not None  # no chain runs, so more centres are affordable
        rank = self.rank or len(self.centers or ()) or max((400 if exact else 100) // dims.ny, 32)
        x, y = self._sample(records, dims)

        if isinstance(self.length_scale, tuple):
            given = np.array(self.length_scale)[np.unique(channels, return_inverse=True)[1]]
            lengths = given / scaling.scale[channels]
        elif self.length_scale is not None:
            lengths = self.length_scale / scaling.scale[channels]
        elif self.kernel == "linear":
            lengths = np.ones(len(channels))
        else:
            few, known = slice(SEARCH_ROWS), Known(amplitude, noise, penalty)
            lengths = choose_lengths(kernel, x[few], y[few], channels, min(rank, SEARCH_RANK), known)

        if self.centers:
            x = (np.array(self.centers) - scaling.center[channels]) / scaling.scale[channels]
        centers = choose_centers(kernel, x / lengths, min(rank, MAX_RANK))[0]
        # Features that are always zero round the width up, so that similar records share compiled code.
        width = len(centers) if self.kernel == "linear" else min(-(-len(centers) // 32) * 32, rank)
        placement = tuple(lengths.tolist()), tuple(map(tuple, centers.tolist()))
        return replace(self, _width=width, _placement=placement)

    @cached_property
    def features(self) -> Features:
        return Features(self._kernel, *map(np.array, self._placement))

    def width(self, dims: Dims) -> int:
        return self._width

    def regressors(self, z: np.ndarray, dims: Dims) -> np.ndarray:
        features = self.features(super().regressors(z, dims))
        return np.pad(features, ((0, 0), (0, self._width - features.shape[1])))

    def priors(self, dims: Dims) -> dict[str, dist.Distribution]:
        return {} if self.scale else {"amplitude": dist.LogNormal(np.zeros(dims.ny), AMPLITUDE_SPREAD)}

    def coefficient_prior(self, params: Params, dims: Dims, scale: Any) -> CoefficientPrior:
        amplitude = self.scale / scale[: dims.ny] if self.scale else params["amplitude"]
        return CoefficientPrior(jnp.repeat(amplitude, self._width))

    def model(
        self, template: Any, parts: Coefficients, noise_cov: Any, units: Units, noise: Any = None
    ) -> KernelModel:
        dims, scaling, channels, _ = units
        features, taps, sy = self.features, self.taps(dims), scaling.scale[: dims.ny]
        weights = self.weights(template, parts.own, dims)[:, : len(features.centers)]
        return KernelModel(
            features.kernel,
            taps,
            scaling.center[taps[:, 0]],
            features.lengths * scaling.scale[taps[:, 0]],
            features.centers,
            features.expansion(weights.T) * sy,
            scaling.center[: dims.ny] + sy * parts.offset,
            sy[:, None] * noise_cov * sy,
            dims.nu,
            channels.dt,
            channels,
        )

    @property
    def _kernel(self) -> Kernel:
        return Kernel(self.kernel, (self.smoothness or 2.5) if self.kernel == "matern" else None)

    def _sample(self, records: Sequence[Signals], dims: Dims) -> tuple[np.ndarray, np.ndarray]:
        """Past values and outputs of some rows, in a fixed random order. Even spacing could alias."""
        total, start = sum(map(len, records)), 0
        chosen = np.random.default_rng(0).choice(total, min(total, CANDIDATE_ROWS), replace=False)
        channels, lags = self.taps(dims).T
        x, y = np.empty((len(chosen), len(lags))), np.empty((len(chosen), dims.ny))
        for record in records:
            for first, stop in record.stretches():
                z = record.rows(first - self.memory, stop)
                here = (chosen >= start + first) & (chosen < start + stop)
                rows = chosen[here] - start - first + self.memory
                x[here], y[here] = z[rows[:, None] - lags, channels], z[rows, : dims.ny]
            start += len(record)
        return x, y

    def __repr__(self) -> str:
        names = ("na", "nb", "feedthrough", "delay", "length_scale", "scale", "smoothness", "rank", "lead_in")
        given = [f"{name}={value}" for name in names if (value := getattr(self, name))]
        if self.centers:
            given.append(f"centers=<{len(self.centers)} rows>")
        return f"KernelRegression({', '.join([repr(self.kernel), *given])})"

    @property
    def words(self) -> str:
        return "a kernel regression"
