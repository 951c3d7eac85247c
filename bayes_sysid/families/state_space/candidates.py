"""The search among state-space models: their order, each input's delay, and feedthrough."""

import contextlib
import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import linalg

from ...cleaning.rough_model import ROWS_FOR_EACH
from ...core.protocols import Dims, Params
from ...core.structure import MAX_DELAY
from ...data.excitation import input_moves
from ...least_squares.candidate import (
    Candidate,
    apart_cost,
    count_price,
    noise_cost,
    noise_hint,
    parameter_cost,
)
from ...least_squares.descent import best_descent, descend, first_noise, trial_at
from ...least_squares.rows import Rows, late
from ...lti.orthonormal import coordinates
from ...lti.predictors import plant_of
from ...lti.settling import rings_out_of_hand
from ...lti.system import System, respond, steps_at
from .form import SectionForm, sections_of
from .structure import MAX_POLES, StateSpace
from .subspace import subspace_guesses, within

MOST_STATES = (12, 8)  # for one output, and for more
FEW_STATES, MOVES_FOR_A_STATE = 4, 8
WORTH = 0.01  # nats for each value, which is 1% of the errors' size. A state must gain so much to be kept
PATIENCE = 2  # orders without a gain, after which the search ends


class StateSpaceCandidate(Candidate):
    family = "state space"

    @property
    def form(self) -> SectionForm:
        assert isinstance(form := self.trials[0].form, SectionForm)
        return form

    @cached_property
    def predictor(self) -> System:
        return self.form.predictor(self.rows, self.trials[0].x, self.trials[0].coefficients)

    @property
    def models_noise(self) -> bool:
        return self.coloured or self.form.innovation

    @property
    def is_plausible(self) -> bool:
        return not rings_out_of_hand(np.nan_to_num(plant_of(self.predictor).A), self.rows.size)

    @property
    def structure(self) -> StateSpace:
        form = self.form
        delay = form.delays if len(set(form.delays)) > 1 else max(form.delays, default=0)
        noise, limit = (
            "innovation" if form.innovation else "output",
            None if self.models_noise else form.radius,
        )
        return StateSpace(form.order, noise, form.feedthrough, delay, max_pole=limit)

    @property
    def cost(self) -> float:
        return self.trials[0].cost

    @cached_property
    def penalty(self) -> float:
        form, ny, nu = self.form, len(self.rows.y), len(self.rows.u)
        count = form.order * (ny + nu + ny * form.innovation) + ny * nu * form.feedthrough
        count += sum(map(bool, form.delays))
        apart = apart_cost(self.rows) * (len(set(np.array(form.delays)[self.rows.together])) > 1)
        # On a long record of a real plant, each further state gains something, however little that matters.
        burden = max(WORTH * self.rows.values.sum() - parameter_cost(self.rows) * (ny + nu), 0.0)
        own = count * parameter_cost(self.rows) + form.order * burden + self._start_cost
        return own + apart + noise_cost(self.trials[0])

    @property
    def _start_cost(self) -> float:
        """A free initial state costs a nat, and more the longer it acts, since it then shows a fit its own future."""
        if self.rows.steady:
            return 0.0
        decay = 1 - np.abs(np.linalg.eigvals(self.form.pair(self.trials[0].x)[0])) ** 2
        return len(self.rows.lengths) * float(np.sum(1 - np.log(decay + 1 / self.rows.size) / 2))

    @property
    def price(self) -> float:
        """Its noise and its feedthrough are each one of two."""
        return count_price(self.form.order - 1) + sum(map(count_price, self.form.delays)) + math.log(4)

    @property
    def longest_delay(self) -> float:
        return max(self.form.delays, default=0)

    @property
    def limits(self) -> list[str]:
        limits = []
        if self.longest_delay == MAX_DELAY:
            limits.append(
                f"A delay is {MAX_DELAY} rows, the most that this model allows. Resample the record."
            )
        if self.form.order == most_states(self.rows):
            limits.append(
                f"The search ended at order {self.form.order}, the largest that it tries for so many rows and "
                "outputs. A higher order may do better."
            )
        return limits

    def hint(self, dt: float) -> Params:
        (A, C), found = self.form.pair(self.trials[0].x), noise_hint(self.trials, 2)
        with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):  # not observable
            poles = coordinates(within(A / MAX_POLES[self.structure.noise], 0.9999), C)[0]
            found |= {"pole_coordinates": np.clip(poles, -8.0, 8.0)} if np.isfinite(poles).all() else {}
        return found

    def template(self, dims: Dims) -> tuple[System, np.ndarray]:
        return self.predictor, np.zeros(self.structure.size(dims))

    def steps(self, lags: int) -> np.ndarray:
        plant = plant_of(self.predictor)
        with np.errstate(all="ignore"):
            parts = [steps_at(plant, range(-d, lags - d))[..., j] for j, d in enumerate(self.form.delays)]
        return np.stack(parts, axis=-1)

    @np.errstate(all="ignore")
    def simulation_errors(self) -> np.ndarray:
        """Without the noise model's help, each one-step error goes on to act through K."""
        trial = self.trials[0]
        if not self.form.innovation:
            return trial.residuals
        (A, _, C, _), K = plant_of(self.predictor), self.predictor.B[:, : len(self.rows.y)]
        noise = System(A, K, C, np.eye(len(C)))
        errors = np.moveaxis(trial.residuals * (np.arange(self.rows.size) > max(self.form.delays)), 0, -1)
        return np.stack([respond(noise, own, np.zeros(len(A)))[0].T for own in errors], axis=1)


def most_states(rows: Rows) -> int:
    """After only a few moves of the inputs, further states could follow any curve."""
    ny, nu = len(rows.y), len(rows.u)
    affordable = rows.values.sum() // (ROWS_FOR_EACH * (2 * ny + nu))
    if nu:
        moves = input_moves([z[:, ny:] for z in rows.samples()]).max()
        affordable = min(affordable, max(moves // MOVES_FOR_A_STATE, FEW_STATES))
    return int(max(min(MOST_STATES[ny > 1], affordable), 1))


def by_order(
    rows: Rows, like: SectionForm, coloured: bool, most: int | None = None
) -> list[StateSpaceCandidate]:
    """A fit of each order from 1 on, for as long as that pays, or up to `most`."""
    found: list[StateSpaceCandidate] = []
    for order in range(1, (most or most_states(rows)) + 1):
        found.append(_of_order(rows, like, order, coloured, found[-2:]))
        if not most and order >= best_of(found).form.order + PATIENCE + (order < 4):
            break
    return found


def best_of(found: list[StateSpaceCandidate]) -> StateSpaceCandidate:
    return min(found, key=lambda candidate: candidate.score)


def with_best_delays(
    start: StateSpaceCandidate, guesses: list[tuple[int, ...]], direct: bool
) -> StateSpaceCandidate:
    """The best of the `guesses`, then a row more or less for as long as that helps. `direct` allows feedthrough."""
    best, tried = start, {start.form}
    forms = [replace(start.form, delays=delays) for delays in guesses]
    while True:
        before, form, trial = best, best.form, best.trials[0]
        for j, change in np.ndindex(len(form.delays), 2):
            delays = np.add(form.delays, (2 * change - 1) * np.eye(len(form.delays), dtype=int)[j])
            forms.append(replace(form, delays=tuple(np.clip(delays, 0, best.rows.longest_delay).tolist())))
        forms.append(replace(form, feedthrough=not form.feedthrough))
        forms.append(replace(form, feedthrough=not form.feedthrough, delays=_moved(form)))
        for other in forms:
            if other not in tried and (direct or not other.feedthrough or min(other.delays)):
                tried.add(other)
                moved = descend(trial_at(other, _after_delays(best.rows, other), trial.x, trial.noise), 10)
                best = min(best, StateSpaceCandidate(best.rows, [moved]), key=lambda c: c.score)
        if best is before:
            return StateSpaceCandidate(best.rows, [descend(trial)])


def _moved(form: SectionForm) -> tuple[int, ...]:
    """The delays with which the response begins on the same row once feedthrough is switched."""
    return tuple(min(max(delay + 1 - 2 * form.feedthrough, 0), MAX_DELAY) for delay in form.delays)


def _of_order(
    rows: Rows, like: SectionForm, order: int, coloured: bool, smaller: list[StateSpaceCandidate]
) -> StateSpaceCandidate:
    """From subspace fits, and from the `smaller` ones with a further pole or pair."""
    ny, pairs = len(rows.y), []
    shifted = replace(
        rows, u=np.reshape([late(u, d) for u, d in zip(rows.u, like.delays, strict=True)], rows.u.shape)
    )
    for guess in subspace_guesses(shifted.samples(), ny, order):
        pairs.append((guess.predictor if like.innovation else guess.plant, guess.C))
    if smaller:
        trial = smaller[-1].trials[0]
        (A, C), direction = (
            smaller[-1].form.pair(trial.x),
            np.linalg.eigh(trial.errors @ trial.errors.T)[1][:, -1:],
        )
        pairs += [(linalg.block_diag(A, pole), np.hstack([C, direction])) for pole in (0.3, 0.95)]
    else:
        pairs += [(np.eye(1) * pole, np.ones((ny, 1))) for pole in (0.5, 0.98)]
    noise, starts = smaller[-1].trials[0].noise if smaller else first_noise(ny, coloured), []
    for A, C in pairs:
        if np.isfinite(A).all():
            sizes, x = sections_of(A, C, like.radius)
            starts.append(trial_at(replace(like, sizes=sizes), _after_delays(rows, like), x, noise))
    return StateSpaceCandidate(rows, [best_descent(starts, 2 if ny == 1 else 1)])


def _after_delays(rows: Rows, form: SectionForm) -> Rows:
    """A fit uses so many rows as history only, unless it starts steady."""
    history = 0 if rows.steady else max(form.delays, default=0) + 1
    return replace(rows, scored=rows.scored & (np.arange(rows.size) >= history))
