"""Short answers on the held-out rows and on the guarantee."""

from typing import NamedTuple

from ..inference.posterior import main_estimate
from .findings import Findings


class Answer(NamedTuple):
    tone: str  # "care", "bad" or "plain"
    headline: str
    lines: tuple[str, ...]


def prediction(findings: Findings) -> Answer:
    """A one-step fit is the headline only for a time series, and only if it beats repeating the last sample."""
    if (found := findings.comparison) is None:
        return Answer("care", "Not measured", (findings.missing["comparison"],))
    key = main_estimate(findings.posterior)
    one_step, persistence = found.one_step[key].mean(), found.persistence.mean()
    where = f"Rows {found.start} to {found.start + found.rows - 1}"
    if findings.held_out and findings.several_records:
        where += f" of stretch {findings.held_out.index_of_record}"
    averaged = ", as a mean over the outputs" if len(found.outputs) > 1 else ""
    lines = [
        f"{where} were not fitted. A fit of 100% is perfect, and 0% is as good as their mean.",
        f"One step ahead the model fits {one_step:.1f}%{averaged}, and repeating the last sample {persistence:.1f}%.",
    ]
    if not findings.posterior.records[0].nu:
        if one_step > persistence:
            return Answer("plain", f"{one_step:.1f}% fit one step ahead", tuple(lines))
        return Answer("care", "No better than the last sample", tuple(lines))
    simulation = found.simulation[key].mean()
    if not simulation > 0:
        return Answer("care", "A simulation is no better than a constant", tuple(lines))
    each = ", ".join(
        f"{name} at {fit:.1f}%" for name, fit in zip(found.outputs, found.simulation[key], strict=True)
    )
    drawn = f"A single draw simulates them at {max(found.simulation['draw'].mean(), -999):.1f}%."
    lines.insert(1, f"The model simulates {each}." if averaged else drawn)
    return Answer("plain", f"{simulation:.1f}% fit in simulation", tuple(lines))


def guarantee(findings: Findings) -> Answer:
    """The claim in one line, and its baselines in another."""
    if (certificate := findings.certificate) is None:
        return Answer("care", "No certificate applies", (findings.missing["certificate"],))
    level, bound = f"{100 * certificate.confidence:.10g}%", f"{certificate.bound:.4g}"
    quantity, worth = certificate.quantity, certificate._worth
    if certificate.method == "sequential":
        units, steps = findings.posterior.records[0].output_units, certificate.horizon
        errors = f"squared {'one' if steps == 1 else steps}-step error"
        errors = f"sum of weighted, {errors}s" if len(units) > 1 else errors
        quantity = f"the expected clipped {errors}"
        bound += f" ({units[0]})²" if len(units) == 1 and units[0] else ""
        bound += f", for {certificate.details['subject']}"
        worth += " It does not cover simulation."
    claim = f"With probability at least {level}, {quantity} is at most {bound}."
    if not certificate.guarantee:
        why = "The record speaks against an assumption, so this is" if certificate.warnings else "This is"
        claim = f"{why} an estimate: at a nominal {level}, the bound on {quantity} is {bound}."
    if not certificate.informative:
        return Answer("care", "Nothing useful", (claim, worth))
    if not certificate.guarantee:
        return Answer("care", "Only an estimate", (claim, worth))
    return Answer("plain", f"Loss at most {certificate.bound:.4g}", (claim, worth))
