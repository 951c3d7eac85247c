"""Plots of records, of predictions against them, and of what the predictions leave over."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..checks.predictive import predict, simulate
from ..checks.runs import without_its_faults
from ..checks.scores import fit_percent
from ..checks.whiteness import ResidualChecks, check_residuals
from ..data.missing import held
from ..data.record import Data, as_records, matched
from ..errors import SysIdWarning
from ..inference.posterior import Posterior, sample_of
from .canvas import BAND, BLUE, GREY, INK, RED, band, grid, label, legend, line, result, with_unit


def time_label(record: Data) -> str:
    return with_unit("Time", record.time_unit or ("samples" if record.dt == 1 else ""))


def band_name(posterior: Posterior, level: float) -> str:
    return f"{100 * level:g}% band" + (
        "" if posterior.diagnostics.converged else f", {posterior.diagnostics.state}"
    )


def data(data: Data | Sequence[Data] | Posterior, *, ax: Any = None) -> Any:
    """A record against time, with one panel for each output and then for each input.

    Parameters
    ----------
    data
        A record, a list of records that follow one another, or a posterior. The faults that a posterior set aside
        are marked.
    ax
        As in `step`.
    """
    records = data.records if isinstance(data, Posterior) else as_records(data)
    faults = data.faults if isinstance(data, Posterior) else []
    first = records[0]
    names = map(with_unit, first.output_names + first.input_names, first.output_units + first.input_units)
    axes = grid(ax, first.ny + first.nu, 1, size=(7.5, 2.3))
    for channel, (one, name) in enumerate(zip(axes.flat, names, strict=True)):
        start = 0
        for index, record in enumerate(records):
            time = (start + np.arange(len(record))) * first.dt
            if channel < first.ny:
                line(one, time, record.y[:, channel], color=INK, linewidth=0.9)
            else:
                held = record.u[:, channel - first.ny]
                line(one, time, held, color=BLUE, linewidth=0.9, drawstyle="steps-post")
            for kind, owner, own, rows in faults:
                if (owner, own) == (index, (first.output_names + first.input_names)[channel]):
                    _mark(one, time[rows], np.hstack([record.y[rows], record.u[rows]])[:, channel], kind)
            if start:
                one.axvline(time[0], color=GREY, linestyle=":")
            start += len(record)
        one.margins(x=0)
        label(one, y=name)
    label(axes[0, 0], title="Outputs" if first.ny > 1 else "Output")
    if first.nu:
        label(axes[first.ny, 0], title="Inputs" if first.nu > 1 else "Input")
    label(axes[-1, 0], x=time_label(first))
    if faults:
        legend(axes)
    return result(axes)


def prediction(
    posterior: Posterior,
    data: Data | None = None,
    *,
    horizon: int | None = 1,
    level: float = 0.9,
    ax: Any = None,
) -> Any:
    """Each measured output against its prediction or its simulation, with a band for the parameters and the noise.

    Parameters
    ----------
    posterior
        The result of a fit.
    data
        A record. By default it is the first that the posterior was fitted to.
    horizon
        How many rows ahead each prediction is. None gives the simulation.
    level, ax
        As in `step`.
    """
    sample_of(posterior)
    record = posterior.records[0] if data is None else matched(data, posterior.records[0]._channels)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SysIdWarning)  # the title says so
        ahead = simulate if horizon is None else partial(predict, horizon=horizon)
        found = ahead(posterior, record, level=level)
    logged, record = record, without_its_faults(posterior, record)[0]
    axes, time = grid(ax, record.ny, 1, size=(7.5, 3.3)), np.arange(len(record)) * record.dt
    for i, one in enumerate(axes.flat):
        y, start = record.y[:, i], found.start
        # A diverging run leaves the frame, so that the measurements stay readable.
        known = y[~np.isnan(y)] if not np.isnan(y).all() else found.mean[:, i]
        span = np.ptp(known) or abs(known[0]) or 1.0
        floor, ceiling = known.min() - span, known.max() + span
        mean, lower, upper = (
            np.clip(a[:, i], floor - span, ceiling + span) for a in (found.mean, found.lower, found.upper)
        )
        line(one, time, y, color=INK, linewidth=1.3, label="measured")
        line(one, time, mean, color=RED, linewidth=0.9, label=found.kind)
        band(one, time, lower, upper, label=band_name(posterior, level))
        if start:
            end = time[min(start, len(y) - 1)]
            one.axvspan(0, end, color=GREY, alpha=0.15, linewidth=0, label="sets the initial state")
        low, high = one.get_ylim()
        moved = (
            np.abs(np.diff(held(logged.y - record.y)[:, i], prepend=held(logged.y - record.y)[0, i]))
            > 1e-6 * span
        )
        if (rows := moved | np.isnan(y) & ~np.isnan(logged.y[:, i])).any():
            _mark(one, time[rows], np.clip(logged.y[rows, i], max(low, floor), min(high, ceiling)))
        one.set_ylim(max(low, floor), min(high, ceiling))
        one.margins(x=0)
        facts = []
        if found.coverage is not None and len(np.unique(y[start:][~np.isnan(y[start:])])) > 1:
            fit = fit_percent(y[start:], found.mean[start:, i])
            facts.append(f"Fit {fit:.1f}%" if fit > -1e4 else "Diverges")
            facts.append(f"band holds {found.coverage[i]:.0%} of rows")
        if horizon is None and found.unstable_share:
            facts.append(f"{found.unstable_share:.1%} of draws unstable")
        label(one, y=with_unit(record.output_names[i], record.output_units[i]), title=", ".join(facts))
    label(axes[-1, 0], x=time_label(record))
    legend(axes, columns=4)
    return result(axes)


def residuals(
    posterior: Any, data: Data | Sequence[Data] | None = None, *, lags: int | None = None, ax: Any = None
) -> Any:
    """For each output, the one-step errors' correlation with their own past and with each input's.

    Parameters
    ----------
    posterior, data, lags
        As in `check_residuals`. Its result may also take the place of the posterior.
    ax
        As in `step`.
    """
    checks = (
        posterior if isinstance(posterior, ResidualChecks) else check_residuals(posterior, data, lags=lags)
    )
    axes, lag = grid(ax, len(checks.outputs), 1 + len(checks.inputs)), np.arange(checks.lags + 1)
    for i, name in enumerate(checks.outputs):
        _stems(axes[i, 0], lag[1:], checks.autocorrelation[1:, i], checks.autocorrelation_band)
        label(axes[i, 0], y=f"Correlation, error of {name}" if len(axes) == 1 else f"Error of {name}")
        label(axes[i, 0], title=f"Autocorrelation ({_p(checks.whiteness_p[i])})")
        for j, source in enumerate(checks.inputs):
            band = checks.cross_correlation_band[i, j]
            _stems(axes[i, j + 1], lag, checks.cross_correlation[:, i, j], band)
            label(axes[i, j + 1], title=f"With {source} ({_p(checks.input_p[i, j])})")
    for one in axes[-1]:
        label(one, x="Lag [samples]")
    legend(axes)
    return result(axes)


def _mark(ax: Any, time: np.ndarray, values: np.ndarray, kind: str = "fault") -> None:
    size = 5 if len(time) < 50 else 2
    ax.plot(time, values, "x", color=RED, markersize=size, clip_on=False, label=f"{kind}, set aside")


def _stems(ax: Any, lags: np.ndarray, values: np.ndarray, width: float) -> None:
    colors = np.where(np.abs(values) > width, RED, INK)
    ax.axhspan(-width, width, label="99% band of a true model", **BAND)
    ax.axhline(0, color=GREY, linewidth=0.6)
    ax.vlines(lags, 0, values, colors=colors, linewidth=1)
    ax.scatter(lags, values, s=10, c=colors, zorder=3)
    ax.set_ylim(np.array([-1.25, 1.25]) * max(width, np.abs(values).max()))
    ax.locator_params(axis="x", integer=True, nbins=6)


def _p(value: float) -> str:
    return f"p = {value:.2g}" if value >= 0.001 else "p < 0.001"
