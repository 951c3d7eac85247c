"""The report's section on a controller: its settings, and the loop that it closes."""

from typing import Any, NamedTuple

from ..control.dynamics import spread
from ..control.loop import ClosedLoop, closed_loop
from ..control.pid import PID, Tuning, claim_in_words, noise_in_words, settings_in_words
from ..control.tuning import tuned
from .findings import Findings

LOOP_DRAWS = 40
MOST_STATES = 400  # a loop's step response has one for each row of dead time


class Control(NamedTuple):
    """Without `lines` there is no section."""

    lines: list[str]
    settings: dict[str, dict[str, str]] = {}
    loop: ClosedLoop | None = None


def control_section(findings: Findings, controller: Any) -> Control:
    """Without a `controller`, a single loop is tuned."""
    posterior, record = findings.posterior, findings.posterior.records[0]
    if controller is None:
        if not record.nu:
            return Control([])
        if reason := _why_not_tuned(findings):
            return Control([reason])
        try:
            controller = tuned(posterior, derivative=True, verdict=findings.verdict)
        except ValueError as error:
            return Control([str(error)])
        if not controller.gain:
            return Control([controller.warnings[0]])

    loop, lines = closed_loop(posterior, controller, draws=LOOP_DRAWS), []
    settings: dict[str, dict[str, str]] = {}
    if isinstance(controller, PID):
        for title, forms in settings_in_words(controller, record).items():
            settings |= {f"{title}, {form}": values for form, values in forms.items()}
    for name, gain, phase in zip(loop.inputs, loop.gain_margin_db.T, loop.phase_margin_deg.T, strict=True):
        lines.append(
            f"At {name!r} the gain margin is {spread(gain)} dB, and the phase margin {spread(phase)} degrees."
        )
    if not isinstance(controller, Tuning):
        stable = f"The loop is stable for {loop.stable_probability:.0%} of {len(loop.stable)} draws."
        return Control(
            [*lines, f"{stable} Its peak sensitivity is {spread(loop.peak_sensitivity)}.", *loop.notes],
            settings,
            loop,
        )
    lines += [noise_in_words(controller, k) for k in range(len(controller.loops))]
    said = " ".join(findings.verdict.reasons)
    cautions = [
        text for text in controller.warnings if text.partition(". ")[2] not in said or ". " not in text
    ]
    if findings.verdict.level != "good":
        cautions.append("The model has failed a check above, so this controller may not suit the plant.")
    return Control([*lines, *claim_in_words(controller), *cautions], settings, loop)


def _why_not_tuned(findings: Findings) -> str:
    if not findings.linear:
        return "A nonlinear plant is tuned at an operating point. `bayes-sysid tune --at LEVEL` does that."
    if findings.verdict.level == "bad":
        return "No controller was tuned, since the model is not yet fit for use."
    if findings.linear.ny * findings.linear.nu > 1 or findings.linear.order > MOST_STATES:
        return "Tuning this plant takes a while. Run `bayes-sysid tune`, and give the report its result."
    return ""
