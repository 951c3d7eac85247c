"""What a record itself shows on a Bode plot: its frequency response, and where its input had no power."""

from typing import Any

import numpy as np

from ..checks.linear import source_of
from ..data.spectrum import Spectrum, spectrum
from ..errors import DataError
from ..inference.posterior import Posterior, sample_of
from .canvas import GREY

COHERENT = 0.5  # below this a dot is mostly noise, and is drawn faintly
MOST_ROWS = 200_000  # of each record


def spectra(posterior: Posterior, given: Any) -> tuple[Spectrum | None, Spectrum | None]:
    """That of the fitted records if they have one, and the one to overlay."""
    first = posterior.records[0]
    if not isinstance(given, Spectrum | bool):
        raise ValueError(
            f"`spectrum` must be True or the result of `bs.spectrum`, not {type(given).__name__}."
        )
    if isinstance(given, Spectrum) and (given.outputs, given.inputs) != (
        first.output_names,
        first.input_names,
    ):
        raise DataError(
            f"`spectrum` is from {list(given.inputs)} to {list(given.outputs)}, but the model is from "
            f"{list(first.input_names)} to {list(first.output_names)}. Give the record the same channels."
        )
    try:
        fitted = spectrum([record[:MOST_ROWS] for record in sample_of(source_of(posterior)).problem.cleaned])
    except DataError:  # too short, or an input that never moves
        if given is True:
            raise
        fitted = None
    return fitted, fitted if given is True else given or None


def overlay(
    axes: Any, measured: Spectrum, path: tuple[int, int], omega: np.ndarray, phase: np.ndarray
) -> None:
    """Dots on the axes of gain and phase, where the input had power. Each phase is on the turn nearest to `phase`."""
    (i, j), where = path, measured.frequencies
    response, near = measured.response[:, i, j], np.interp(where, omega, phase)
    values = (
        20 * np.log10(np.abs(response) + 1e-300),
        near + (np.angle(response, deg=True) - near + 180) % 360 - 180,
    )
    shown = measured.excited[:, j] & (omega[0] <= where) & (where <= omega[-1] * (1 + 1e-9))
    clear = measured.coherence[:, i] >= COHERENT
    for ax, heights in zip(axes, values, strict=True):
        ax.plot(
            where[shown & clear],
            heights[shown & clear],
            ".",
            color="#555555",
            markersize=4,
            label="the record",
        )
        limits = ax.get_ylim()
        ax.plot(where[shown & ~clear], heights[shown & ~clear], ".", color=GREY, markersize=3, alpha=0.3)
        ax.set_ylim(limits)


def shade_silence(axes: Any, fitted: Spectrum, source: int, omega: np.ndarray) -> None:
    silent = np.interp(omega, fitted.frequencies, ~fitted.excited[:, source]) > 0.5
    style = {"color": GREY, "alpha": 0.18, "linewidth": 0, "zorder": 0.5, "label": "no input power"}
    for ax in axes if silent.any() else ():
        ax.fill_between(omega, 0, 1, where=silent, transform=ax.get_xaxis_transform(), **style)
