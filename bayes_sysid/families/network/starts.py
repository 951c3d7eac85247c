"""Where the search for a network starts: at linear fits, with weights of zero and random signals. All in NumPy."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ...core.offers import Guess
from ...data.record import Data
from ...least_squares.rows import MOST_RECORDS, Rows
from ...lti.predictors import plant_of
from ...lti.system import System, respond
from ..state_space.candidates import by_order
from ..state_space.form import SectionForm
from ..state_space.subspace import within

SIZE = 0.5  # the root mean square of each state and each signal
SLOPE = 2.0  # of each unit
RADIUS = 0.998  # of the poles
WARM = 0.4  # the share of the starts that build on smaller fits


class Linear(NamedTuple):
    """A plant of the scaled signals whose states are uncorrelated, with those `states` (rows, order) in each record."""

    system: System
    states: list[np.ndarray]


class Starts:
    def __init__(self, network: Any, records: Sequence[Data], rng: np.random.Generator) -> None:
        self.form, self.rng, self.ny, self.nu = network.blueprint, rng, network.dims.ny, network.dims.nu
        centre, scale, delays = network.scaling.center, network.scaling.scale, network.delays({})[0]
        z = [(np.hstack([record.y, record.u]) - centre) / scale for record in records]
        self.y = np.vstack(z)[:, : self.ny]
        self.u = [
            np.take_along_axis(own[:, self.ny :], (np.arange(len(own))[:, None] - delays).clip(0), 0)
            for own in z
        ]
        longest = sorted(records, key=len, reverse=True)[:MOST_RECORDS]
        rows = Rows.of([record for record in longest if len(record)], steady=False)
        like = SectionForm((), False, tuple(delays.tolist()), self.form.feedthrough, RADIUS)
        forms = like, replace(like, innovation=True, radius=rows.noise_radius)
        ratio = rows.scaling.scale / scale
        self.linear = [
            self._whitened(by_order(rows, form, False, self.form.order)[-1], ratio) for form in forms
        ]

    def scattered(self, count: int, smaller: Sequence[Guess]) -> list[Guess]:
        warm = round(WARM * count) if smaller else 0
        grown = [self._grown(smaller[k % len(smaller)]) for k in range(warm)]
        return grown + [self._about(self.linear[k % 2], k // 2 % 3) for k in range(count - warm)]

    def _whitened(self, fitted: Any, ratio: np.ndarray) -> Linear:
        """`ratio` has the channels' scales in that fit, over their own."""
        (A, B, C, D), outputs, inputs = plant_of(fitted.predictor), ratio[: self.ny, None], ratio[self.ny :]
        A, B, eye = within(A, RADIUS), B / inputs, np.eye(len(A))
        own = System(A, B, eye, 0 * B)
        states = [respond(own, u, np.linalg.solve(eye - A, B @ u[:1].sum(axis=0)))[0] for u in self.u]
        _, sizes, axes = np.linalg.svd(np.vstack(states) / np.sqrt(len(self.y)), full_matrices=False)
        T = SIZE * axes / (sizes[:, None] + 1e-4 * sizes[0] + 1e-12)
        back = np.linalg.inv(T)
        return Linear(
            System(T @ A @ back, T @ B, outputs * C @ back, outputs * D / inputs), [x @ T.T for x in states]
        )

    def _about(self, linear: Linear, kind: int) -> Guess:
        """The first signal is random, an output or an input, according to the `kind`."""
        (A, B, C, D), form, rng = linear.system, self.form, self.rng
        z = np.hstack([np.vstack(linear.states), np.vstack(self.u)])
        directions = rng.standard_normal((form.signals, z.shape[1]))
        if kind == 1:
            directions[0] = np.pad(C[rng.integers(self.ny)], (0, self.nu)) + 1e-3 * directions[0]
        if kind == 2:
            directions[0] = np.eye(z.shape[1])[form.order + rng.integers(self.nu)]
        directions *= SIZE / (np.sqrt(((z @ directions.T) ** 2).mean(axis=0))[:, None] + 1e-12)
        low, high = np.quantile(z @ directions.T, [0.02, 0.98], axis=0)[..., None]
        places = (np.arange(form.units) + rng.uniform(size=(form.signals, form.units))) / form.units
        params = {
            "A": A,
            "B": np.linalg.solve(np.eye(len(A)) - A, B),
            "C": C,
            **({"D": D} if form.feedthrough else {}),
            "bias": np.ma.masked_invalid(self.y - z @ np.hstack([C, D]).T).mean(axis=0).filled(0.0),
            "directions": directions,
            "slopes": np.full(places.shape, SLOPE),
            "shifts": -SLOPE * (low + places * (high - low)),
        }
        return Guess(params, np.array([x[:1].sum(axis=0) for x in linear.states]))

    def _grown(self, smaller: Guess) -> Guess:
        """With a further state, which the others and the inputs move at random, and which nothing reads yet."""
        old, rng, n = smaller.params, self.rng, self.form.order - 1
        A = linalg.block_diag(old["A"], rng.choice([-0.3, 0.3, 0.7, 0.9]))
        A[n, :n] = (1 - A[n, n]) * rng.standard_normal(n) / np.sqrt(n)
        params = old | {
            "A": A,
            "B": np.vstack([old["B"], SIZE * rng.standard_normal(self.nu)]),
            "C": np.insert(old["C"], n, 0.0, axis=1),
            "directions": np.insert(old["directions"], n, 0.0, axis=1),
            "unit_weights": np.insert(old["unit_weights"], n, 0.0, axis=0),
        }
        return Guess(params, np.insert(smaller.initial, n, 0.0, axis=1))
