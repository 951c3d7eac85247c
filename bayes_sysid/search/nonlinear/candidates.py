"""The nonlinear structures that are worth weighing for a record: blocks round its linear model, and networks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...core.given import KIND, SELECTION, Pick, Picks
from ...core.offers import Guess
from ...core.problem import Problem
from ...errors import DataError
from ...families.blocks.structure import HammersteinWiener
from ...families.network.network import Network
from ...families.network.structure import NonlinearStateSpace
from ...families.process.structure import ProcessModel
from ...families.state_space.candidates import most_states
from ...families.state_space.structure import StateSpace
from ...least_squares.candidate import Candidate, count_price
from ...runtime.threads import in_threads
from ...runtime.waiting import time_is_up
from ...sampling.curved_gaussian import draws_near, narrowed_mode
from ..held_out import root_mean_squares
from .blend import Fits
from .descent import Descent, Fit
from .errors import memory_of
from .starts import HeldOut, best_fits, held_out

BLOCKS = (("curve", None), ("saturation", None), ("dead_zone", None), ("backlash", None), (None, "curve"))
SHAPES = ((1, 8), (2, 2))  # of a network, as its signals and its units: one sharp curve, or two smooth ones
MOST_STATES, SURE_STATES = 8, 3  # the search may end from the second on
FREE_STATES = 2
WORTH = 0.05  # the share of the held-out errors that a further state must save
HOPELESS = 3.0  # times the errors of a rival

Pose = Callable[[Any], Problem]


class Curved(NamedTuple):
    """A nonlinear structure's `fits`, best first. `price` is -ln of its weight among all of its `kind`.

    Its held-out errors flatter it by the factor `optimism`.
    """

    structure: Any
    kind: str
    price: float
    descent: Descent
    fits: list[Fit]
    held: HeldOut
    optimism: float = 1.0

    @property
    def sizes(self) -> np.ndarray:
        """Of the errors to expect of each output under new inputs."""
        return self.optimism * np.hypot(root_mean_squares(self.held.in_shape.T), self.held.doubt)

    @property
    def size(self) -> float:
        return float(np.exp(np.nanmean(np.log(self.sizes + 1e-300))))

    @property
    def independent(self) -> float:
        """How many independent errors would say as much as the record does."""
        return float(self.descent.seen.sum() / memory_of(np.nan_to_num(self.held.errors)))

    @property
    def picks(self) -> Picks:
        return {SELECTION: Pick("", repr(self.structure), self.price), **KIND.pick(self.kind)}

    @property
    def guesses(self) -> list[Guess]:
        return list(map(self.descent.guess, self.fits))

    @property
    def centres(self) -> Fits:
        return self._plants(np.array([fit.x for fit in self.fits]))

    def draws(self, count: int, rng: np.random.Generator) -> Fits:
        """From a Gaussian about each of its fits in turn. None is further from its fit than the errors to expect."""
        descent, found = self.descent, []
        for fit in self.fits:
            costs = partial(descent.costs, fit, self.sizes)
            mode = narrowed_mode(costs, fit.x, fit.precision, rng, ~descent.free, np.zeros_like(descent.free))
            found.append(draws_near(costs, mode, -(-count // len(self.fits)), rng))
        return self._plants(np.vstack(found))

    def _plants(self, x: np.ndarray) -> Fits:
        return Fits.of(self.descent.problem, self.descent.draws(x, self.descent.sizes(self.fits[0])))


def nonlinear_candidates(pose: Pose, linear: Sequence[Candidate], rng: np.random.Generator) -> list[Curved]:
    """`pose` gives a structure's problem on the searched rows. The `linear` candidates come heaviest first."""
    structures, price = _block_structures(linear)
    jobs = zip(structures, rng.spawn(len(BLOCKS)), strict=True)
    blocks = list(filter(None, in_threads(lambda job: _fitted(pose, job[0], price, "blocks", job[1]), jobs)))
    if not blocks:
        return []
    likeliest = min(linear, key=lambda own: own.score)
    first, needed = NonlinearStateSpace(1, delay=_delays(likeliest)), getattr(likeliest.structure, "order", 0)
    most, best = min(MOST_STATES, most_states(linear[0].rows)), min(blocks, key=lambda own: own.size)
    return [*blocks, *_networks(partial(_network, pose, rng, best), first, needed, most, best.size)]


def _block_structures(linear: Sequence[Candidate]) -> tuple[list[HammersteinWiener], float]:
    """With the price of each. What a block would explain can hide a second lag, so there is one."""
    base = next((own for own in linear if own.family == "process"), linear[0])
    structure, price = base.structure, sum(pick.price for pick in base.picks.values()) + math.log(len(BLOCKS))
    if isinstance(structure, ProcessModel) and structure.lags == 1:
        structure = replace(structure, lags=2)
    assert isinstance(structure, ProcessModel | StateSpace)
    return [HammersteinWiener(structure, *sides) for sides in BLOCKS], price


def _delays(leader: Candidate) -> Any:
    """A row short of where its response to each input begins, since a network has feedthrough."""
    steps = np.abs(leader.steps(int(leader.longest_delay) + 3)).max(axis=1)
    delays = np.maximum((steps > 0).argmax(axis=0) - 1, 0).tolist()
    return tuple(delays) if len(set(delays)) > 1 else delays[0]


def _networks(
    network: Callable[..., Curved | None], first: NonlinearStateSpace, needed: int, most: int, to_beat: float
) -> list[Curved]:
    """Of each order for as long as that pays, and then the best with ever less delay, likewise.

    Until one is ahead, the order also rises to what a linear model `needed`.
    """
    found: list[Curved] = []
    last: dict[tuple[int, int], Sequence[Guess]] = dict.fromkeys(SHAPES, ())
    for order in range(1, most + 1):
        before = min([to_beat, *(own.size for own in found)])
        forms = [replace(first, order=order, signals=signals, units=units) for signals, units in last]
        found += (fitted := list(filter(None, map(network, forms, last.values()))))
        best = min((own.size for own in fitted), default=np.inf)
        sure = SURE_STATES if before < to_beat else max(SURE_STATES, needed)
        if not fitted or order >= sure and best > (1 - WORTH) * before:
            break
        hopeful = [own for own in fitted if order < SURE_STATES or own.size < HOPELESS * best]
        last = {(own.structure.signals, own.structure.units): own.guesses for own in hopeful}
    while found and (leader := min(found, key=lambda own: own.size)).size < HOPELESS * to_beat:
        if not np.any(leader.structure.delay):
            break
        delays = np.maximum(np.subtract(leader.structure.delay, 1), 0).tolist()
        if not (sooner := network(replace(leader.structure, delay=delays))):
            break
        found.append(sooner)
        if sooner.size > (1 - WORTH) * leader.size:
            break
    return found


def _network(
    pose: Pose,
    rng: np.random.Generator,
    block: Curved,
    form: NonlinearStateSpace,
    smaller: Sequence[Guess] = (),
) -> Curved | None:
    """A slow plant's record holds few independent errors, as the best `block` shows, and states can learn those.

    So the parameters beyond those of FREE_STATES pay as in Akaike's final prediction error.
    """
    dims, plainer = block.descent.problem.design.dims, replace(form, order=min(form.order, FREE_STATES))
    further = Network(dims, form).parameter_count - Network(dims, plainer).parameter_count
    if further / block.independent > math.log(HOPELESS):
        return None
    counts = form.order - 1, form.signals - 1, form.units - 1, *np.ravel(form.delay).tolist()
    price = sum(map(count_price, counts)) + math.log(2)  # its delay is one number or a list
    found = _fitted(pose, form, price, "network", rng, smaller)
    return found and found._replace(optimism=math.exp(further / block.independent))


def _fitted(
    pose: Pose,
    structure: Any,
    price: float,
    kind: str,
    rng: np.random.Generator,
    smaller: Sequence[Guess] = (),
) -> Curved | None:
    """None if the record is too short or too long for it, or if no start led anywhere."""
    if time_is_up():
        return None
    try:
        descent = Descent.of(pose(structure))
    except DataError:
        return None
    fits = best_fits(descent, rng, smaller)
    return Curved(structure, kind, price, descent, fits, held_out(descent, fits)) if fits else None
