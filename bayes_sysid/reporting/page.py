"""The report: one HTML page that needs no network and runs no script."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources
from typing import Any

import numpy as np

from .. import __version__
from ..atomic import FilePath, as_path, write_files
from ..certification.certificate import Certificate
from ..control.steady import steady_behaviour
from ..data.record import Data, as_records
from ..errors import require_count, require_number
from ..inference.posterior import Posterior, sample_of
from ..inference.summary import named_draws
from ..lti.model import Model
from . import verdicts
from .figures import Picture, pictures
from .findings import Findings, describe, gather, labelled

POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
MAX_PRINTED_ORDER = 12


def report(
    posterior: Posterior,
    path: FilePath,
    *,
    data: Data | Sequence[Data] | None = None,
    certificate: Certificate | None = None,
    confidence: float = 0.95,
    title: str | None = None,
    seed: int = 0,
) -> None:
    """Write a self-contained HTML page with the model's checks, held-out scores and certificate.

    `data` is a test record, or the whole record of which a part was fitted; only rows after the fitted ones
    are scored. Without a `certificate`, the sequential one is made at `confidence`.
    """
    sample_of(posterior)
    target, seed = as_path(path), require_count("seed", seed)
    confidence = require_number("confidence", confidence, 0, 1)
    if certificate is not None and not isinstance(certificate, Certificate):
        raise ValueError(f"`certificate` must come from `bs.certify`, not be a {type(certificate).__name__}.")
    records = () if data is None else as_records(data)
    horizon = certificate.horizon if certificate else 1
    findings = gather(
        posterior, records, confidence=confidence, seed=seed, horizon=horizon, certificate=certificate
    )
    write_files({target: render(findings, title=title)})


def render(findings: Findings, *, title: str | None = None, warnings: Sequence[str] = ()) -> bytes:
    """Every string that reaches the page passes through `escape`, here or in a result's `_repr_html_`."""
    first, checks = findings.posterior.records[0], verdicts.checks(findings)
    title = escape(f"Model of {', '.join(first.output_names)}" if title is None else str(title))
    shown = pictures(findings)
    questions = {
        "trust": ("Can I trust this model?", verdicts.trust(checks), _checks(checks, warnings)),
        "prediction": ("How well does it predict?", verdicts.prediction(findings), _scores(findings)),
        "guarantee": ("What is guaranteed?", verdicts.guarantee(findings), _certificate(findings)),
    }
    cards = [
        f'<a class="{answer.tone}" href="#{name}">{question}<strong>{escape(answer.headline)}</strong>'
        f"{escape(answer.detail)}</a>"
        for name, (question, answer, _) in questions.items()
    ]
    sections = {name: (question, body) for name, (question, _, body) in questions.items()}
    sections["model"] = ("The model", _model(findings))
    bodies = [
        f'<section id="{name}"><h2>{heading}</h2>{body}{"".join(map(_figure, shown.get(name, ())))}</section>'
        for name, (heading, body) in sections.items()
    ]
    lines = [
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
        f"<title>{title}</title><style>{resources.files(__package__).joinpath('style.css').read_text()}</style>",
        f'</head><body><h1>{title}</h1><p class="quiet">{escape(describe(findings.posterior))}</p>',
        f"<nav>{''.join(cards)}</nav>",
        *bodies,
        f"<footer>Made by bayes_sysid {__version__}.</footer></body></html>\n",
    ]
    return "\n".join(lines).encode(errors="replace")


def _checks(checks: list[verdicts.Verdict], warnings: Sequence[str]) -> str:
    said = " ".join(f"{check.headline} {check.detail}" for check in checks)
    new = [text for text in warnings if text.partition(".")[0] not in said]
    items = [*checks, *(verdicts.Verdict("doubt", "Warning.", text) for text in new)]
    rows = [f'<li class="{v.tone}"><b>{escape(v.headline)}</b> {escape(v.detail)}</li>' for v in items]
    return f'<ul class="checks">{"".join(rows)}</ul>'


def _scores(findings: Findings) -> str:
    if findings.comparison is None:
        return f"<p>{escape(findings.missing['comparison'])}</p>"
    return (
        f"<p>Fit in percent on {findings.scored_rows}. A one-step prediction sees the earlier outputs; a "
        "simulation sees only the inputs. The MAP is the most probable model and the MEP the posterior mean."
        f'</p><div class="table">{findings.comparison._repr_html_()}</div>'
    )


def _certificate(findings: Findings) -> str:
    if findings.certificate is None:
        return f"<p>No certificate applies. {escape(findings.missing['certificate'])}</p>"
    return findings.certificate._repr_html_()


def _model(findings: Findings) -> str:
    posterior, parts = findings.posterior, []
    if findings.selection is not None:
        ranking = findings.selection.ranking
        rows = [(str(c.structure), f"{c.log_evidence:.1f}", f"{c.probability:.1%}") for c in ranking]
        parts.append(_table(("Structures that were compared", "log evidence", "probability"), rows))
    first, model = posterior.records[0], posterior.map()
    outputs = labelled(first.output_names, first.output_units)
    sample = sample_of(posterior)
    noise = np.sqrt(np.abs(np.diagonal(sample.draws.noise_cov, 0, 1, 2))) * sample.problem.output_scale
    if named := named_draws(sample):
        parts.append(_spread("Parameter", list(named), np.column_stack(list(named.values()))))
    parts.append(_spread("Deviation of the noise", outputs, noise))
    if isinstance(model, Model) and model._continuous:
        parts.append(f"<p>The MAP, in continuous time:</p><pre>{escape(repr(model._continuous))}</pre>")
    if isinstance(model, Model) and model._core.order <= MAX_PRINTED_ORDER and first.nu:
        parts.append(_gains(posterior))
    if isinstance(model, Model) and model.order <= MAX_PRINTED_ORDER:
        names = ("A", "B", "C", "D", "K", "u_offset", "y_offset")
        with np.printoptions(precision=6, linewidth=160):
            listing = "\n".join(f"{n} =\n{array}" for n in names if (array := getattr(model, n)).size)
        parts.append(
            "<details><summary>The MAP's matrices</summary><pre>x+ = A x + B (u - u_offset) + K e\n"
            f"y = y_offset + C x + D (u - u_offset) + e\n\n{escape(listing)}</pre></details>"
        )
    return "".join(parts)


def _gains(posterior: Posterior) -> str:
    """Each path's slope if it integrates. Otherwise its steady-state gain, if that exists for nearly all draws."""
    first, models = posterior.records[0], posterior.models(200)
    steady = steady_behaviour(models, max(map(len, posterior.records)))
    names = np.array(
        [[f"{source} to {output}" for source in first.input_names] for output in first.output_names]
    )
    settles = (
        ~steady.integrates & steady.gain.any(axis=0) & ((posterior.diagnostics.unstable_share or 0) <= 0.025)
    )
    tables = {
        "Steady-state gain": (steady.gain, settles & (not models[0]._continuous)),
        f"Slope of an integrating path, per {first.time_unit or 'unit of time'}": (
            steady.slope,
            steady.integrates,
        ),
        "Relative gain": (
            steady.relative_gain,
            np.isfinite(steady.relative_gain).all(axis=0) & (first.nu > 1),
        ),
    }
    return "".join(
        _spread(title, names[shown].tolist(), draws[:, shown])
        for title, (draws, shown) in tables.items()
        if shown.any()
    )


def _spread(title: str, names: Sequence[str], draws: np.ndarray) -> str:
    limits = np.quantile(draws, [0.5, 0.05, 0.95], axis=0).T
    rows = [(name, *(f"{value:.4g}" for value in values)) for name, values in zip(names, limits, strict=True)]
    return _table((title, "median", "5%", "95%"), rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    body = "".join(line("td", row) for row in rows)
    return f'<div class="table"><table>{line("th", header)}{body}</table></div>'


def _figure(picture: Picture) -> str:
    caption = escape(picture.caption)
    if not picture.svg:
        return f'<p class="quiet">{caption}</p>'
    source = f"data:image/svg+xml;base64,{base64.b64encode(picture.svg).decode()}"
    return f'<figure><img alt="{caption}" src="{source}"><figcaption>{caption}</figcaption></figure>'
