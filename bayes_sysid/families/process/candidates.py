"""The search among process models: output by output, and for each the shape of one path at a time."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import special

from ...cleaning.chance import DECISIVE
from ...core.protocols import Dims, Params
from ...least_squares.candidate import (
    FOLLOWED,
    SLOW,
    Candidate,
    apart_cost,
    noise_cost,
    noise_hint,
    parameter_cost,
    same_fit,
)
from ...least_squares.descent import (
    FEW_STEPS,
    Trial,
    best_descent,
    covariance,
    descend,
    first_noise,
    trial_at,
)
from ...least_squares.rows import Rows
from ...runtime.threads import in_threads
from .form import DAMPING, DEAD_TIME, FIRST_GAP, FREQUENCY, LAG_SUM, SECOND_GAP, SPAN, PathForm, Shape
from .pairs import paired_guesses
from .paths import MAX_LAGS, path_in_words
from .prior import params_of
from .sampled import Sampled, Times, sampled
from .starts import grid_guesses
from .structure import ProcessModel

PLAIN = (Shape(1), Shape(2), Shape(2, underdamped=True), Shape(0, integrator=True), Shape(1, integrator=True))
LAG_WEIGHTS = (0.1, 0.4, 0.4, 0.1)  # of each number of lags
UNUSUAL = 0.1  # the weight of a further part, or of no path at all


class ProcessCandidate(Candidate):
    family = "process"

    @cached_property
    def shapes(self) -> list[tuple[Shape | None, ...]]:
        return [_form(trial).shapes for trial in self.trials]

    @property
    def table(self) -> np.ndarray:
        """(ny, nu, 6): each path's parameters."""
        return np.array([_form(trial).table(trial.x) for trial in self.trials])

    @cached_property
    def structure(self) -> ProcessModel:
        arguments = {}
        for name in Shape._fields:
            table = [
                [getattr(s, name, None if name == "lags" else False) for s in row] for row in self.shapes
            ]
            arguments[name] = table[0][0] if len({entry for row in table for entry in row}) == 1 else table
        return ProcessModel(**arguments)

    @cached_property
    def cost(self) -> float:
        errors = np.vstack([trial.errors for trial in self.trials])
        return float(self.rows.values @ np.log(np.diag(np.linalg.cholesky(covariance(errors, self.rows)))))

    @property
    def penalty(self) -> float:
        return sum(map(_penalty, self.trials)) + apart_cost(self.rows)

    @property
    def price(self) -> float:
        return sum(price_of(shape) for row in self.shapes for shape in row)

    @property
    def starts_at_rest(self) -> bool:
        """Otherwise `fit` holds its lags steady by itself, and lets an integrator be out of balance."""
        return self.rows.has_baseline

    @property
    def whole_rows(self) -> tuple[int, ...]:
        """Each input's shortest dead time."""
        present = np.array([[bool(shape) for shape in row] for row in self.shapes])
        shortest = np.where(present, self.table[..., DEAD_TIME], np.inf).min(axis=0)
        return tuple(np.where(present.any(axis=0), shortest, 0).astype(int).tolist())

    @property
    def longest_delay(self) -> float:
        return float(self.table[..., DEAD_TIME].max())

    def name_beside(self, other: Candidate, outputs: Sequence[str], inputs: Sequence[str]) -> str:
        """If they differ in one of several paths, that path."""
        if not isinstance(other, ProcessCandidate):
            return self.name
        places = list(np.ndindex(len(outputs), len(inputs)))
        apart = [(i, j) for i, j in places if self.shapes[i][j] != other.shapes[i][j]]
        if len(places) == 1 or len(apart) != 1:
            return self.name
        i, j = apart[0]
        shape = self.shapes[i][j]
        return f"the same with {path_in_words(*shape) if shape else 'no path'} from {inputs[j]!r} to {outputs[i]!r}"

    def hint(self, dt: float) -> Params:
        paths = self.structure.paths(Dims(len(self.rows.y), len(self.rows.u)))
        x = self.table[paths.output, paths.source].T
        values = {
            "dead_time": x[DEAD_TIME] * dt,
            "lag_sum": np.exp(x[LAG_SUM]) * dt,
            "lag_gaps": np.exp(x[[FIRST_GAP, SECOND_GAP]]).T,
            "natural_frequency": np.exp(x[FREQUENCY]) / dt,
            "damping": special.expit(x[DAMPING]),
        }
        return params_of(values, paths) | noise_hint(self.trials, ProcessModel.disturbance_zeros)

    def template(self, dims: Dims) -> tuple[Sampled, np.ndarray]:
        paths, lags, gains, zeros, ramps = self.structure.paths(dims), [], [], [], []
        for trial in self.trials:
            form, table = _form(trial), _form(trial).table(trial.x)
            parts = form.split(trial.rows, trial.coefficients)
            for (j, shape), own in zip(form.paths, parts, strict=True):
                lags.append(np.pad(shape.real_times(table[j]), (0, MAX_LAGS - shape.real_lags)))
                gains.append(own[0])
                zeros += list(own[1 : 1 + shape.zero])
            if any(shape.integrator for _, shape in form.paths):
                ramps.append(trial.coefficients[sum(map(len, parts))])
        x = self.table[paths.output, paths.source].T
        pair = np.exp(x[FREQUENCY]) * paths.underdamped, special.expit(x[DAMPING]) * paths.underdamped
        times = Times(np.array(lags), x[DEAD_TIME], *pair, np.full(len(paths), SPAN))
        return sampled(times, paths), np.array([*gains, *zeros, *ramps])

    def steps(self, lags: int) -> np.ndarray:
        ones = np.ones((len(self.rows.u), lags))
        return np.stack([_form(t).responses(t.rows, t.x, t.coefficients, ones).T for t in self.trials], 1)


def price_of(shape: Shape | None) -> float:
    """-ln of a path's weight. A third lag and a zero can mimic any drift, so each unusual part must earn its place."""
    if shape is None:
        return -math.log(UNUSUAL)
    parts = shape.zero, shape.integrator, shape.underdamped
    return -math.log(
        (1 - UNUSUAL)
        * LAG_WEIGHTS[shape.lags]
        * math.prod(UNUSUAL if part else 1 - UNUSUAL for part in parts)
    )


def process_candidates(rows: Rows, found: list[list[Trial]]) -> list[ProcessCandidate]:
    """From what `output_trials` `found` for each output: the best, with white noise too, and its near rivals."""
    best = [trials[0] for trials in found]
    white = [descend(trial_at(t.form, t.rows, t.x, first_noise(1, False))) for t in best]
    plain = in_threads(_plain_fit, map(rows.output, range(len(best))))
    slow = [best_descent([trial_at(t.form, t.rows, t.x, np.array([s])) for s in SLOW], 1) for t in plain]
    rivals = [
        [*best[:i], other, *best[i + 1 :]] for i, trials in enumerate(found) for other in trials[1:FOLLOWED]
    ]
    every = [
        trials
        for trials in (best, white, plain, slow, *rivals)
        if any(_form(trial).paths for trial in trials)
    ]
    return [ProcessCandidate(rows, trials) for trials in every]


def _plain_fit(rows: Rows) -> Trial:
    """Two lags on every path under white noise, from a search of its own, which no disturbance can have misled."""
    form, noise = PathForm((Shape(2),) * len(rows.u)), first_noise(1, False)
    guesses = _guesses(form, rows)
    steady = best_descent([trial_at(form, replace(rows, steady=True), x, noise) for x in guesses])
    free = best_descent([trial_at(form, rows, x, noise) for x in (steady.x, *guesses)])
    return free if free.cost < steady.cost - rows.values[0] * math.log(2) else steady


def output_trials(rows: Rows) -> list[Trial]:
    """For one output: the best fit, and then those that differ from it in one path.

    A free start lets spare lags fit the first rows' noise or a drift, so it is allowed only if the record asks for it.
    """
    best, *others = _searched(replace(rows, steady=True))
    if rows.steady:
        return [best, *others]
    gained = best.cost - descend(trial_at(best.form, rows, best.x, best.noise)).cost
    return _searched(rows) if gained > parameter_cost(rows) * _states(best) else [best, *others]


def _searched(rows: Rows) -> list[Trial]:
    nu = len(rows.u)
    form, noise = PathForm((Shape(1),) * nu), first_noise(1, True)
    best = best_descent([trial_at(form, rows, x, noise) for x in _guesses(form, rows)], 1)
    if nu == 1:
        return sorted([*_of_each_shape(best), _with_path(best, 0, None)], key=_score)
    best, *modes = _apart(best) if rows.together.sum() > 1 else [best]
    for _ in range(3):
        before, rivals = _score(best), []
        for j in range(nu):
            options = sorted(_of_each_shape(_alone(best, j)), key=_score)[:2]
            joined = [best, *(_with_path(best, j, option) for option in options)]
            if not rows.together[j]:  # or another path could stand in for this one
                joined.append(_with_path(best, j, None))
            best, *others = _distinct(joined)
            rivals += others
        if _score(best) > before - DECISIVE:
            break
    return [best, *sorted([*modes, *_distinct([best, *rivals])[1:]], key=_score)]


def _apart(trial: Trial) -> list[Trial]:
    """The best few fits that differ in the paths of the two inputs that are most alike."""
    form, rows, table = _form(trial), trial.rows, _form(trial).table(trial.x)
    likeness = np.triu(np.abs(np.nan_to_num(np.corrcoef(np.vstack(rows.samples())[:, 1:].T))), 1)
    pair = list(np.unravel_index(likeness.argmax(), likeness.shape))
    effects = form.responses(rows, trial.x, trial.coefficients, rows.u)
    left, strongest = (
        rows.y[0] - np.delete(effects, pair, axis=0).sum(axis=0),
        effects[pair].std(axis=(1, 2)).argmax(),
    )
    form, starts = PathForm(tuple(Shape(1 + (j in pair)) for j in range(len(table)))), []
    for guess in paired_guesses(rows, left, (pair[0], pair[1]), table[pair[strongest], DEAD_TIME]):
        for own in (guess, guess[::-1]):
            table[pair] = own
            starts.append(descend(trial_at(form, rows, table[form.used], trial.noise), FEW_STEPS))
    ends = sorted([trial, *map(descend, sorted(starts, key=_score)[:FOLLOWED])], key=_score)
    return [end for k, end in enumerate(ends) if not any(same_fit(end, other) for other in ends[:k])]


def _of_each_shape(near: Trial) -> list[Trial]:
    """Fits of a single path. The plain shapes come first, and then those that extend the good ones."""
    rows, found = near.rows, {}
    for shape in PLAIN:
        form = PathForm((shape,))
        starts = [*_guesses(form, rows), *([near.x] if form == near.form else [])]
        found[shape] = best_descent([trial_at(form, rows, x, near.noise) for x in starts], 1)
    parents = list(found)
    while parents:
        parent = found[shape := parents.pop(0)]
        if _score(parent) < min(map(_score, found.values())) + DECISIVE + 0.02 * rows.values[0]:
            for larger, starts in _extended(shape, _form(parent).table(parent.x)[0]):
                form = PathForm((larger,))
                trial = best_descent([trial_at(form, rows, x[larger.used], parent.noise) for x in starts], 1)
                if larger not in found or trial.cost < found[larger].cost - 1:
                    found[larger] = trial
                    if trial.cost < parent.cost - 2:
                        parents.append(larger)
    return list(found.values())


def _extended(shape: Shape, x: np.ndarray) -> list[tuple[Shape, list[np.ndarray]]]:
    """The shapes with a zero, a lag or both more, and starts for each."""
    time = math.exp(x[LAG_SUM] if shape.real_lags else -x[FREQUENCY] if shape.lags else math.log(5))
    found = []
    if shape.lags and not shape.zero:  # an inverse response first passes for a dead time
        sooner = [x - np.eye(6)[DEAD_TIME] * share * min(x[DEAD_TIME], 2 * time) for share in (0.0, 0.5, 1.0)]
        found.append((shape._replace(zero=True), sooner))
    if shape.lags + shape.integrator < 3:
        starts = []
        for added in (time / 8, time / 2, 4 * time):
            start = x.copy()
            start[DEAD_TIME] -= min(added, x[DEAD_TIME]) * (added < time)
            start[LAG_SUM] = math.log(added + time * bool(shape.real_lags))
            if shape.real_lags:
                start[LAG_SUM + shape.real_lags] = math.log(max(time / added, added / time) - 1)
            starts.append(start)
        larger = shape._replace(lags=shape.lags + 1)
        found.append((larger, starts))
        if not shape.zero:
            found.append((larger._replace(zero=True), starts))
    return found


def _guesses(form: PathForm, rows: Rows) -> list[np.ndarray]:
    shape = form.shapes[0]
    assert shape
    paths = ProcessModel(**shape._asdict()).paths(Dims(1, len(rows.u)))
    tables = []
    for dead_time, time, damping in (g.T for g in grid_guesses(paths, rows.samples(), rows.size // 2)):
        gaps = np.full(len(time), math.log(2))
        tables.append(
            np.column_stack([dead_time, np.log(time), gaps, gaps, -np.log(time), special.logit(damping)])
        )
    if len(rows.u) > 1:  # the grid gives a weak path any dead time that suits the noise
        tables += [
            np.tile([0.5, np.log(rows.size / k), 1.0, 1.0, 0.0, 0.0], (len(rows.u), 1)) for k in (4, 16)
        ]
    return [table[form.used] for table in tables]


def _alone(trial: Trial, j: int) -> Trial:
    """Path j on what the other paths leave of the output."""
    form, rows = _form(trial), trial.rows
    others = np.delete(form.responses(rows, trial.x, trial.coefficients, rows.u), j, axis=0).sum(axis=0)
    rows = replace(rows, y=rows.y - np.take_along_axis(others[None], rows.last, axis=-1), u=rows.u[j : j + 1])
    own = PathForm(form.shapes[j : j + 1])
    return trial_at(own, rows, form.table(trial.x)[j : j + 1][own.used], trial.noise)


def _with_path(trial: Trial, j: int, path: Trial | None) -> Trial:
    """With path j replaced or left out, and all fitted again."""
    shapes, table = list(_form(trial).shapes), _form(trial).table(trial.x)
    shapes[j], table[j] = (_form(path).shapes[0], _form(path).table(path.x)[0]) if path else (None, 0.0)
    form = PathForm(tuple(shapes))
    return descend(trial_at(form, trial.rows, table[form.used], (path or trial).noise))


def _distinct(trials: list[Trial]) -> list[Trial]:
    """The best of each form, best first."""
    return sorted({t.form: t for t in sorted(trials, key=_score, reverse=True)}.values(), key=_score)


def _score(trial: Trial) -> float:
    return trial.cost + _penalty(trial) + sum(map(price_of, _form(trial).shapes))


def _penalty(trial: Trial) -> float:
    """Each path has a gain and a dead time, and a parameter for each further part. A free state costs a nat."""
    total = noise_cost(trial) + (0 if trial.rows.steady else _states(trial))
    for j, shape in _form(trial).paths:
        x, count = _form(trial).table(trial.x)[j], 2 + shape.lags + shape.integrator + shape.zero
        if shape.lags > 1 and np.abs(shape.rates(x)).max() > 1:
            count += 1  # a lag of less than a row only rounds off the response's first corner
        total += parameter_cost(trial.rows) * count
        total += math.log1p(x[DEAD_TIME] / SPAN)  # among many long dead times, some fit by chance
    return total


def _states(trial: Trial) -> int:
    return len(trial.rows.lengths) * sum(1 + shape.lags for _, shape in _form(trial).paths)


def _form(trial: Trial) -> PathForm:
    assert isinstance(trial.form, PathForm)
    return trial.form
