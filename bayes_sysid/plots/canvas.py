"""What all plots share: the grid of axes, the colours, and labels that stay plain text.

A long signal is drawn through the extremes of short stretches, which keeps its spikes. No plot changes `rcParams`.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.transforms import ScaledTranslation

# From the Okabe-Ito palette, which survives colour blindness. The dashes survive printing in grey.
BLUE, ORANGE, GREEN, RED, INK, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#222222", "#888888"
BAND: dict[str, Any] = {"color": BLUE, "alpha": 0.25, "linewidth": 0}
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
MAX_POINTS = 4000


def grid(
    ax: Any, rows: int, columns: int, *, size: tuple[float, float] = (7.5, 3.0), sharex: bool = True
) -> np.ndarray:
    """A (rows, columns) array of axes. `size` is that of one panel of a new figure."""
    if ax is None:
        from matplotlib import pyplot

        width = size[0] if columns == 1 else max(size[0], 3.9 * columns)
        height = size[1] + 0.6 if rows == 1 else 0.7 * size[1] * rows + 0.8
        ax = pyplot.figure(figsize=(width, height), layout="constrained")
    if isinstance(ax, FigureBase):
        axes = ax.subplots(rows, columns, sharex=sharex, squeeze=False)
    elif isinstance(ax, Axes) and rows * columns > 1 and (place := ax.get_subplotspec()) is not None:
        axes = np.asarray(place.subgridspec(rows, columns).subplots(sharex=sharex, squeeze=False))
        ax.remove()
    else:
        axes = np.asarray(ax, dtype=object)
        fits = axes.size == rows * columns and (axes.squeeze().ndim < 2 or axes.shape == (rows, columns))
        if not fits or not all(isinstance(one, Axes) for one in axes.flat):
            raise ValueError(
                f"This plot has {rows} x {columns} panels. As `ax`, give a Figure, one Axes from `subplots`, "
                f"or an array of Axes with shape ({rows}, {columns})."
            )
    for one in axes.flat:
        one.grid(True, color="#e3e3e3", linewidth=0.6)
        one.set_axisbelow(True)
        one.spines[["top", "right"]].set_visible(False)
        one.tick_params(labelsize="small")
    return axes.reshape(rows, columns)


def result(axes: np.ndarray) -> Any:
    return axes.item() if axes.size == 1 else axes


def with_unit(name: str, unit: str) -> str:
    return f"{name} [{unit}]" if unit else name


def label(ax: Axes, *, x: str = "", y: str = "", title: str = "") -> None:
    if x:
        ax.set_xlabel(x, **PLAIN)
    if y:
        ax.set_ylabel(y if len(y) <= 18 else y.replace(" [", "\n[", 1), **PLAIN)
    if title:
        ax.set_title(title, loc="left", fontsize="medium", **PLAIN)


def legend(axes: np.ndarray, *, columns: int = 5) -> None:
    """One legend above the first panel and its title, where it hides no data."""
    ax = axes.flat[0]
    lift = ScaledTranslation(0, (24 if ax.get_title("left") else 6) / 72, ax.figure.dpi_scale_trans)
    place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "bbox_transform": ax.transAxes + lift}
    spacing = {"borderaxespad": 0, "borderpad": 0, "columnspacing": 1.4}
    box = ax.legend(ncols=columns, frameon=False, fontsize="small", **place, **spacing)
    if axes.shape[1] > 1:  # it runs on over the next panel, so the layout must make room for its height only
        box.set_in_layout(False)
        ax.text(0, 1, " ", transform=ax.transAxes + lift, va="bottom")


def line(ax: Axes, x: np.ndarray, y: np.ndarray, **style: Any) -> None:
    """A long signal is drawn through the extremes of short stretches, so that no spike is lost."""
    if len(y) > MAX_POINTS:
        starts = _stretches(len(y))
        x, y = x[starts].repeat(2), np.column_stack(_extremes(y, y, starts)).ravel()
    missing = np.isnan(y)
    if missing.any():  # a line would not show a value that has no neighbour
        apart = missing | np.r_[False, x[1:] == x[:-1]]
        alone = ~missing & np.r_[True, missing[:-1]] & np.r_[apart[1:], True]
        style |= {"marker": ".", "markersize": 4, "markevery": alone.tolist()}
    ax.plot(x, y, **style)


def band(ax: Axes, x: np.ndarray, lower: np.ndarray, upper: np.ndarray, **style: Any) -> None:
    if len(x) > MAX_POINTS:
        starts = _stretches(len(x))
        x, (lower, upper) = x[starts], _extremes(lower, upper, starts)
    ax.fill_between(x, lower, upper, **BAND | style)


def _stretches(count: int) -> np.ndarray:
    return np.linspace(0, count, MAX_POINTS // 2, endpoint=False).astype(int)


def _extremes(lower: np.ndarray, upper: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.fmin.reduceat(lower, starts), np.fmax.reduceat(upper, starts)
