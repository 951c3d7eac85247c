"""Whether a posterior is sampled and integrated in the solver's own coordinates, or in straightened ones."""

import contextlib
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ..lti.system import triangular_factor
from ..runtime.threads import in_threads
from ..runtime.waiting import time_is_up
from ..sampling.mixture import Mixture
from ..sampling.modes import Mode, distinct, laplace_mode, mixture_of
from ..solvers.scan import Solver
from ..solvers.straightened import Straightened, can_straighten_noise, can_straighten_poles

TRIALS = 128  # draws by which a set of modes is judged
CURVED = 1.5  # nats. With one output, log weights that spread by less leave too little to gain
CLEARLY = 3.0  # nats by which straightened coordinates must be better near their wall
KEPT = 2  # modes that are measured again for that comparison
WORST = 20.0  # nats below the median, at which a draw outside the posterior is counted


class View(NamedTuple):
    """A posterior in some coordinates, with its modes in them."""

    density: Solver | Straightened
    modes: list[Mode]

    def first_mixture(self, df: float | None) -> Mixture:
        """In the echelon form, the modes of a spare state lie on one flat sheet, along which NUTS can move."""
        flat = isinstance(self.density, Straightened) and self.density.echelon and len(self.modes) > 1
        return mixture_of(self.modes, df).with_umbrella() if flat else mixture_of(self.modes, df)

    def bent(self, z: np.ndarray) -> np.ndarray:
        """The solver's x for each row."""
        return self.density.bent(z) if isinstance(self.density, Straightened) else z

    def bent_mixture(self, mixture: Mixture, x: np.ndarray) -> Mixture:
        """A mixture for the solver's x, from one in these coordinates and the draws x."""
        if not isinstance(self.density, Straightened):
            return mixture
        means, shares = self.density.bent(mixture.means), np.exp(mixture.log_weights)
        factors = np.array([*map(self.density.derivative, mixture.means)]) @ mixture.factors
        good = np.isfinite(factors).all(axis=(1, 2))  # the stable pairs are no convex set
        if not good.any():
            return self.bent_mixture(mixture_of(self.modes), x)
        return Mixture.of(shares[good], means[good], factors[good], mixture.df).refit(x, x.shape[1])


def usually_straightened(solver: Solver) -> bool:
    """With several outputs, the few that see a state fix the others' share in it far more closely than any pole."""
    ny = solver.design.dims.ny
    return ny > 1 and can_straighten_poles(solver) or ny > 2 and can_straighten_noise(solver)


def mode_near(solver: Solver, x: np.ndarray, shape: np.ndarray | None = None) -> Mode:
    """Newton's method is slow on a curved ridge, so it runs where that is straight. The mode is still that of x.

    `shape` is a guess of its factor.
    """
    if not usually_straightened(solver):
        return laplace_mode(
            solver.gradients, x, solver.widest, _likely_shape(solver, x) if shape is None else shape
        )
    density = Straightened.about(solver, x)
    z = density.straight(x)
    if shape is not None:
        shape = np.linalg.lstsq(density.derivative(z), shape)[0]
    z, potential, factor = laplace_mode(density.gradients_without_jacobian, z, solver.widest, shape)
    return Mode(density.bent(z[None])[0], potential, density.derivative(z) @ factor)


def _likely_shape(solver: Solver, x: np.ndarray) -> np.ndarray | None:
    """Where the coefficients have no conditional, their widths in x can be anything."""
    if not solver.design.structure.is_curved or not np.isfinite(curvature := solver.curvature(x)).all():
        return None
    values, axes = np.linalg.eigh(curvature)
    return axes / np.sqrt(np.maximum(values, 1.0))


def best_view(solver: Solver, modes: list[Mode]) -> View:
    """The coordinates in which Gaussians at the modes come nearest to the posterior. Either way it is the same one."""
    plain, usual = View(solver, modes), usually_straightened(solver)
    if not (usual or can_straighten_poles(solver)) or time_is_up() and not usual:
        return plain
    if not usual and _nearness(plain)[1] < CURVED:
        return plain
    straight = _straightened(plain, poles=True)
    if straight and (not can_straighten_poles(solver) or time_is_up()):
        return straight
    if usual and (not straight or _meets_the_wall(straight, 2.0)):
        # So far these modes' shapes are tangents to a ridge, which would put x at a disadvantage.
        shapes = in_threads(lambda mode: laplace_mode(solver.gradients, mode.x, solver.widest), modes[:KEPT])
        plain = View(solver, distinct([*shapes, *modes[KEPT:]]))
    if straight and _nearness(straight)[0] > _nearness(plain)[0] + CLEARLY * _meets_the_wall(straight, 3.0):
        return straight
    return can_straighten_noise(solver) and _straightened(plain, poles=False) or plain


def for_integration(
    solver: Solver, proposal: Mixture, x: np.ndarray
) -> tuple[Solver | Straightened, Mixture, np.ndarray]:
    """The density, a proposal and the draws x, in the coordinates in which that proposal covers the draws better."""
    half = len(x) // 2  # bridge sampling needs the other half unused
    if not usually_straightened(solver) or half < 4 * solver.size:
        return solver, proposal, x
    with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        density = Straightened.about(solver, x[np.argmax(proposal.log_density(x[:half]))])
        z = density.straight(x)
        middle, some = z[:half].mean(axis=0), slice(0, half, 1 + half // TRIALS)
        mixture = Mixture.of([1.0], [middle], [triangular_factor(z[:half] - middle).T / np.sqrt(half)])
        straight = mixture.log_density(z[some]) + density.potentials(z[some])
        if straight.mean() > np.mean(proposal.log_density(x[some]) + solver.potentials(x[some])):
            return density, mixture, z
    return solver, proposal, x


def _straightened(plain: View, poles: bool) -> View | None:
    """None if a mode lies where these coordinates fail."""
    assert isinstance(plain.density, Solver)
    density = Straightened.about(plain.density, plain.modes[0].x, poles)

    def moved(mode: Mode) -> Mode:
        z = density.straight(mode.x)
        factor = np.linalg.solve(density.derivative(z), mode.factor)
        return laplace_mode(density.gradients, z, density.solver.widest, factor)

    try:
        with np.errstate(all="ignore"):
            modes = in_threads(moved, plain.modes)
    except np.linalg.LinAlgError:
        return None
    return View(density, distinct(modes)) if np.isfinite([mode.log_mass for mode in modes]).all() else None


def _meets_the_wall(view: View, widening: float) -> bool:
    """In straightened coordinates the unit circle is a wall, where in x it is infinitely far."""
    best = view.modes[0]
    z = best.x + widening * np.random.default_rng(0).standard_normal((TRIALS, len(best.x))) @ best.factor.T
    return bool(np.isnan(view.bent(z)).any(axis=1).mean() > 0.02)


def _nearness(view: View) -> tuple[float, float]:
    """The mean and deviation of the Gaussians' log weights. The mean is ln Z less their KL from the posterior."""
    weights, means, factors = zip(*[(mode.log_mass, mode.x, mode.factor) for mode in view.modes], strict=True)
    gaussians = Mixture.of(softmax(weights), means, factors, 1e4)
    z = gaussians.sample(np.random.default_rng(0), TRIALS)
    log_weights = np.fmax(-view.density.potentials(z), -1e100) - gaussians.log_density(z)
    log_weights = np.maximum(log_weights, np.median(log_weights) - WORST)
    return log_weights.mean(), log_weights.std()
