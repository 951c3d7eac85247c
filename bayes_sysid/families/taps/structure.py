"""Finite impulse responses and ARX models, with a kernel prior on each channel's taps."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ...core.coefficient_prior import CoefficientPrior
from ...core.offers import Advising
from ...core.protocols import Dims, Params
from ...core.structure import Delay, checked_delay
from ...core.words import with_orders, with_timing
from ...errors import DataError, require_choice, require_count, require_number, set_fields
from ..bounded import BoundedPrior, require_bounded
from .gaussian_prior import GaussianPrior
from .kernels import KERNELS, tap_prior, usual_rate
from .regression import LinearRegression

MAX_TAPS = 2000


class _Taps(LinearRegression, Advising):
    """Each pair of an output and a channel has its own amplitude; each channel has one decay."""

    kernel: str
    scale: float | None
    decay: float | None
    correlation: float | None

    correlated = True
    hyperparameters = ("kernel_scale", "decay_rate", "correlation_coordinate", "kernel_tail")
    site_axes = {
        **dict.fromkeys(("decay_rate", "correlation_coordinate", "kernel_tail"), ["channel"]),
        "kernel_scale": ["output", "channel"],
        "bounded_coefficients": ["coefficient"],
    }

    def lags(self, dims: Dims) -> dict[int, range]:
        """The lags that are read from each channel of z."""
        raise NotImplementedError

    @property
    def _kernel(self) -> str:
        """The value "auto" leaves the whole shape to the record, and is TC if a part of it is fixed."""
        if self.kernel != "auto":
            return self.kernel
        return "tailed" if self.scale is self.decay is self.correlation is None else "tc"

    def _check_prior(self) -> None:
        require_choice("kernel", self.kernel, ("auto", *KERNELS))
        if not isinstance(self.prior, GaussianPrior):
            require_bounded(self.prior)
        set_fields(self, delay=checked_delay(self.delay))
        for name, above, below, used in (
            ("scale", 0, np.inf, True),
            ("decay", 0, 1, self.kernel != "ridge"),
            ("correlation", -1, 1, self._kernel in ("dc", "tailed")),
        ):
            if getattr(self, name) is None:
                continue
            if self.prior or not used:
                owner = "a given `prior`" if self.prior else f"the kernel {self._kernel!r}"
                raise ValueError(f"`{name}` means nothing to {owner}. Leave it out.")
            set_fields(self, **{name: require_number(name, getattr(self, name), above, below)})

    def check(self, dims: Dims) -> None:
        if not self.lags(dims):
            raise DataError(f"{self} needs an input. For a time series use bs.ARX(na, 0) or bs.StateSpace.")
        if isinstance(self.prior, GaussianPrior):
            self.prior.require_size(self.size(dims))

    def taps(self, dims: Dims) -> np.ndarray:
        return np.array([(channel, lag) for channel, lags in self.lags(dims).items() for lag in lags])

    def priors(self, dims: Dims) -> dict[str, dist.Distribution]:
        if self.prior:
            return (
                {"bounded_coefficients": self.prior.over(dims.ny * self.width(dims))} if self.bounded else {}
            )
        lengths = np.array([len(lags) for lags in self.lags(dims).values()])
        priors = {}
        if self.scale is None:
            priors["kernel_scale"] = dist.LogNormal(np.full((dims.ny, len(lengths)), -1.0), 2.0)
        if self.decay is None and self.kernel != "ridge":
            priors["decay_rate"] = dist.LogNormal(np.log(usual_rate(lengths)), 1.0)
        if self.correlation is None and self._kernel in ("dc", "tailed"):
            priors["correlation_coordinate"] = dist.Normal(np.full(len(lengths), 0.7), 1.0)
        if self._kernel == "tailed":
            priors["kernel_tail"] = dist.LogNormal(np.full(len(lengths), -3.0), 1.5)
        return priors

    def coefficient_prior(self, params: Params, dims: Dims, scale: Any) -> CoefficientPrior:
        if self.prior:
            return self.prior.times((scale[None, self.taps(dims)[:, 0]] / scale[: dims.ny, None]).ravel())
        channels, blocks = np.array(list(self.lags(dims))), []
        for index, lags in enumerate(self.lags(dims).values()):
            rate = params["decay_rate"][index] if "decay_rate" in params else -np.log(self.decay or 1.0)
            correlation: Any = self.correlation
            if "correlation_coordinate" in params:
                correlation = jnp.tanh(params["correlation_coordinate"][index])
            tail = params["kernel_tail"][index] if "kernel_tail" in params else None
            blocks.append(tap_prior(self._kernel, len(lags), rate, correlation, tail))
        if self.scale is None:
            amplitude = params["kernel_scale"]
        else:
            amplitude = self.scale * scale[None, channels] / scale[: dims.ny, None]
        deviations = [amplitude[:, [index]] * block.scale[None] for index, block in enumerate(blocks)]
        return CoefficientPrior(
            jnp.concatenate(deviations, axis=1).ravel(),
            jax.scipy.linalg.block_diag(*[block.precision for block in blocks] * dims.ny),
            dims.ny * sum(block.log_det_precision for block in blocks),
        )

    def rescaled(self, params: Params, dims: Dims, ratio: np.ndarray) -> tuple[Params, Any]:
        if "kernel_scale" not in params:
            return params, 0.0
        gain = ratio[: dims.ny, None] / ratio[list(self.lags(dims))]
        return {**params, "kernel_scale": params["kernel_scale"] * gain}, np.log(gain).sum()


@dataclass(frozen=True)
class FIR(_Taps):
    """A finite impulse response: y[t] is the sum of g[k] u[t - delay - k] over the taps k, plus white noise.

    Of `scale`, `decay` and `correlation`, any that is left out is inferred.

    Parameters
    ----------
    length
        The number of taps on each path, for k = 0 to `length` - 1.
    kernel
        The form of the taps' prior covariance: "tailed", which allows a second and slower rate of decay, "tc", "dc",
        "ss" (stable spline) or "ridge". "auto" is "tailed", or "tc" if `scale` or `decay` is given.
    delay
        Samples of dead time on every input, or a list with one for each.
    scale
        The prior deviation of the first tap, in the data's units.
    decay
        The ratio of successive taps' prior variances, between 0 and 1.
    correlation
        That of neighbouring taps, under "dc" or "tailed".
    prior
        A `GaussianPrior`, a `UniformPrior` or a `TruncatedGaussianPrior`, in place of the kernel.

    Notes
    -----
    For the taps k and l, with d = `decay` and r = `correlation`, the covariance is `scale` squared times:

    - "tc": `d^max(k, l)`
    - "dc": `d^((k + l) / 2) r^|k - l|`
    - "ss": `(3 d^((k + l + max(k, l)) / 3) - d^max(k, l)) / 2`
    - "ridge": 1 if k = l, and otherwise 0
    - "tailed": `p(k) p(l) r^|k - l|`, where `p(k)^2 = d^k + tail^2 exp(-4k / (taps + 4))`

    In scaled units, `kernel_scale` is log-normal(-1, 2^2) and `kernel_tail` log-normal(-3, 1.5^2). The `decay_rate`,
    which is -ln d, is log-normal(ln(4 / (taps + 4)), 1), and atanh r is N(0.7, 1).
    """

    length: int
    kernel: str = "auto"
    _: KW_ONLY
    delay: Delay = 0
    scale: float | None = None
    decay: float | None = None
    correlation: float | None = None
    prior: BoundedPrior | GaussianPrior | None = None

    def __post_init__(self) -> None:
        set_fields(self, length=require_count("length", self.length, 1, MAX_TAPS))
        self._check_prior()

    @property
    def memory(self) -> int:
        return int(np.max(self.delay)) + self.length - 1

    def lags(self, dims: Dims) -> dict[int, range]:
        delays = enumerate(np.broadcast_to(self.delay, dims.nu), start=dims.ny)
        return {channel: range(delay, delay + self.length) for channel, delay in delays}

    @property
    def words(self) -> str:
        return with_timing(f"an FIR model of {self.length} taps", self)

    @property
    def larger(self) -> str:
        return f"length={2 * self.length}"


@dataclass(frozen=True)
class ARX(_Taps):
    """A regression of y[t] on past outputs and inputs, plus white noise.

    Parameters
    ----------
    na
        How many outputs before y[t] are read.
    nb
        How many inputs before u[t - delay] are read.
    feedthrough
        Whether u[t - delay] itself is read too.
    kernel, delay, scale, decay, correlation, prior
        As in `FIR`. The kernel applies to each channel's coefficients.
    """

    na: int
    nb: int
    _: KW_ONLY
    kernel: str = "tc"
    feedthrough: bool = False
    delay: Delay = 0
    scale: float | None = None
    decay: float | None = None
    correlation: float | None = None
    prior: BoundedPrior | GaussianPrior | None = None

    def __post_init__(self) -> None:
        require_choice("feedthrough", self.feedthrough, (False, True))
        set_fields(self, **{n: require_count(n, getattr(self, n), 0, MAX_TAPS) for n in ("na", "nb")})
        if not (self.na or self.nb or self.feedthrough):
            raise ValueError("ARX(0, 0) has no coefficients. Raise `na` or `nb`.")
        self._check_prior()

    @property
    def memory(self) -> int:
        return max(self.na, int(np.max(self.delay)) + self.nb)

    def lags(self, dims: Dims) -> dict[int, range]:
        outputs = range(1, self.na + 1)
        delays = np.broadcast_to(self.delay, dims.nu)
        every = [outputs] * dims.ny + [range(d + 1 - self.feedthrough, d + self.nb + 1) for d in delays]
        return {channel: lags for channel, lags in enumerate(every) if lags}

    @property
    def words(self) -> str:
        return with_orders("an ARX model", self, ("na", "nb"))

    @property
    def larger(self) -> str:
        return f"na={self.na + 2} and nb={self.nb + 2}"
