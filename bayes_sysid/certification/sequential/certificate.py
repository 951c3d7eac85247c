"""A sequential bound, put into words."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...data.feedback import detect_feedback
from ...data.missing import has_gaps
from ..assumption_tests import GAPS
from ..certificate import Certificate, in_plain_units
from ..scored_rows import ScoredRows
from .losses import ClippedLoss, Tally

DISTANCE = "this model's distance from the draws"
OWN_LOSS = "the model's loss on the scored rows"
MEAN_LOSS, SPREAD = "the draws' mean loss on the scored rows", "the spread of that loss"
KL, PAID = "KL from the reference prior", "confidence and paid choices"


class Grounds(NamedTuple):
    """What is certified, and what the bound rests on."""

    estimate: str
    subject: str
    kl: float
    prices: Mapping[str, float]
    checked: tuple[str, ...]
    assumed: tuple[str, ...]
    details: Mapping[str, Any]
    warnings: tuple[str, ...] = ()


def sequential_certificate(
    found: Tally, loss: ClippedLoss, rows: ScoredRows, grounds: Grounds, confidence: float
) -> Certificate:
    unit, k, ny = loss.unit, rows.horizon, len(loss.size)
    terms = dict(zip((MEAN_LOSS, SPREAD, KL, PAID), found.terms, strict=True))
    if found.closeness is not None:
        del terms[MEAN_LOSS]
        terms = {OWN_LOSS: found.loss, **terms}
        terms[DISTANCE] = found.bound - sum(terms.values()) if math.isfinite(found.bound) else math.inf
    elif not grounds.kl:
        terms = {OWN_LOSS: found.loss, SPREAD: terms[SPREAD], PAID: terms[PAID]}

    ahead = "one-step" if k == 1 else f"{k}-step"
    error = f"squared {ahead} error" if ny == 1 else f"sum of squared, weighted {ahead} errors"
    given = "pasts" if k == 1 or not rows.records[0].nu else "pasts and inputs"
    skipping = ", less what it takes for spikes," if rows.robust else ""
    assumed, warnings = _about_feedback(rows)
    return Certificate(
        method="sequential",
        estimate=grounds.estimate,
        quantity=f"the {error} (clipped at {loss.clip * unit:.4g}) to be expected of {grounds.subject}, "
        f"from the same {given}{skipping} with fresh noise,",
        confidence=confidence,
        bound=found.bound * unit,
        empirical=found.loss * unit,
        kl=grounds.kl,
        trivial=loss.clip * unit,
        trivial_reason="the clip",
        rows=len(rows),
        terms={name: value * unit for name, value in terms.items()},
        checked=grounds.checked,
        assumed=(*grounds.assumed, *assumed, *([GAPS] if has_gaps(rows.records) else [])),
        scope=f"Not covered: errors beyond the clip ({found.clipped_share:.1%} of the rows), longer horizons, "
        + ("the missing outputs, " if has_gaps(rows.records) else "")
        + "free-run simulation, and conditions that the record did not visit.",
        notes=(
            f"It covers {ahead} prediction only. Nothing is assumed about the plant or the noise.",
            *_about_messy_rows(rows),
        ),
        weights=tuple(map(float, loss.weights)),
        prices={**grounds.prices, "the clip": loss.price, "the rate": found.rate.price},
        details={
            "clip": loss.clip * unit,
            "clipped_share": found.clipped_share,
            "rate": found.rate.value / unit,
            "centre": loss.centre * unit,
            "subject": grounds.subject,
            **grounds.details,
        },
        baselines={
            name: value * unit
            for name, value in {**rows.baselines(loss.clipped), "unclipped": found.unclipped}.items()
        },
        warnings=(*grounds.warnings, *warnings),
        horizon=k,
        **in_plain_units(
            found.bound * unit, rows.loss_of_a_constant(loss.clipped) * unit, loss.weights, rows
        ),
    )


def _about_messy_rows(rows: ScoredRows) -> list[str]:
    notes = []
    if has_gaps(rows.records):
        notes.append(
            "Each measured output is predicted from the measured past, by the Kalman filter across the gaps."
        )
    if rows.robust:
        notes.append("Every spike's row counts. The predictor is that of `Model.predict(data, robust=True)`.")
    return notes


def _about_feedback(rows: ScoredRows) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The risk is conditional on the inputs up to the predicted row. In a loop, those give the noise away."""
    if rows.horizon == 1 or not rows.records[0].nu:
        return (), ()
    assumed = f"The inputs do not react to the outputs within {rows.horizon} rows."
    warning = (
        "The record looks like feedback. The inputs then give away the outputs that a prediction "
        f"{rows.horizon} rows ahead should not know, so the bound flatters the model. Use `horizon` 1."
    )
    return (assumed,), (warning,) if detect_feedback(rows.records).found.any() else ()
