"""Predictions, simulations and forecasts, with bands that hold both the parameters' spread and the noise."""

import math
import warnings
from collections.abc import Callable, Sequence, Sized
from functools import partial
from typing import Any

import numpy as np

from ..core.fitted import Fitted
from ..core.observations import StudentNoise
from ..data.channels import Clock, channel_names, default_names, positions, require_same_step
from ..data.missing import has_gaps
from ..data.record import MAX_CHANNELS, Data, as_signal, matched, require_finite
from ..errors import DataError, SysIdWarning, require_count, require_number
from ..inference.posterior import Posterior, sample_of
from ..readers.index import index_of, require_even
from ..readers.request import ONLY_LISTED
from ..search.nonlinear.blend import Blend
from .bands import Band, summarize
from .linear import as_linear, beyond_the_record, steady_point
from .runs import run_each, short_start_note, start_up_of, without_its_faults

DRAWS, FEWEST_DRAWS = 200, 10
MAX_STORED = 10**7  # predictions held at once. A long record gets fewer draws
NONLINEAR_RUNS = 40  # a nonlinear free run goes row by row
MAX_STEPS = 10**6


def predict(posterior: Posterior, data: Data, horizon: int = 1, level: float = 0.9) -> Band:
    """Predict each row of a record from the rows before it, with a band for the parameters and the noise.

    Parameters
    ----------
    posterior
        The result of a fit.
    data
        The record.
    horizon
        Row t is predicted from the outputs up to row t - `horizon`, and the inputs up to row t.
    level
        The band's probability at each row.

    Returns
    -------
    Band
        `mean`, `lower` and `upper` are (N, ny), in the outputs' units.
    """
    return _over_record(posterior, data, require_count("horizon", horizon, 1), level)


def simulate(posterior: Posterior, data: Data | None = None, level: float = 0.9, *, u: Any = None) -> Band:
    """The free run that a record's inputs or planned ones drive, with a band for the parameters and the noise.

    Parameters
    ----------
    posterior
        The result of a fit.
    data
        The record. Only the first rows of its outputs are used, for the initial state.
    level
        The band's probability at each row.
    u
        Planned inputs (N, nu), in place of a record. The plant then starts steady at their first row.

    Returns
    -------
    Band
        `mean`, `lower` and `upper` are (N, ny), in the outputs' units.
    """
    if (data is None) == (u is None):
        raise ValueError("Give either a record as `data`, or planned inputs as `u`.")
    if data is not None:
        return _over_record(posterior, data, None, level)
    fitted, level = sample_of(posterior).problem.records[0], require_number("level", level, 0, 1)
    if not fitted.nu:
        raise DataError("The model has no inputs, so `u` cannot drive it. Use bs.forecast.")
    u = _given_inputs("u", u, fitted, fitted, None)
    return _continued(
        posterior, partial(_steady_history, u[0]), fitted, u, level, np.random.default_rng(0), []
    )


def _steady_history(u: np.ndarray, model: Fitted) -> Data:
    y, u = (np.tile(levels, (max(model.initial_rows, MAX_CHANNELS), 1)) for levels in steady_point(model, u))
    return Data(y, u, missing=ONLY_LISTED)


def forecast(
    posterior: Posterior,
    history: Data,
    future_u: Any = None,
    *,
    steps: int | None = None,
    level: float = 0.9,
    seed: int = 0,
) -> Band:
    """Predict the rows that follow a record, with a band for the parameters and the noise.

    Parameters
    ----------
    posterior
        The result of a fit.
    history
        The record so far.
    future_u
        The inputs to come, (steps, nu). Row 0 is the first row after `history`.
    steps
        How many rows to predict, for a model without inputs.
    level
        The band's probability at each row.
    seed
        Only a nonlinear model uses it, since its noise has to be simulated.

    Returns
    -------
    Band
        `mean`, `lower` and `upper` are (steps, ny), in the outputs' units.
    """
    history, level, notes = _checked(posterior, history, level)
    rng = np.random.default_rng(require_count("seed", seed))
    u = _future_inputs(posterior.records[0], history, future_u, steps)
    if len(history) < (needed := max(sample_of(posterior).problem.design.structure.memory, 1)):
        raise DataError(f"The model reads {needed} past rows, but `history` has {len(history)}. Give more.")
    return _continued(posterior, lambda _: history, history, u, level, rng, notes, "forecast")


def _continued(
    posterior: Posterior,
    history_of: Callable[[Fitted], Data],
    like: Data,
    u: np.ndarray,
    level: float,
    rng: np.random.Generator,
    notes: list[str],
    kind: str = "simulation",
) -> Band:
    """Each draw goes on from its own history, which has the channels of the record `like`."""
    models = _models(posterior, len(u) * like.ny)
    notes += _warned_of_range(models[0], u, stacklevel=4)
    with warnings.catch_warnings(), np.errstate(over="ignore", invalid="ignore"):
        warnings.simplefilter("ignore", SysIdWarning)  # the record's labels have been checked
        means, variances = np.stack(
            [model.continuation(history_of(model), u, rng) for model in models], axis=1
        )
        deviations = np.sqrt(variances + _missed_variance(posterior, models, len(u), len(u)))
    return _band(posterior, like, models, (means, deviations), level, kind, None, notes)


def _over_record(posterior: Posterior, data: Data, horizon: int | None, level: float) -> Band:
    data, level, notes = _checked(posterior, data, level)
    start = start_up_of(posterior, data)
    is_quick = horizon or as_linear(posterior.map())
    models = _models(posterior, data.y.size, DRAWS if is_quick else NONLINEAR_RUNS)
    if horizon is None:
        notes += _warned_of_range(models[0], data.u, stacklevel=4)
    means, variances = np.empty((2, len(models), *data.y.shape))
    with warnings.catch_warnings(), np.errstate(over="ignore", invalid="ignore"):
        warnings.simplefilter("ignore", SysIdWarning)  # instability is reported once, for all draws
        is_known = models[0].noise_variance(1, horizon) is not None
        if not is_known:
            variances[:] = _own_variance(posterior, horizon)
            notes.append(
                "The noise's share of the band is estimated from the MAP's errors on the fitted record."
            )
        for i, run in enumerate(run_each(models, data, horizon, start)):
            means[i] = run.mean
            if is_known:
                variances[i] = models[i].noise_variance(len(data), horizon)
            if run.gaps:
                variances[i] += np.maximum(run.gaps.variance, 0)
        deviations = np.sqrt(variances + _missed_variance(posterior, models, len(data), horizon))
    kind = "simulation" if horizon is None else f"{'one' if horizon == 1 else horizon}-step prediction"
    return _band(posterior, data, models, (means, deviations), level, kind, start, notes)


def _warned_of_range(model: Fitted, u: np.ndarray, stacklevel: int) -> list[str]:
    for message in (notes := beyond_the_record(model, u)):
        warnings.warn(message, SysIdWarning, stacklevel=stacklevel)
    return notes


def _missed_variance(
    posterior: Posterior, models: Sequence[Fitted], rows: int, horizon: int | None
) -> np.ndarray:
    """(rows, ny): by how much the errors in simulating held-out blocks exceeded what the draws' noise explains.

    A prediction gets the share of that which its own variance has grown towards a free run's.
    """
    pool, ny = sample_of(posterior).pool, posterior.records[0].ny
    if pool is None or pool.errors is None:
        return np.zeros((rows, ny))
    far, some = max(max(map(len, posterior.records)) // 10, 2), models[:: 1 + len(models) // 10]
    own = np.median(np.array([model.noise_variance(far, None) for model in some]), axis=0)
    missed = np.nan_to_num(np.maximum(pool.errors**2 - own[-1], 0.0))
    if horizon is None:
        return np.broadcast_to(missed, (rows, ny))
    grown = np.nan_to_num((own - own[0]) / (own[-1] - own[0]), nan=1.0)
    return missed * grown[np.minimum(np.arange(rows), min(horizon, far) - 1)]


def _own_variance(posterior: Posterior, horizon: int | None) -> np.ndarray:
    """The MAP's mean squared error at this horizon, on the records that it was fitted to."""
    model, records = posterior.map(), sample_of(posterior).problem.cleaned
    errors = [(r.y - model.run(r, horizon=horizon).mean)[model.initial_rows :] for r in records]
    return np.maximum(np.nanmean(np.concatenate(errors) ** 2, axis=0), np.diag(np.asarray(model.noise_cov)))


def _band(
    posterior: Posterior,
    data: Data,
    models: Sequence[Fitted],
    runs: Any,
    level: float,
    kind: str,
    start: int | None,
    notes: list[str],
) -> Band:
    """`runs` holds the draws' means, and the deviations of their noise. `start` is None if they follow `data`."""
    unstable = float(np.mean([model.diverges for model in models]))
    runs_freely = kind in ("simulation", "forecast")
    sample, (means, deviations), df = sample_of(posterior), runs, None
    params, observation = sample.draws.spread_out(len(models)).params, sample.problem.observation
    if isinstance(observation, StudentNoise) and _misses_one_innovation(
        models[0], data, kind, means.shape[1]
    ):
        scales = np.linalg.norm(observation.root(params), axis=-1) * sample.problem.output_scale
        deviations, df = np.broadcast_to(scales[:, None], means.shape), params["noise_df"]
    is_blend = bool(sample.pool and isinstance(sample.pool.mean, Blend))
    centre = "median" if runs_freely and unstable else "guarded" if is_blend else "mean"
    mean, lower, upper = summarize(means, deviations, level, centre=centre, df=df)
    if unstable and runs_freely:
        notes.append(
            f"{unstable:.1%} of the draws are unstable and diverge in a free run. They widen the band, and "
            "`mean` is the draws' median. Judge an unstable plant by `predict`."
        )
        warnings.warn(notes[-1], SysIdWarning, stacklevel=4)
    if not posterior.diagnostics.converged:
        notes.append("The draws have not passed their checks, so the band may be too narrow.")
    if not math.isclose(data.dt, fitted_dt := posterior.records[0].dt, rel_tol=1e-3):
        notes.append(f"The record has dt = {data.dt:g}, but the model was fitted at dt = {fitted_dt:g}.")
    if start is not None:
        notes += short_start_note(posterior.map(), start)
    coverage = None
    if start is not None and len(data) > start:
        counts = (~np.isnan(data.y[start:])).sum(axis=0)
        inside = ((lower <= data.y) & (data.y <= upper))[start:].sum(axis=0)
        coverage = inside / np.where(counts, counts, np.nan)
    return Band(
        mean, lower, upper, level, kind, data.output_names, coverage, start or 0, unstable, tuple(notes)
    )


def _misses_one_innovation(model: Fitted, data: Data, kind: str, rows: int) -> bool:
    """Whether no more than that stands between a prediction and its output."""
    if kind == "one-step prediction" and not has_gaps([data]):
        return True
    variance = model.noise_variance(rows, None)
    return variance is not None and bool((variance == variance[0]).all())


def _models(posterior: Posterior, size: int, most: int = DRAWS) -> Sequence[Fitted]:
    return posterior.models(max(min(most, MAX_STORED // size), FEWEST_DRAWS))


def _checked(posterior: Posterior, data: Data, level: float) -> tuple[Data, float, list[str]]:
    sample_of(posterior)
    data, level = matched(data, posterior.records[0]._channels), require_number("level", level, 0, 1)
    data, notes = without_its_faults(posterior, data)
    return data, level, notes


def _future_inputs(fitted: Data, history: Data, future_u: Any, steps: int | None) -> np.ndarray:
    nu = history.nu
    if not nu:
        if steps is not None and future_u is not None:
            raise DataError("The model has no inputs. Leave out `future_u`, and give only `steps`.")
        return np.zeros((require_count("steps", future_u if steps is None else steps, 1, MAX_STEPS), 0))
    if future_u is None or np.isscalar(future_u) or getattr(future_u, "ndim", 1) == 0:
        raise DataError(
            f"The model has inputs {list(history.input_names)}, and the forecast depends on them. Give "
            f"`future_u` with shape (steps, {nu})."
        )
    return _given_inputs("future_u", future_u, fitted, history, steps)


def _given_inputs(name: str, given: Any, fitted: Data, history: Data, steps: int | None) -> np.ndarray:
    """In the model's order."""
    nu = history.nu
    if isinstance(given, Sized) and getattr(given, "ndim", 1) > 0 and len(given) > MAX_STEPS:
        raise DataError(
            f"`{name}` has {len(given):,} rows, and a forecast's limit is {MAX_STEPS:,}. Give fewer."
        )
    u = as_signal(name, given)
    rows = len(u) if steps is None else require_count("steps", steps, 1, MAX_STEPS)
    if u.shape != (rows, nu):
        raise DataError(f"`{name}` has shape {u.shape}. Give one row for each step: shape ({rows}, {nu}).")
    names = channel_names("input", None, nu, given)
    require_finite(name, u, names)
    # `history` is already in the model's order, and may have names where the fit had none.
    owner = fitted if history.input_names == default_names("input", nu) else history
    if step := require_even(index_of(given), f"`{name}`", "Give a row for every step."):
        clock = fitted._channels.clock
        if clock and clock.index_step or fitted.time_unit == "s":
            channels = fitted._channels._replace(dt=step, clock=Clock(True, step))
            require_same_step(channels, fitted._channels, f"`{name}`", "the model")
    return u[:, positions(names, owner.input_names, "input", f"`{name}`", "the model")]
