"""The candidates that share the pool, with their weights and their draws."""

from typing import NamedTuple

import numpy as np

from ..data.channels import Channels
from ..data.feedback import Feedback
from ..least_squares.candidate import Candidate
from ..least_squares.descent import drawn_near
from ..least_squares.rows import Rows
from ..lti.model import Model
from ..lti.settling import settled_after
from ..runtime.threads import in_threads
from .candidates import candidates_for
from .held_out import BLOCKS, held_out, root_mean_squares
from .weights import still_to_come, weights_of

RUNAWAY = 2.0  # deviations of an output, as an error in simulation
INSTABILITY = 0.1  # nats for each value, which is 10% of the one-step errors' size
PILOT = 16  # draws by which a Gaussian's width is measured


class Weighed(NamedTuple):
    """`refits` each lack one block of the rows."""

    candidate: Candidate
    model: Model
    weight: float
    refits: list[Candidate]

    def draws(self, count: int, channels: Channels, rng: np.random.Generator) -> list[Model]:
        """From a Gaussian about its fit, made as wide as its step response is in doubt."""
        widening, stretch = self._doubt(rng) if self.refits else (1.0, 1.0)
        return [candidate.model(channels) for candidate in self._drawn(count, widening, stretch, rng)]

    @np.errstate(all="ignore")
    def _doubt(self, rng: np.random.Generator) -> tuple[float, float]:
        """The widening that matches how far the refits moved, and the stretch that a hidden misfit needs as well."""
        candidate, rows = self.candidate, self.candidate.rows
        lags = settled_after(candidate.steps(rows.size // 2))
        own = candidate.steps(lags)

        def spread(others: list[Candidate]) -> np.floating:
            return np.mean([(other.steps(lags) - own) ** 2 for other in others])

        moved, expected = (BLOCKS - 1) * spread(self.refits), spread(self._drawn(PILOT, 1.0, 1.0, rng))
        widening = float(np.fmax(moved / expected, 1.0).clip(max=rows.size))
        if not (hidden := _hidden_misfit(candidate)):
            return widening, 1.0
        large = 1e4  # a stretch at which the coefficients make all of the spread
        of_coefficients = spread(self._drawn(4 * PILOT, widening, large, rng)) / large
        return widening, float(np.fmax(hidden / of_coefficients, 1.0))

    def _drawn(
        self, count: int, widening: float, stretch: float, rng: np.random.Generator
    ) -> list[Candidate]:
        each = [drawn_near(trial, widening, count, rng, stretch) for trial in self.candidate.trials]
        return [type(self.candidate)(self.candidate.rows, list(trials)) for trials in zip(*each, strict=True)]


def _hidden_misfit(candidate: Candidate) -> float:
    """The variance that a misfit leaves in the scaled gains of inputs that move together.

    A fit uses the little that sets such inputs apart to follow backlash or a load as well. It does so in every block,
    so the refits agree. As much may have been taken up in that way as is left in the simulation's errors.
    """
    rows = candidate.rows
    if not rows.together.any():
        return 0.0
    errors = candidate.simulation_errors()
    white = np.diff(errors).var(axis=(1, 2), where=rows.scored[..., 1:]) / 2
    misfit = np.maximum(errors.var(axis=(1, 2), where=rows.scored) - white, 0.0)
    return float(misfit.mean() / (1 - rows.shared.max()))


class Ranking(NamedTuple):
    """All candidates, heaviest first, and the size of each output's held-out errors under the pool's mean.

    `in_shape` has those errors (rows, ny) of the records end to end, in the data's units and less each block's mean.
    """

    weighed: list[Weighed]
    errors: np.ndarray | None
    in_a_loop: bool
    in_shape: np.ndarray | None = None

    @property
    def members(self) -> list[Weighed]:
        return [own for own in self.weighed if own.weight]


def rank(rows: Rows, feedback: Feedback, channels: Channels) -> Ranking:
    candidates = candidates_for(rows, feedback)
    models = [candidate.model(channels) for candidate in candidates]
    simulates = len(rows.u) > 0
    tests = in_threads(held_out, candidates) if simulates else []
    scores = np.array([own.score for own in candidates])
    sizes = np.array([root_mean_squares(test.errors) for test in tests])
    in_shape = np.array([root_mean_squares(test.in_shape) for test in tests])
    in_a_loop = bool(feedback.found.any()) or simulates and _only_a_loop_explains(scores, sizes, rows)
    weights = weights_of(
        scores,
        np.array([candidate.price for candidate in candidates]),
        in_shape if simulates and not in_a_loop else None,
        np.array([still_to_come(model, rows.size, rows.scaling.scale) for model in models]),
    )
    refits = [test.refits for test in tests] or [[] for _ in candidates]
    weighed = sorted(map(Weighed, candidates, models, weights.tolist(), refits), key=lambda own: -own.weight)
    if not simulates:
        return Ranking(weighed, None, in_a_loop)
    errors = root_mean_squares(np.tensordot(weights, [test.errors for test in tests], 1))
    mean, scale = (
        np.tensordot(weights, [test.in_shape for test in tests], 1),
        rows.scaling.scale[: len(errors)],
    )
    by_row = np.vstack([mean[:, index, :length].T for index, length in enumerate(rows.lengths)])
    return Ranking(weighed, np.nan_to_num(errors) * scale, in_a_loop, by_row * scale)


def _only_a_loop_explains(scores: np.ndarray, sizes: np.ndarray, rows: Rows) -> bool:
    """Whether only plants that run away on their own predict the record well, so that something must have held them."""
    is_tame = ~(sizes > RUNAWAY).any(axis=1)
    return bool(scores[is_tame].min(initial=np.inf) - scores.min() > INSTABILITY * rows.values.sum())
