"""The report's pictures. They are drawn without pyplot, so no window opens and no backend is chosen."""

import base64
import io
import re
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ..checks.linear import curves_of
from ..checks.runs import has_free_run
from ..control.loop import ClosedLoop
from ..data.record import Data
from ..errors import SysIdWarning
from ..inference.posterior import Posterior
from .findings import Findings

MAX_ROWS = 20_000
MAX_PANELS = 18
WIDTH = 10.0  # inches


class Picture(NamedTuple):
    """`svg` is empty if the picture was left out, and the caption then says why."""

    svg: bytes
    caption: str
    columns: int = 1

    @property
    def source(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg).decode()}"


def pictures(findings: Findings, loop: ClosedLoop | None) -> dict[str, list[Picture]]:
    """The pictures of each section."""
    from .. import plots

    posterior = findings.posterior
    ny, nu = posterior.records[0].ny, posterior.records[0].nu
    found: dict[str, list[Picture]] = {"plant": [], "prediction": [], "frequency": [], "residuals": []}
    if findings.residuals:
        caption = "Correlations of the MAP's one-step errors on the fitted rows. Few should leave the band."
        found["residuals"].append(_draw(partial(plots.residuals, findings.residuals), ny, 1 + nu, caption))

    unseen = findings.held_out if findings.comparison else None
    record = unseen.record if unseen else max(posterior.records, key=len)
    first = max(min(unseen.start if unseen else 0, len(record) - MAX_ROWS // 2) - MAX_ROWS // 2, 0)
    first = first if len(record) > MAX_ROWS else 0
    shown, runs_free = record[first : first + MAX_ROWS], has_free_run(posterior)
    kind = "The plant's own simulation, from the inputs alone," if runs_free else "The one-step prediction"
    where = "the whole record" if len(shown) == len(record) else f"rows {first} to {first + len(shown) - 1}"
    split = (
        "Rows after the dashed line were not fitted."
        if unseen
        else "These rows were fitted, which flatters the model."
    )
    plot = partial(_record, posterior, shown, None if runs_free else 1, unseen and unseen.start - first)
    found["prediction"].append(_draw(plot, ny, 1, f"{kind} of {where}. {split}"))

    if count := len(curves_of(posterior.map())):
        caption = (
            "What each nonlinear block makes of its argument. Marks show the levels that an input visited."
        )
        found["plant"].append(_draw(partial(plots.curves, posterior), count, 1, caption, panel=3.0))
    if nu and findings.linear:
        step, bode = (partial(plot, posterior, seed=findings.seed) for plot in (plots.step, plots.bode))
        caption = "Step response. The bands hold at each point, not jointly."
        found["plant"].append(_draw(step, ny, nu, caption))
        found["frequency"].append(
            _draw(bode, 2 * ny, nu, "Frequency response. Where it is shaded, the input had next to no power.")
        )
    if loop and loop.stable.any():
        caption = "The closed loop's response to a unit step in the setpoint, with no noise and no limit on the input."
        found["control"] = [_draw(partial(plots.loop_step, loop), ny, ny, caption)]
    return found


def _record(posterior: Posterior, record: Data, horizon: int | None, unseen: int | None, ax: Any) -> None:
    """Without the plot's own scores, which are of all these rows and not of the held-out ones."""
    from .. import plots

    plots.prediction(posterior, record, horizon=horizon, ax=ax)
    for axes in ax.axes:
        for place in ("left", "center"):
            axes.set_title("", loc=place)
        if unseen is not None:
            axes.axvline(unseen * record.dt, color="black", linestyle="--", linewidth=0.8)


def _draw(plot: Callable[..., Any], rows: int, columns: int, caption: str, panel: float = 1.9) -> Picture:
    """`panel` is each row's height in inches."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    if rows * columns > MAX_PANELS:
        return Picture(b"", f"A picture of {rows * columns} panels is left out. bs.plots can draw it.")
    # Fixed margins and plain ticks halve the time: a layout engine draws twice, and typesetting is slow.
    above, below = 0.75 if columns == 1 else 0.9, 0.55
    height, buffer = above + below + panel * rows, io.BytesIO()
    figure = Figure(figsize=(WIDTH, height))
    figure.set_layout_engine("none")
    try:
        with warnings.catch_warnings(), rc_context({"svg.fonttype": "none", "svg.hashsalt": "report"}):
            warnings.filterwarnings("ignore", "Glyph", UserWarning)  # the browser's fonts draw the text
            plot(ax=figure)
            figure.subplots_adjust(0.1, below / height, 0.98, 1 - above / height, 0.13 * columns, 0.3)
            for axes in figure.axes:
                if axes.get_xscale() == "log":
                    axes.minorticks_off()
                    axes.xaxis.set_major_formatter("{x:g}")
            figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    except (ValueError, ArithmeticError) as error:  # a picture is not worth losing a fit for
        message = f"A picture is left out of the report: {error}"
        warnings.warn(message, SysIdWarning, stacklevel=2)
        return Picture(b"", message)
    svg = re.sub(rb"[\x00-\x08\x0b-\x1f]", b"", buffer.getvalue())  # XML forbids these
    return Picture(svg, caption, columns)
