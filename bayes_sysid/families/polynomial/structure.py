"""ARMAX and Box-Jenkins models. Each denominator of the predictor is stable by construction."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.linalg import block_diag

from ...core.coefficient_prior import CoefficientPrior
from ...core.offers import Advising, Guessing, Tilted
from ...core.pole_prior import NOISE_POLES, PLANT_POLES, pair_memory
from ...core.protocols import Dims, Params
from ...core.structure import Delay, checked_delay
from ...core.words import with_orders
from ...errors import DataError, require_choice, require_count, require_number, set_fields
from ...lti.polynomials import observer, stable_polynomial
from ...lti.system import System
from ..filters.structure import Filter
from ..state_space.structure import MAX_ORDER
from ..state_space.subspace import subspace_guesses, within

POLE_PRIORS = {"f_coordinates": PLANT_POLES, "c_coordinates": NOISE_POLES, "d_coordinates": PLANT_POLES}


def polynomial_coordinates(A: np.ndarray, radius: float) -> np.ndarray:
    """The coordinates of A's characteristic polynomial, once its poles are pulled within `radius`."""
    c = np.poly(within(A, 0.998 * radius) / radius)[1:]
    reflections = np.zeros(len(c))
    for k in reversed(range(len(c))):
        reflections[k] = np.clip(c[k], -0.9999, 0.9999)
        c = (c[:k] - reflections[k] * c[:k][::-1]) / (1 - reflections[k] ** 2)
    return np.arctanh(reflections)


class _Polynomial(Filter, Tilted, Advising):
    """One block of states for each output. Feed-through is a numerator that gets its input one row early."""

    nb: int

    hyperparameters = ("coefficient_scale",)
    site_axes = {
        "c_coordinates": ["output", "c_lag"],
        "d_coordinates": ["output", "d_lag"],
        "f_coordinates": ["output", "input", "f_lag"],
        "coefficient_scale": ["coefficient_group"],
    }

    def _check_orders(self, *names: str) -> None:
        require_choice("feedthrough", self.feedthrough, (False, True))
        set_fields(
            self,
            **{name: require_count(name, getattr(self, name), 0, MAX_ORDER) for name in names},
            delay=checked_delay(self.delay),
            max_pole=require_number("max_pole", self.max_pole, 0, 1),
        )

    @property
    def shift(self) -> Any:
        return np.subtract(self.delay, self.feedthrough)

    def check(self, dims: Dims) -> None:
        if not self.states(dims):
            raise DataError(f"{self} has nothing to estimate with {dims.nu} inputs. Raise an order.")

    def _priors(self, dims: Dims, **shapes: tuple[int, ...]) -> dict[str, dist.Distribution]:
        used = {name: POLE_PRIORS[name].deviations(shape[-1]) for name, shape in shapes.items() if all(shape)}
        priors = {name: dist.Normal(np.zeros(shapes[name]), spread) for name, spread in used.items()}
        if groups := len(self._groups(dims)[0]):
            priors["coefficient_scale"] = dist.LogNormal(np.zeros(groups) - 1.0, 1.5)
        return priors

    def pole_costs(self) -> dict[str, float]:
        return {name: prior.cost for name, prior in POLE_PRIORS.items()}

    def pole_memory(self, name: str, coordinates: Any) -> Any:
        """A polynomial's coordinates, reversed and negated, are those of an orthonormal pair with its roots."""
        rows = coordinates.reshape(-1, coordinates.shape[-1])
        return sum(pair_memory(-row[::-1, None], self.max_pole) for row in rows)

    def _groups(self, dims: Dims) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(self.channels(dims) >= dims.ny, return_inverse=True)

    def coefficient_prior(self, params: Params, dims: Dims, scale: Any) -> CoefficientPrior:
        return CoefficientPrior(params["coefficient_scale"][self._groups(dims)[1]])

    def basis_change(self, template: System, dims: Dims, ratio: np.ndarray) -> np.ndarray:
        scale = np.repeat(ratio[: dims.ny], self.states(dims) // dims.ny)
        return np.broadcast_to(np.diag(scale), template.A.shape)

    def _stack(self, blocks: list[tuple[Any, Any, Any]], dims: Dims) -> System:
        """The predictor from each output's (state matrix, gain from that output, read-out)."""
        join = jax.scipy.linalg.block_diag
        A, gains, C = zip(*blocks, strict=True)
        B = jnp.pad(join(*[gain[:, None] for gain in gains]), ((0, 0), (0, dims.nu)))
        return System(join(*A), B, join(*[row[None] for row in C]), jnp.zeros((dims.ny, dims.nz)))

    def _mask(self, block: np.ndarray, dims: Dims) -> np.ndarray:
        return np.vstack([block] * dims.ny + [np.zeros((dims.ny, dims.nz), dtype=bool)])

    @property
    def simpler(self) -> str:
        return "Spare poles make several modes, so try lower orders or the right `delay`."


@dataclass(frozen=True)
class ARMAX(_Polynomial):
    """The polynomial model A(q) y = B(q) u + C(q) e, where e is white noise.

    With several outputs, A and B are full matrices and C is diagonal.

    Parameters
    ----------
    na, nb, nc
        The numbers of coefficients of A, B and C after lag 0.
    feedthrough
        Whether B has a term at lag 0.
    delay
        Samples of dead time on every input, or a list with one for each.
    max_pole
        The radius within which the roots of C stay.
    """

    na: int
    nb: int
    nc: int
    _: KW_ONLY
    feedthrough: bool = False
    delay: Delay = 0
    max_pole: float | None = 0.999

    def __post_init__(self) -> None:
        self._check_orders("na", "nb", "nc")

    @property
    def tilted_poles(self) -> str | None:
        return "predictor"

    def priors(self, dims: Dims) -> dict[str, dist.Distribution]:
        return self._priors(dims, c_coordinates=(dims.ny, self.nc))

    def free(self, dims: Dims) -> np.ndarray:
        counts = np.repeat([self.na, self.nb + self.feedthrough], [dims.ny, dims.nu])
        return self._mask(np.arange(max(*counts, self.nc))[:, None] < counts, dims)

    def template(self, params: Params, dims: Dims) -> System:
        n, rows = self.states(dims) // dims.ny, params.get("c_coordinates", jnp.zeros((dims.ny, 0)))
        polynomials = [stable_polynomial(row, self.max_pole, n) for row in rows]
        return self._stack([(observer(c), c, np.eye(n)[0]) for c in polynomials], dims)

    @property
    def words(self) -> str:
        return with_orders("an ARMAX model", self, ("na", "nb", "nc"))

    @property
    def larger(self) -> str:
        return f"na={self.na + 2} and nb={self.nb + 2}"


@dataclass(frozen=True)
class BoxJenkins(_Polynomial, Guessing):
    """The polynomial model y = B(q)/F(q) u + C(q)/D(q) e, where e is white noise.

    Each pair of an output and an input has its own B and F, and each output its own C and D.

    Parameters
    ----------
    nb, nc, nd, nf
        The numbers of coefficients of B, C, D and F after lag 0.
    feedthrough
        Whether B has a term at lag 0.
    delay
        Samples of dead time on every input, or a list with one for each.
    max_pole
        The radius within which the roots of C, D and F stay, so that plant and noise model are both stable.
    """

    nb: int
    nc: int
    nd: int
    nf: int
    _: KW_ONLY
    feedthrough: bool = False
    delay: Delay = 0
    max_pole: float | None = 0.9999

    def __post_init__(self) -> None:
        self._check_orders("nb", "nc", "nd", "nf")
        if self.nf and not (self.nb or self.feedthrough):
            raise ValueError("With nb=0 the input has no effect, so F means nothing. Raise `nb` or set nf=0.")

    def priors(self, dims: Dims) -> dict[str, dist.Distribution]:
        noise = {"c_coordinates": (dims.ny, self.nc), "d_coordinates": (dims.ny, self.nd)}
        return self._priors(dims, f_coordinates=(dims.ny, dims.nu, self.nf), **noise)

    def free(self, dims: Dims) -> np.ndarray:
        taps = self.nb + self.feedthrough
        plant = np.kron(np.eye(dims.nu), (np.arange(max(taps, self.nf)) < taps)[:, None])
        return self._mask(np.pad(plant, ((0, max(self.nc, self.nd)), (dims.ny, 0))).astype(bool), dims)

    def template(self, params: Params, dims: Dims) -> System:
        plant, noise = max(self.nb + self.feedthrough, self.nf), max(self.nc, self.nd)
        from_plant = np.tile(np.arange(plant) == 0, dims.nu) * 1.0

        def polynomial(name: str, index: tuple[int, ...], length: int) -> jax.Array:
            coordinates = params[name][index] if name in params else jnp.zeros(0)
            return stable_polynomial(coordinates, self.max_pole, length)

        blocks = []
        for i in range(dims.ny):  # the noise filter is driven by y less the plant's output
            c, d = polynomial("c_coordinates", (i,), noise), polynomial("d_coordinates", (i,), noise)
            plants = [observer(polynomial("f_coordinates", (i, j), plant)) for j in range(dims.nu)]
            gain = jnp.pad(c - d, (len(from_plant), 0))
            A = block_diag(*plants, observer(c)) - jnp.outer(gain, jnp.pad(from_plant, (0, noise)))
            blocks.append((A, gain, np.concatenate([from_plant, np.arange(noise) == 0])))
        return self._stack(blocks, dims)

    def starts(self, signals: Sequence[np.ndarray], dims: Dims) -> list[Params]:
        if not (self.nf and dims.nu):
            return []
        alone = [[z[:, [i, *range(dims.ny, dims.nz)]] for z in signals] for i in range(dims.ny)]
        starts = []
        for guesses in zip(*[subspace_guesses(z, 1, self.nf) for z in alone], strict=True):
            found = np.array([polynomial_coordinates(guess.plant, self.max_pole or 1.0) for guess in guesses])
            starts.append({"f_coordinates": np.repeat(found[:, None], dims.nu, axis=1)})
        return starts

    @property
    def words(self) -> str:
        return with_orders("a Box-Jenkins model", self, ("nb", "nc", "nd", "nf"))

    @property
    def larger(self) -> str:
        return f"nb={self.nb + 1} and nf={self.nf + 1}"
