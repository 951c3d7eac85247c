"""Short answers to an engineer's three questions."""

from typing import NamedTuple

import numpy as np

from .findings import Findings


class Verdict(NamedTuple):
    tone: str  # "good", "doubt", "bad" or "plain"
    headline: str
    detail: str


def checks(findings: Findings) -> list[Verdict]:
    diagnostics = findings.posterior.diagnostics
    residuals = findings.residuals
    comparison = findings.comparison
    figures = (
        f"Worst R-hat {diagnostics.r_hat:.3f}, smallest effective sample size {diagnostics.ess:.0f}, "
        f"{diagnostics.divergences} divergences in {diagnostics.transitions} transitions."
    )
    if diagnostics.converged:
        found = [Verdict("good", "The chains converged.", figures)]
    else:
        found = [Verdict("bad", "The chains have not converged.", " ".join([figures, *diagnostics.problems]))]

    if residuals is None:
        found.append(Verdict("doubt", "The residuals were not tested.", findings.missing["residuals"]))
    elif residuals.white and residuals.uncorrelated:
        found.append(Verdict("good", "The residuals pass.", " ".join(residuals.findings)))
    else:
        found.append(Verdict("doubt", "The residuals are not pure noise.", " ".join(residuals.findings)))

    if findings.spikes:
        found.append(Verdict("doubt", "Spikes may have spoilt this model.", findings.spikes))
    if findings.twins:
        found.append(Verdict("doubt", "Some outputs duplicate each other.", findings.twins))
    if findings.excitation:
        found.append(Verdict("doubt", "The input tells the model too little.", findings.excitation))
    if findings.feedback:
        misled = Verdict("bad", "Feedback may have misled this model.", findings.feedback)
        found.insert(0 if diagnostics.converged else 1, misled)
    if share := diagnostics.unstable_share:
        detail = f"{share:.1%} of the draws have an unstable plant, whose free run diverges."
        found.append(Verdict("doubt", "The plant may be unstable.", detail))

    if comparison is None:
        found.append(Verdict("doubt", "It was not tested on new data.", findings.missing["comparison"]))
        return found
    names = np.array(comparison.outputs)
    if len(weak := names[comparison.one_step["map"] <= comparison.persistence]):
        detail = f"On held-out rows, the MAP predicts {', '.join(weak)} no better than the last sample does."
        found.append(Verdict("doubt", "Repeating the last sample does as well.", detail))
    else:
        detail = "On held-out rows, the MAP predicts every output better than the last sample does."
        found.append(Verdict("good", "It predicts new data.", detail))
    if findings.posterior.records[0].nu and len(weak := names[comparison.simulation["map"] <= 0]):
        detail = f"On held-out rows, the MAP's free run of {', '.join(weak)} is no better than a constant."
        found.append(Verdict("doubt", "It does not simulate the plant.", detail))
    return found


def trust(found: list[Verdict]) -> Verdict:
    failed = [check for check in found if check.tone != "good"]
    if not failed:
        passed = (
            "The chains converged, the residuals look like noise, and it predicts rows that it has not seen."
        )
        return Verdict("good", "Every check passed", passed)
    detail = " ".join(check.headline for check in failed)
    tone = failed[0].tone
    return Verdict(tone, "Not yet" if tone == "bad" else "With care", detail)


def prediction(findings: Findings) -> Verdict:
    if (comparison := findings.comparison) is None:
        return Verdict("doubt", "Not measured", findings.missing["comparison"])
    simulation = comparison.simulation["map"].mean()
    free_run = f"fits {simulation:.1f}%" if simulation > -1e4 else "diverges"
    averaged = ", averaged over the outputs" if len(comparison.outputs) > 1 else ""
    detail = f"The MAP's fit on {comparison.rows} held-out rows{averaged}. "
    detail += f"Repeating the last sample fits {comparison.persistence.mean():.1f}%."
    if findings.posterior.records[0].nu:
        detail += f" In simulation it {free_run}."
    return Verdict("plain", f"{comparison.one_step['map'].mean():.1f}% one step ahead", detail)


def guarantee(findings: Findings) -> Verdict:
    if (certificate := findings.certificate) is None:
        return Verdict("doubt", "Nothing", "No certificate applies.")
    if certificate.vacuous:
        return Verdict("doubt", "Nothing useful", f"The {certificate.method} bound is vacuous.")
    if not certificate.informative:
        return Verdict("doubt", "Nothing useful", certificate._worth)
    level, measured = f"{100 * certificate.confidence:.10g}%", f"Measured: {certificate.empirical:.4g}."
    if not certificate.guarantee:
        why = " The record speaks against an assumption." if certificate.warnings else ""
        detail = f"It is {certificate.bound:.4g}, at a nominal {level}. {measured}{why}"
        return Verdict("doubt", "Only an estimate", detail)
    if certificate.method != "sequential":
        return Verdict("plain", f"At most {certificate.bound:.4g}", certificate.statement)
    units = findings.posterior.records[0].output_units
    ahead = "one-step" if certificate.horizon == 1 else f"{certificate.horizon}-step"
    if len(units) > 1:
        quantity = f"expected clipped sum of weighted, squared {ahead} errors"
    else:
        quantity = f"expected clipped, squared {ahead} error" + (f" in ({units[0]})²" if units[0] else "")
    return Verdict(
        "plain",
        f"Loss at most {certificate.bound:.4g}",
        f"With probability {level}, this bounds the {quantity} of {certificate.details['subject']}. "
        f"{certificate._in_plain_units} {certificate._worth} {measured} It does not cover simulation.",
    )
