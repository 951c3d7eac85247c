"""The bounds of arXiv:2609.08740 for a fitted posterior (docs/theory/mixing.md).

Draws are covered by Theorem 3.1 and Lemma D.3, and any other one model by Corollary C.21.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...core.draws import Draws
from ...core.given import SELECTION
from ...errors import require_choice, require_count, require_number
from ...inference.posterior import Posterior, sample_of
from ...inference.sample import Sample
from ...lti.generator import Generator
from ...runtime.threads import float64, own_stream
from ..budget.draws import ESTIMATE_NAMES, certified_draws, sampling_prices
from ..certificate import Certificate, announced
from .constants import DataBounds, product
from .planning import samples_needed
from .setting import Setting, setting_of
from .single import draw_gap, uniform_gap
from .theorem import Theorem

EMPIRICAL, KL, CONFIDENCE = "the mean loss on the record", "KL from the prior", "confidence and paid choices"
MOMENT, DISTANCE = "the record's randomness and the start from rest", "the change of loss near this model"

BOX = "the size of the box that holds the taps"


class Subject(NamedTuple):
    """What is certified. `kl` is the draws' mean ln(rho / prior), or None for a model that C.21 covers.

    `selection` is the price of the choice of structure or temperature, and `prices` are those of the step to the draws.
    """

    estimate: str
    name: str
    draws: Draws
    selection: float
    kl: float | None = None
    prices: Mapping[str, float] = {}
    checked: tuple[str, ...] = ()
    assumed: tuple[str, ...] = ()


def mixing_certificate(
    sample: Sample, setting: Setting, estimate: str, confidence: float, seed: int
) -> Certificate:
    """Bound the steady-state expected loss."""
    setting, subject = with_subject(sample, setting, estimate, seed)
    gap = gap_certificate(setting, subject, 1 - confidence)
    quantity = f"the expected {setting.loss.title} of {subject.name}"
    bound, terms = gap.empirical + gap.bound, {EMPIRICAL: gap.empirical, **gap.terms}
    result = replace(gap, quantity=quantity, confidence=confidence, bound=bound, terms=terms, _above=0.0)
    return advised(result, setting, room=setting.zero_loss - gap.empirical, gap=gap.bound)


@float64
def generalization_gap(
    posterior: Posterior,
    estimate: str | Mapping[str, Any] = "posterior",
    confidence: float = 0.95,
    *,
    sign: int | str = 1,
    generator: Generator | None = None,
    data_bounds: DataBounds | None = None,
    form: str | None = None,
    seed: int = 0,
) -> Certificate:
    """Bound the expected loss less the mean loss on the record (Theorem 3.1 of arXiv:2609.08740).

    Parameters
    ----------
    posterior, confidence, generator, data_bounds, form, seed
        As in `certify` with the method "mixing".
    estimate
        "posterior", "map", "mep" or "draw". It may also be any point of the prior's support, however it was found: a
        dict of "bounded_coefficients" and, for a state-space model, "pole_coordinates". Under a `GaussianPrior` its
        one key is "coefficients", for the taps in the data's units. The bounds for all such points hold at once
        (Corollary C.21).
    sign
        -1 bounds the opposite difference, and "both" its magnitude.

    Returns
    -------
    Certificate
        Its `bound` is in the units of the loss.
    """
    sample = sample_of(posterior)
    require_choice("sign", sign, (1, -1, "both"))
    confidence, seed = require_number("confidence", confidence, 0, 1), require_count("seed", seed)
    setting = setting_of(sample.problem, generator, data_bounds, form)
    setting, subject = with_subject(sample, setting, estimate, seed)
    failure = (1 - confidence) / (2 if sign == "both" else 1)
    result = gap_certificate(setting, subject, failure, -1 if sign == -1 else 1)  # +1 is never the smaller
    side = {1: "exceeds", -1: "falls short of", "both": "differs from"}[sign]
    loss = f"the expected {setting.loss.title} of {subject.name}"
    quantity = f"the amount by which {loss} {side} its mean on the record"
    result = replace(result, confidence=confidence, quantity=quantity)
    if sign == -1:
        result = replace(result, trivial=result.empirical, trivial_reason="that mean itself", baselines={})
    return announced(advised(result, setting, room=result.trivial, gap=result.bound))


def with_subject(
    sample: Sample, setting: Setting, estimate: str | Mapping[str, Any], seed: int
) -> tuple[Setting, Subject]:
    """What is to be certified, and the setting whose constants cover it."""
    if isinstance(estimate, Mapping):
        point, selection = setting.family.point(estimate), sum(sample.problem.prices.values())
        checked = "The bound holds for all parameters at once."
        subject = Subject("given", "the given model", point, selection, checked=(checked,))
    else:
        subject = _named_subject(sample, estimate, seed)
    return replace(setting, family=setting.family.around(subject.draws)), subject


def _named_subject(sample: Sample, estimate: str, seed: int) -> Subject:
    require_choice("estimate", estimate, ("posterior", "map", "mep", "draw"))
    prices = sampling_prices(sample)
    selection = sum(sample.problem.prices.values())
    if estimate in ("map", "mep") or (estimate == "draw" and not sample.follows_posterior):
        checked = "The bound holds for all parameters at once, so it needs no convergence."
        point, prices = sample.point(estimate, seed), prices if estimate == "draw" else {}
        return Subject(estimate, ESTIMATE_NAMES[estimate], point, selection, None, prices, (checked,))
    drawn = certified_draws(sample, own_stream(seed, "covered draws"), seed if estimate == "draw" else None)
    kl = float(np.mean(drawn.log_rho - sample.log_densities(drawn.draws)[1]))
    kl = kl if math.isfinite(kl) else math.inf
    name = ESTIMATE_NAMES.get(estimate, f"{drawn.name},")
    return Subject(estimate, name, drawn.draws, selection, kl, prices, drawn.checked, drawn.assumed)


def gap_certificate(setting: Setting, subject: Subject, failure: float, sign: int = 1) -> Certificate:
    """sign * (R - R_hat), at the best lambda of a paid grid. The caller words the `quantity`."""
    problem, family, prices = setting.problem, setting.family, dict(subject.prices)
    # With unbounded noise no number of nats buys a smaller failure probability, so each choice gets its share.
    share = failure * math.exp(-subject.selection - family.price)
    if (subject.prices or subject.kl is not None) and not setting.data.bounded:
        # Here the theorem gives an event and not a moment, so the step to the draws has a Markov of its own.
        share /= 2
        prices["the step from the posterior to its draws"] = -math.log(share)
    theorem, paid = setting.theorem(share, sign=sign), sum(prices.values())
    moments, confidence_term = _grid(theorem)
    theta, slope = family.theta(subject.draws.take([0])), setting.risk_slope + setting.sample_slope

    def at(lam: float) -> tuple[float, dict[str, float], float, float]:
        """The bound, its terms for the reader, the KL and lambda."""
        kl, near, moment = subject.kl, {}, max(moments[lam], confidence_term) + paid
        if kl is None:  # any width is valid, and this one is the best away from the box's edge
            local = family.local(theta, max(math.sqrt(3 * len(theta)) / lam / (slope or 1), 1e-300))
            kl, near = local.kappa, {DISTANCE: product(slope, local.distance)}
            bound = uniform_gap(
                local, log_moment=moment, lam=lam, slope=setting.risk_slope, sample_slope=setting.sample_slope
            )
        else:
            bound = draw_gap(log_ratio=kl, log_moment=moment, lam=lam)
        nats = {KL: kl, CONFIDENCE: confidence_term + paid, MOMENT: moment - confidence_term - paid}
        return bound, {name: value / lam for name, value in nats.items()} | near, kl, lam

    nothing = (math.inf, {MOMENT: math.inf}, math.inf if subject.kl is None else subject.kl, 0.0)
    bound, terms, kl, lam = min(map(at, moments), key=lambda found: found[0], default=nothing)
    if len(moments) > 1:
        prices["lambda"] = confidence_term - theorem.confidence_term
    if subject.selection:
        prices[SELECTION] = subject.selection
    if family.price:
        prices[BOX] = family.price
    empirical = setting.mean_loss(subject.draws)
    return Certificate(
        method="mixing",
        estimate=subject.estimate,
        quantity="the gap",
        confidence=1 - failure,
        bound=bound,
        empirical=empirical,
        kl=kl,
        trivial=setting.zero_loss,
        trivial_reason="the loss of predicting zero on this record",
        rows=problem.rows,
        terms=terms,
        checked=setting.checked + subject.checked,
        assumed=setting.assumed + subject.assumed,
        guarantee=not setting.data.estimated,
        weights=(1.0,) * problem.design.dims.ny,
        prices=prices,
        details={
            "form": setting.form,
            **setting.loss.options,
            "inverse_temperature": lam,
            "delta": theorem.delta,
            "data_bounds": dict(vars(setting.data)),
            "predictor_bounds": dict(vars(family.bounds)),
            "cells": 1 if theorem.cells is None else len(theorem.cells.mass),
            "draws": len(subject.draws),
        },
        baselines={**setting.baselines, "unclipped": empirical},
        warnings=setting.warnings,
        _above=empirical,
    )


def advised(result: Certificate, setting: Setting, *, room: float, gap: float) -> Certificate:
    """Say what would help a vacuous result, for which a `gap` below `room` would have been enough."""
    if not result.vacuous:
        return result
    if not room > 0:
        note = "The mean loss on the record leaves no room for any gap. Improve the fit first."
        return replace(result, notes=(*result.notes, note))
    theorem = setting.theorem(1 - result.confidence)
    if setting.data.bounded:  # the gap falls as 1 / sqrt(N)
        rows = product(result.rows, gap / room, gap / room)
    else:
        names = "loss", "data", "predictors", "form", "rescale", "sharp_psi"
        same = {name: getattr(theorem, name) for name in names}
        kl = max(result.kl, 0.0) + sum(result.prices.values())
        rows = float(max(samples_needed(room, kl=kl, confidence=result.confidence, **same), result.rows))
    helps = [setting.family.advice]
    if not setting.data.bounded:
        helps.append("a known bound on the noise")
    if setting.form != ("sharp" if setting.data.bounded else "theorem"):
        helps.append("leaving out `form`")
    needed = f"roughly {rows:.1e} rows" if math.isfinite(rows) else "more rows than a float can count"
    note = (
        f"At the same KL it would take {needed} to say something. These would help: {'; '.join(helps)}. "
        '`certify` with method="sequential" needs far fewer rows.'
    )
    return replace(result, notes=(*result.notes, note), details={**result.details, "samples_needed": rows})


def _grid(theorem: Theorem) -> tuple[dict[float, float], float]:
    """J at each lambda of a grid that no data went into, and the ln(C_delta / delta) inside each J."""
    if theorem.form == "corollary":
        _, lam, moment, _ = theorem.gap(0.0)
        return {lam: moment} if 0 < lam < math.inf else {}, theorem.confidence_term
    grid = [lam for lam in theorem.temperature_grid() if lam < math.inf]
    paid = replace(theorem, delta=theorem.delta / max(len(grid), 1))
    return {lam: paid.log_moment(lam) for lam in grid}, paid.confidence_term
