"""The report's section on a controller: its settings, and the loop that it closes."""

from typing import Any, NamedTuple

from ..control.dynamics import spread
from ..control.loop import ClosedLoop, closed_loop
from ..control.pid import PID, Tuning, claim_in_words, noise_in_words, settings_in_words
from ..control.tuning import FAILED_A_CHECK, tuned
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
    if controller is not None:
        return _of_loop(findings, controller)
    if not findings.posterior.records[0].nu:
        return Control([])
    if reason := _why_not_tuned(findings):
        return Control([reason])
    try:
        tuning = tuned(findings.posterior, derivative=True, verdict=findings.verdict)
        return _of_loop(findings, tuning) if tuning.gain else Control([tuning.warnings[0]])
    except (ValueError, ArithmeticError) as error:  # a tuning is not worth losing a fit for
        return Control([f"No controller was tuned. {error}"])


def _of_loop(findings: Findings, controller: Any) -> Control:
    loop, settings = closed_loop(findings.posterior, controller, draws=LOOP_DRAWS), {}
    if isinstance(controller, PID):
        for title, forms in settings_in_words(controller, findings.posterior.records[0]).items():
            settings.update({f"{title}, {form}": values for form, values in forms.items()})
    lines = [
        f"At {name!r} the gain margin is {spread(gain)} dB, and the phase margin {spread(phase)} degrees."
        for name, gain, phase in zip(loop.inputs, loop.gain_margin_db.T, loop.phase_margin_deg.T, strict=True)
    ]
    if isinstance(controller, Tuning):
        lines += [noise_in_words(controller, k) for k in range(len(controller.loops))]
        lines += claim_in_words(controller)
        lines += [text for text in controller.warnings if not text.startswith(FAILED_A_CHECK)]
    else:
        lines.append(f"The loop is stable for {loop.stable.sum()} of {len(loop.stable)} draws.")
        lines += [f"Its peak sensitivity is {spread(loop.peak_sensitivity)}.", *loop.notes]
    if findings.verdict.level != "good":
        lines.append(FAILED_A_CHECK)
    return Control(lines, settings, loop)


def _why_not_tuned(findings: Findings) -> str:
    if not findings.linear:
        return "A nonlinear plant is tuned at an operating point. `bayes-sysid tune --at LEVEL` does that."
    if findings.verdict.level == "bad":
        return "No controller was tuned, since the model is not yet fit for use."
    if findings.linear.ny * findings.linear.nu > 1 or findings.linear.order > MOST_STATES:
        return "Tuning this plant takes a while. Run `bayes-sysid tune`, and give the report its result."
    return ""
