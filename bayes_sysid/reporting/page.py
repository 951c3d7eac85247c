"""The report: one HTML page that needs no network and runs no script."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import __version__
from ..atomic import FilePath, as_path, write_files
from ..certification.certificate import Certificate
from ..checks.linear import as_linear, linear_draws
from ..control.loop import closed_loop
from ..core.words import in_words
from ..data.record import Data, as_records
from ..errors import require_count, require_number
from ..inference.posterior import Posterior, sample_of
from ..inference.summary import intervals, member_lines, named_draws
from ..lti.model import Model
from ..markup import rendered
from . import answers
from .control import control_section
from .figures import pictures
from .findings import Findings, describe, gather, labelled
from .plant import DRAWS, path_name, steady_of

MAX_PRINTED_ORDER = 12


def report(
    posterior: Posterior,
    path: FilePath,
    *,
    data: Data | Sequence[Data] | None = None,
    certificate: Certificate | None = None,
    controller: Any = None,
    confidence: float = 0.95,
    title: str | None = None,
    seed: int = 0,
) -> None:
    """Write a self-contained HTML page with the plant, its held-out scores, the verdict, a tuning and the guarantee.

    Parameters
    ----------
    posterior
        The result of a fit.
    path
        The HTML file to write.
    data
        A test record, or the whole record of which a part was fitted. Only rows after the fitted ones are scored.
    certificate
        The one to show. Without it, the sequential one is made at `confidence`.
    controller
        The one whose closed loop is shown, as for `closed_loop`. Without it, a linear plant with one input and one
        output gets that of `tune_pid`.
    confidence, seed
        As in `certify`.
    title
        The page's heading.

    Notes
    -----
    A process model's readings are its parameters. For any other linear model they are read off each draw's step
    response: the gain, the time to 63% of the peak, and an apparent dead time, at which the steepest early tangent
    meets zero. Fitted rows of `data` are recognised by their values. A picture of more than 18 panels is left out.
    """
    sample_of(posterior)
    target, seed = as_path(path), require_count("seed", seed)
    confidence = require_number("confidence", confidence, 0, 1)
    if certificate is not None and not isinstance(certificate, Certificate):
        raise ValueError(f"`certificate` must come from `bs.certify`, not be a {type(certificate).__name__}.")
    if controller is not None:
        closed_loop(posterior, controller, draws=1)  # a wrong one is refused before the long work
    records = () if data is None else as_records(data)
    horizon = certificate.horizon if certificate else 1
    findings = gather(
        posterior, records, confidence=confidence, seed=seed, horizon=horizon, certificate=certificate
    )
    write_files({target: render(findings, title=title, controller=controller)})


def render(
    findings: Findings,
    *,
    title: str | None = None,
    controller: Any = None,
    warnings: Sequence[str] = (),
    spelled: Callable[[str], str] = str,
) -> bytes:
    """`spelled` puts advice in the reader's terms. Of the `warnings`, those that the verdict lacks are shown."""
    posterior, verdict = findings.posterior, findings.verdict._spelled(spelled)
    ranking, said = findings.selection.ranking if findings.selection else (), " ".join(verdict.reasons)
    control = control_section(findings, controller)
    page = rendered(
        "report.html",
        title=f"Model of {', '.join(posterior.records[0].output_names)}" if title is None else str(title),
        description=spelled(describe(posterior)),
        findings=findings,
        verdict=verdict,
        warnings=[text for text in warnings if text.partition(".")[0] not in said],
        prediction=answers.prediction(findings),
        guarantee=answers.guarantee(findings),
        control=control,
        pictures=pictures(findings, control.loop),
        ranking=[
            (in_words(c.structure), f"{c.log_evidence:.1f}", f"{c.probability:.1%}", f"{c.weight:.1%}")
            for c in ranking
        ],
        members=member_lines(sample_of(posterior)),
        spreads=_spreads(posterior),
        equations=_equations(as_linear(posterior.map())),
        spelled=spelled,
        version=__version__,
    )
    return page.encode(errors="replace")


def _spreads(posterior: Posterior) -> dict[str, list[tuple[str, ...]]]:
    """Tables of medians and intervals, by their titles."""
    sample, first = sample_of(posterior), posterior.records[0]
    noise = np.sqrt(np.abs(np.diagonal(sample.draws.noise_cov, 0, 1, 2))) * sample.problem.output_scale
    outputs = labelled(first.output_names, first.output_units)
    tables = {
        "Parameter": named_draws(sample),
        "Deviation of the noise": dict(zip(outputs, noise.T, strict=True)),
    }
    if first.nu == first.ny > 1 and (models := linear_draws(posterior, DRAWS)):
        gains = steady_of(posterior, models).relative_gain
        paths = np.argwhere(np.isfinite(gains).all(axis=0))
        tables["Relative gain"] = {path_name(first, i, j): gains[:, i, j] for i, j in paths}
    return {
        title: [(name, *(f"{v:.4g}" for v in row.values())) for name, row in intervals(draws, 0.9).items()]
        for title, draws in tables.items()
        if draws
    }


def _equations(model: Model | None) -> dict[str, str]:
    found = {}
    if model and model.continuous:
        found["The most probable model, in continuous time:"] = str(model.continuous)
    if model and model.order <= MAX_PRINTED_ORDER:
        names = ("A", "B", "C", "D", "K", "u_offset", "y_offset")
        with np.printoptions(precision=6, linewidth=160):
            listing = "\n".join(f"{n} =\n{array}" for n in names if (array := getattr(model, n)).size)
        form = "x+ = A x + B (u - u_offset) + K e\ny = y_offset + C x + D (u - u_offset) + e"
        found["The most probable model, as matrices:"] = f"{form}\n\n{listing}"
    return found
