"""Plots of a linear posterior's responses, poles and zeros."""

from typing import Any

import numpy as np
from matplotlib.ticker import MultipleLocator

from ..certification.sets.confidence_set import ConfidenceSet
from ..checks.linear import require_linear_draws
from ..control.loop import ClosedLoop
from ..data.record import Data, matched
from ..data.spectrum import Spectrum
from ..errors import require_count, require_number
from ..inference.posterior import Posterior
from ..lti.arrays import as_array
from ..lti.model import Model
from .canvas import BLUE, GREEN, GREY, INK, ORANGE, RED, band, grid, label, legend, result, with_unit
from .empirical import overlay, shade_silence, spectra
from .signals import band_name, time_label

DRAWS = 200
MAX_LAGS = 2000
SEARCHED_FREQUENCIES = 48
OUTER: dict[str, Any] = {"color": RED, "alpha": 0.16, "zorder": 0.8}
ESTIMATES: dict[str, dict[str, Any]] = {
    "MAP": {"color": INK, "linewidth": 1.3},
    "MEP": {"color": ORANGE, "linewidth": 1.3, "linestyle": (0, (4, 3))},
    "single draw": {"color": GREEN, "linewidth": 1.2, "linestyle": ":"},
}


def bode(
    posterior: Posterior,
    *,
    frequencies: Any = None,
    level: float = 0.9,
    region: ConfidenceSet | None = None,
    spectrum: Spectrum | bool = False,
    seed: int = 0,
    ax: Any = None,
) -> Any:
    """Gain above phase for each output (rows) and input (columns), against radians per unit of time.

    Frequencies at which an input had next to no power are shaded.

    Parameters
    ----------
    posterior, level, region, seed, ax
        As in `step`.
    frequencies
        A vector, in radians per unit of time.
    spectrum
        The result of `bs.spectrum` to add as dots, or True for that of the fitted records.

    Notes
    -----
    What a model shows in a shaded range comes from its structure and its prior. Every phase is drawn within 180 degrees
    of the MAP's, so a band of nearly a full turn means that the phase is unknown. A searched confidence set has no band
    on the phase.
    """
    models, record = _estimates_and_draws(posterior, "A Bode plot", seed), posterior.records[0]
    level = require_number("level", level, 0, 1)
    chosen = _frequencies(posterior, models[0]) if frequencies is None else frequencies
    omega = np.sort(as_array("frequencies", chosen).ravel())
    if not omega.size or omega[0] <= 0:
        raise ValueError("`frequencies` must be above zero, since the axis is logarithmic.")
    response = np.array([model.frequency_response(omega) for model in models])
    gain = 20 * np.log10(np.maximum(np.abs(response), 1e-300))
    # A draw's phase is taken on the turn nearest to the MAP's, so that a band is never wider than one turn.
    angle = np.angle(response, deg=True)
    # A delay's own phase turns too fast to be unwrapped.
    late = np.degrees(omega[:, None, None] * record.dt * _onsets(models[0]))
    reference = np.unwrap(angle[0] + late, period=360, axis=0) - late
    phase = reference + (angle - reference + 180) % 360 - 180
    lines = phase[: len(ESTIMATES)]
    lines[:, 1:][np.abs(np.diff(lines + late, axis=1)) > 180] = np.nan  # a line breaks where it changes turn

    name, where, gains, phases = _region_name(region, record), omega, None, None
    if region:
        where, gains, phases = _bode_limits(region, omega, response[0], reference)
        name = f"{name} ({_kind(region, phases is not None)})"

    fitted, measured = spectra(posterior, spectrum)
    axes = grid(ax, 2 * record.ny, record.nu)
    for i, j in np.ndindex(record.ny, record.nu):
        for one, curves, limits in ((axes[2 * i, j], gain, gains), (axes[2 * i + 1, j], phase, phases)):
            if response[..., i, j].any():
                _curves(one, omega, curves[..., i, j], level, band_name(posterior, level))
            else:  # its gain in decibels is minus infinity
                one.text(0.5, 0.5, "no path", transform=one.transAxes, ha="center", va="center")
            if limits is not None:
                _outer_band(one, where, limits[..., i, j], name)
            one.set_xscale("log")
            one.grid(True, which="minor", axis="x", color="#f1f1f1", linewidth=0.5)
        if measured:
            overlay(axes[2 * i : 2 * i + 2, j], measured, (i, j), omega, reference[:, i, j])
        if fitted:
            shade_silence(axes[2 * i : 2 * i + 2, j], fitted, j, omega)
        span = np.ptp(axes[2 * i + 1, j].get_ylim())
        if span > 90:
            step = 45 * 2 ** np.ceil(np.log2(span / 270))
            axes[2 * i + 1, j].yaxis.set_major_locator(MultipleLocator(step))
        label(axes[2 * i, j], y="Gain [dB]", title=with_unit(_pair(record, i, j), _ratio(record, i, j)))
        label(axes[2 * i + 1, j], y="Phase [deg]")
    per = record.time_unit or ("sample" if record.dt == 1 else "unit of time")
    for one in axes[-1]:
        label(one, x=f"Frequency [rad/{per}]")
    legend(axes, columns=6)
    return result(axes)


def step(
    posterior: Posterior,
    *,
    lags: int | None = None,
    level: float = 0.9,
    region: ConfidenceSet | None = None,
    seed: int = 0,
    ax: Any = None,
) -> Any:
    """The response of each output (rows) to a unit step in each input (columns).

    Parameters
    ----------
    posterior
        That of a linear structure.
    lags
        How many rows of the response are drawn. By default it runs until it has settled.
    level
        The probability of the posterior's band at each point.
    region
        A confidence set, whose band is added. That holds at all points at once.
    seed
        It picks the single draw that is shown beside the MAP and the MEP.
    ax
        None for a new pyplot figure, a `Figure` to fill, one `Axes`, which is divided if there are several panels, or
        an array with one `Axes` for each panel.

    Returns
    -------
    Axes
        The `Axes` of a single panel, or a 2-D array of them. Every plot returns the same.
    """
    return _in_time(posterior, "step", lags, level, region, seed, ax)


def impulse(
    posterior: Posterior,
    *,
    lags: int | None = None,
    level: float = 0.9,
    region: ConfidenceSet | None = None,
    seed: int = 0,
    ax: Any = None,
) -> Any:
    """The response of each output (rows) to a unit sample, not divided by `dt`, in each input (columns).

    Parameters
    ----------
    posterior, lags, level, region, seed, ax
        As in `step`.
    """
    return _in_time(posterior, "impulse", lags, level, region, seed, ax)


def loop_step(loop: ClosedLoop, *, lags: int | None = None, level: float = 0.9, ax: Any = None) -> Any:
    """The response of each output (rows) of a `closed_loop` to a unit step in each setpoint (columns).

    Parameters
    ----------
    loop
        The result of `closed_loop`.
    lags, level, ax
        As in `step`.
    """
    if not isinstance(loop, ClosedLoop):
        raise ValueError(f"`loop` must be the result of `bs.closed_loop`, not {type(loop).__name__}.")
    (times, lower, median, upper), names = loop.step_band(lags, level), loop._record.output_names
    unstable = 1 - loop.stable_probability
    name = f"{100 * level:g}% band" + (
        f" of the stable loops ({100 * unstable:.3g}% are not)" if unstable else ""
    )
    axes = grid(ax, len(names), len(names), size=(7.5, 3.3))
    for (i, j), one in np.ndenumerate(axes):
        one.axhline(float(i == j), color=GREY, linewidth=0.6)
        one.plot(times, median[:, i, j], label="median", **ESTIMATES["MAP"])
        band(one, times, lower[:, i, j], upper[:, i, j], label=name)
        one.margins(x=0)
        label(one, y="Step response", title=f"setpoint of {names[j]} \N{RIGHTWARDS ARROW} {names[i]}")
    for one in axes[-1]:
        label(one, x=time_label(loop._record))
    legend(axes)
    return result(axes)


def poles_zeros(posterior: Posterior, *, ax: Any = None) -> Any:
    """The draws' poles and zeros in the z-plane, with the MAP's. The zeros are those of the whole system.

    Parameters
    ----------
    posterior, ax
        As in `step`.
    """
    models = require_linear_draws(posterior, DRAWS, "A plot of poles and zeros", inputs=False)
    best, axes = posterior.map(), grid(ax, 1, 1, size=(5.6, 5.2))
    one = axes.item()
    poles, zeros = np.concatenate([m.poles() for m in models]), np.concatenate([m.zeros() for m in models])
    circle = np.exp(1j * np.linspace(0, 2 * np.pi, 361))
    one.plot(circle.real, circle.imag, color=GREY, linewidth=0.9)
    for name, cloud, own, color, marker in (
        ("poles", poles, best.poles(), BLUE, "x"),
        ("zeros", zeros, best.zeros(), ORANGE, "o"),
    ):
        if cloud.size:
            one.plot(cloud.real, cloud.imag, ".", color=color, alpha=0.3, markersize=5, markeredgewidth=0)
            one.plot([], [], ".", color=color, label=f"{name} of {len(models)} draws")
            one.plot(
                own.real, own.imag, marker, color=INK, fillstyle="none", markersize=7, label=f"MAP {name}"
            )

    points = np.concatenate([poles, zeros])
    near = points[np.abs(points) < 2.5]
    left, right = np.quantile(np.append(near.real, 0), [0.005, 0.995])
    left, right = min(left, -1) - 0.1, max(right, 1) + 0.1
    top = max(np.quantile(np.append(np.abs(near.imag), 0), 0.99), 1) + 0.1
    one.set(xlim=(left, right), ylim=(-top, top), aspect="equal")
    hidden = np.mean((points.real < left) | (points.real > right) | (np.abs(points.imag) > top))
    title = f"{hidden:.0%} of the points lie outside the frame" if hidden >= 0.01 else ""
    label(one, x="Real part", y="Imaginary part", title=title)
    legend(axes, columns=2)
    return one


def _in_time(
    posterior: Posterior, kind: str, lags: int | None, level: float, region: Any, seed: int, ax: Any
) -> Any:
    models, record = _estimates_and_draws(posterior, f"The {kind} response", seed), posterior.records[0]
    level = require_number("level", level, 0, 1)
    with np.errstate(over="ignore", invalid="ignore"):
        lags = (
            _settling(posterior, models[0]) if lags is None else require_count("lags", lags, 2, 10 * MAX_LAGS)
        )
        responses = np.array([getattr(model, kind)(lags) for model in models])
    responses = np.clip(np.nan_to_num(responses, nan=np.inf), -1e150, 1e150)
    stable = [not model.diverges for model in models]
    unstable = 1 - np.mean(stable[len(ESTIMATES) :])
    name = band_name(posterior, level) + (f" ({100 * unstable:.3g}% unstable)" if unstable else "")
    outer, limits = _region_name(region, record), None
    if region:
        found = getattr(region, f"{kind}_band")(lags)
        outer, limits = f"{outer} ({_kind(region, found.exact)})", np.array(found[:2])
    axes = grid(ax, record.ny, record.nu, size=(7.5, 3.3))
    for i, j in np.ndindex(record.ny, record.nu):
        one: Any = axes[i, j]
        curves = responses[..., i, j]
        one.axhline(0, color=GREY, linewidth=0.6)
        _curves(one, np.arange(lags) * record.dt, curves, level, name, held=lags <= 150)
        if not all(stable):  # keep the typical draw readable
            reach, (low, high) = 4 * np.median(np.abs(curves).max(axis=1)), one.get_ylim()
            one.set_ylim(max(low, -reach), min(high, reach))
        if limits is not None:
            _outer_band(one, np.arange(lags) * record.dt, limits[..., i, j], outer, held=lags <= 150)
        quantity = with_unit(f"{kind.capitalize()} response", _ratio(record, i, j))
        label(one, y=quantity, title=_pair(record, i, j))
    for one in axes[-1]:
        label(one, x=time_label(record))
    legend(axes)
    return result(axes)


def _estimates_and_draws(posterior: Posterior, purpose: str, seed: int) -> list[Model]:
    draws = require_linear_draws(posterior, DRAWS, purpose)
    return [posterior.map(), posterior.mep(), posterior.draw(seed), *draws]


def _curves(
    ax: Any, x: np.ndarray, curves: np.ndarray, level: float, name: str, *, held: bool = False
) -> None:
    """`curves` are the three estimates' and then the draws'. `held` draws each sample as a stair."""
    for curve, (estimate, style) in zip(curves, ESTIMATES.items(), strict=False):
        ax.plot(x, curve, label=estimate, drawstyle="steps-post" if held else "default", **style)
    lower, upper = np.quantile(curves[len(ESTIMATES) :], [(1 - level) / 2, (1 + level) / 2], axis=0)
    band(ax, x, lower, upper, label=name, step="post" if held else None)
    ax.margins(x=0)


def _region_name(region: Any, record: Data) -> str:
    if region is None:
        return ""
    if not isinstance(region, ConfidenceSet):
        raise ValueError(f"`region` must be the result of `bs.confidence_set`, not {type(region).__name__}.")
    matched(record, region._model("map").channels)
    return f"{100 * region.confidence:g}% set"


def _kind(region: ConfidenceSet, exact: bool) -> str:
    return "numerical" if not exact else "guaranteed" if region.guarantee else "estimated"


def _bode_limits(
    region: ConfidenceSet, omega: np.ndarray, response: np.ndarray, phase: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Frequencies, and limits there on the gain in dB and on the phase, near the `phase` of the MAP's `response`.

    A search gives only the gain, and is slow, so it gets fewer frequencies.
    """
    phases = None
    if region._proved:
        centre, radius = region.frequency_band(omega)
        with np.errstate(divide="ignore", invalid="ignore"):
            turn = np.where(radius < np.abs(centre), np.degrees(np.arcsin(radius / np.abs(centre))), np.inf)
        phases = phase + np.angle(centre * response.conj(), deg=True) + np.array([-turn, turn])
    else:
        omega = omega[np.unique(np.linspace(0, len(omega) - 1, SEARCHED_FREQUENCIES).astype(int))]
    with np.errstate(divide="ignore"):
        return omega, 20 * np.log10(region.gain_band(omega)[:2]), phases


def _outer_band(ax: Any, x: np.ndarray, limits: np.ndarray, name: str, *, held: bool = False) -> None:
    """The frame grows to hold the band, but at most threefold. Where the band has no limit it leaves the frame."""
    low, high = ax.get_ylim()
    span, finite = high - low, limits[np.isfinite(limits)]
    low = max(min(low, finite.min(initial=low) - span / 30), low - span)
    high = min(max(high, finite.max(initial=high) + span / 30), high + span)
    lower, upper = np.clip(limits, low - span, high + span)
    band(ax, x, lower, upper, label=name, step="post" if held else None, **OUTER)
    ax.set_ylim(low, high)


def _frequencies(posterior: Posterior, model: Model) -> np.ndarray:
    """From a decade below the slowest pole, but not far below what the record can show, up to Nyquist."""
    poles = model.poles()
    slowest = np.abs(np.log(poles[(poles != 0) & (poles != 1)])).min(initial=np.pi)
    lowest = min(max(slowest / 10, 0.5 / max(map(len, posterior.records))), 0.01, 0.3 / model.order)
    return np.geomspace(lowest, np.pi, 400) / model.dt


def _onsets(model: Model) -> np.ndarray:
    """Each path's delay in rows."""
    return model.continuous.dead_times / model.dt if model.continuous else model.delayed.rows


def _settling(posterior: Posterior, model: Model) -> int:
    """Enough lags for the step response to settle, but no more than the record's length."""
    most = min(max(map(len, posterior.records)), MAX_LAGS)
    if model.continuous and not model.stable:  # long enough to show the ramp
        lags = np.abs(model.poles())
        return int(min(2 * model.delayed.longest + max(6 / (1 - lags[lags < 1].max(initial=0.0)), 20), most))
    if not model.stable:
        doubling = np.log(2) / max(np.log(np.abs(model.poles()).max()), 1e-9)
        return int(max(min(3 * doubling, most / 4), 20))
    steps = model.step(most)
    moving = (np.abs(steps - steps[-1]) > 0.02 * np.abs(steps).max(axis=0)).any(axis=(1, 2))
    settled = min(1.5 * np.flatnonzero(moving).max(initial=0), most)
    return int(max(settled, 20, model.delayed.longest + model.delayed.order // model.ny + 2))


def _pair(record: Data, output: int, source: int) -> str:
    return f"{record.input_names[source]} \N{RIGHTWARDS ARROW} {record.output_names[output]}"


def _ratio(record: Data, output: int, source: int) -> str:
    above, below = record.output_units[output], record.input_units[source]
    return f"{above} per {below}" if above and below else ""
