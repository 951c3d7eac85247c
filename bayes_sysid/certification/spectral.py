"""The spectral certificate: the steady-state error, for Gaussian data (docs/theory/spectral.md)."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..data.channels import require_same_order
from ..errors import NotApplicableError, require_number
from ..inference.draws import Draws, models
from ..inference.problem import Problem
from ..lti.generator import Generator
from ..lti.model import Model
from ..lti.norms import h2_norm, lag_energy, peak_gain, series
from ..lti.system import System, markov
from . import doubts
from .baselines import measure_baselines
from .certificate import Certificate
from .choices import GRID_PRICES, GRID_STEPS
from .ledger import Ledger


class Source(NamedTuple):
    """Where the constants come from. Exactly one of a generator, a disturbance, or the two numbers is given."""

    generator: Generator | None = None
    disturbance: Model | None = None
    peak: float | None = None
    memory: float | None = None


def spectral_factor(*, inverse_temperature: float, peak: float, rows: int, designed: bool = False) -> float:
    """With x = 2 lambda M / N, where M bounds every draw's error spectrum, and K the ledger's budget,

        the draws' mean error variance <= (mean loss + K / lambda) x / ln(1 + x) + D / N.

    For a designed input the factor is 1 + x, there is no D, and the bound is on the loss of a repeated run.
    """
    x = 2 * float(inverse_temperature) * peak / rows
    if designed or not 1e-12 < x < math.inf:
        return 1 + x
    return x / math.log1p(x)


def check_source(problem: Problem, source: Source) -> None:
    generator, disturbance, peak, memory = source
    dims, fitted = problem.design.dims, problem.records[0]._channels
    if not problem.design.structure.linear:
        raise NotApplicableError('The spectral certificate is for linear models. Use method="sequential".')
    if sum([generator is not None, disturbance is not None, peak is not None or memory is not None]) != 1:
        raise NotApplicableError(
            "The spectral certificate needs one source for its constants: `generator=`, or `disturbance=` for a "
            "designed input, or `error_peak=` with `error_memory=`. generator=bs.Generator.from_data(data) gives "
            'an estimate, and method="sequential" needs no constants.'
        )
    if generator is not None:
        if not isinstance(generator, Generator) or (generator.ny, generator.nu) != (dims.ny, dims.nu):
            raise ValueError(
                f"`generator` must be a bs.Generator with {dims.ny} outputs and {dims.nu} inputs."
            )
        require_same_order(generator._channels, fitted, "the generator", "the fitted record")
        if generator.noise != "gaussian":
            raise NotApplicableError(
                'The spectral certificate needs Gaussian noise. Use method="sequential" or "mixing".'
            )
    elif disturbance is not None:
        if not isinstance(disturbance, Model) or disturbance.noise_cov is None or disturbance.ny != dims.ny:
            raise ValueError(f"`disturbance` must be a bs.Model with {dims.ny} outputs and a `noise_cov`.")
        outputs = disturbance._channels._replace(inputs=fitted.inputs)  # only its noise part is used
        require_same_order(outputs, fitted, "the disturbance", "the fitted record")
        if not disturbance.stable:
            raise NotApplicableError(
                "A designed input means open loop, which needs a stable `disturbance` model."
            )
    else:
        require_number("error_peak", peak)
        require_number("error_memory", memory, -math.ulp(0.0))


def spectral_certificate(
    ledger: Ledger, estimate: str, point: Draws | None, confidence: float, source: Source
) -> Certificate:
    problem, rows, designed = ledger.posterior._problem, ledger.rows, source.disturbance is not None
    size, size_price = ledger.error_size(2.0)
    weights = np.ones(1) if len(size) == 1 else 1 / size
    typical_loss = float(((size * weights) ** 2).sum())

    drawn, filters = models(problem, ledger.draws), []
    if source.peak is None:
        filters = [_error_filter(model, source, weights) for model in drawn]
        peak, memory = (
            max(map(peak_gain, filters)) ** 2,
            0.0 if designed else float(np.mean([*map(lag_energy, filters)])),
        )
    else:  # they are declared in the data's units, and no error is weighted by more than this
        peak, memory = (
            float(value or 0.0) * float(weights.max()) ** 2 for value in (source.peak, source.memory)
        )

    average, empirical, apart = _mean_losses(ledger, point, weights)
    prices = {**ledger.prices, "the errors' size": size_price}
    fixed = sum(prices.values()) - math.log(1 - confidence)
    typical = 6 + min(problem.design.count + problem.parameters.size, 40)
    grid = math.sqrt(typical * rows * len(size) / (1 + designed)) / typical_loss * 2.0**GRID_STEPS
    factors = np.array(
        [spectral_factor(inverse_temperature=lam, peak=peak, rows=rows, designed=designed) for lam in grid]
    )
    best = int(np.argmin((average + (ledger.kl + fixed + GRID_PRICES) / grid) * factors))
    prices["lambda"], per_nat = float(GRID_PRICES[best]), factors[best] / grid[best]

    stretches = int(np.sum(np.cumsum([len(record) for record in problem.signals]) > ledger.first))
    terms = {
        "the draws' mean loss on the scored rows": average,
        "the errors' fluctuation": average * (factors[best] - 1),
        "KL from the reference prior": ledger.kl * per_nat,
        "confidence and paid choices": (fixed + prices["lambda"]) * per_nat,
        "the errors' memory": stretches * memory / rows,
    }
    if point is not None and (risk := sum(terms.values())) >= 0:
        model = models(problem, point)[0]
        if source.generator is not None:
            distance = _distance_from_mean(_error_filter(model, source, weights), filters)
        elif designed and not any(m.K.any() for m in (model, *drawn)):
            distance = math.sqrt(
                apart
            )  # these predictions depend on the input alone, so a repeat has the same
        else:
            raise NotApplicableError(
                "The distance of one model from the draws depends on the plant, so it needs `generator=`. "
                'Use estimate="posterior", or method="sequential".'
            )
        terms["this model's distance from the draws"] = distance**2 + 2 * math.sqrt(risk) * distance

    weighted = "" if len(size) == 1 else "weighted "
    if designed:
        quantity = (
            f"the {weighted}squared one-step error to be expected of {ledger.subject(estimate)}, if the "
        )
        quantity += "scored rows were run again with the same input and from the same state,"
        condition = "The loop is open, and the disturbance is Gaussian with the dynamics of the given model."
    else:
        quantity = f"the steady-state variance of the {weighted}one-step error of {ledger.subject(estimate)},"
        condition = "The outputs and inputs come from the given generator, with Gaussian innovations."
        if source.generator is None:
            condition = (
                "The data are stationary, linear and Gaussian. For every draw, in the data's units, the errors' "
                f"spectrum is at most {source.peak:g} and their memory at most {source.memory:g}."
            )
    given = source.generator or source.disturbance
    estimated = given is not None and given.estimated
    notes = [f"The loss measured on the scored rows is {empirical:.4g}. It covers one-step prediction only."]
    if not designed:
        notes.append("A constant offset in the errors is not part of their variance.")
    if estimated:
        notes.append(
            f"The {'disturbance' if designed else 'generator'} was fitted to data, so its constants are estimates."
        )
    rivals = measure_baselines(problem, ledger.first, lambda errors: ((errors * weights) ** 2).sum(axis=1))
    return Certificate(
        method="spectral",
        estimate=estimate,
        quantity=quantity,
        confidence=confidence,
        bound=sum(terms.values()),
        empirical=empirical,
        kl=ledger.kl,
        trivial=ledger.loss_of_the_mean(weights),
        trivial_reason="the loss of predicting the mean",
        rows=rows,
        terms={name: float(value) for name, value in terms.items()},
        checked=ledger.checked,
        assumed=(condition, *ledger.assumed),
        notes=tuple(notes),
        guarantee=not estimated,
        weights=tuple(map(float, weights)),
        prices=prices,
        details={
            "peak": peak,
            "memory": memory,
            "inverse_temperature": float(grid[best]),
            "lead_in_rows": ledger.first,
            "draws": len(drawn),
            "subject": ledger.subject(estimate),
        },
        baselines={**rivals, "unclipped": empirical},
        warnings=tuple(_objections(ledger, source, weights, peak)),
    )


def _objections(ledger: Ledger, source: Source, weights: np.ndarray, peak: float) -> list[str]:
    """What the record says against the source of the constants. `peak` is that of the weighted errors."""
    problem, blocks = ledger.posterior._problem, []
    for block in ledger.errors(ledger.draws.spread_out(16)):
        blocks.append(block)
        if sum(part.shape[1] for part in blocks) >= doubts.MAX_ROWS:
            break
    errors = np.concatenate(blocks, axis=1)[:, : doubts.MAX_ROWS]
    if not np.isfinite(errors).all():  # the bound is then infinite too
        return []
    mean = errors.mean(axis=0)  # its spectrum is at most the largest of the draws'
    if source.disturbance is not None:
        inputs = np.concatenate(
            [part.record.u[part.skip :][: ledger.first + len(mean)] for part in problem.signals]
        )
        found = doubts.against_disturbance(
            problem.records, mean * weights, inputs[ledger.first :][: len(mean)], peak
        )
    elif source.generator is not None:
        found = (
            [] if source.generator.estimated else doubts.against_generator(problem.records, source.generator)
        )
    else:
        found = doubts.against_declared_spectrum(errors, float(source.peak or 0), float(source.memory or 0))
    return found + doubts.against_gaussian(mean)


def _error_filter(model: Model, source: Source, weights: np.ndarray) -> System:
    """From unit-variance innovations to the weighted one-step error."""
    if source.generator is not None:
        A, B, C, D = source.generator.error_system(model)
    else:
        noise, (A, B, C, _) = source.disturbance, model.predictor
        assert noise is not None and noise.noise_cov is not None
        root = np.linalg.cholesky(noise.noise_cov)
        whitening = System(A, B[:, : model.ny], -C, np.eye(model.ny))
        A, B, C, D = series(System(noise.A, noise.K @ root, noise.C, root), whitening)
    return System(A, B, weights[:, None] * C, weights[:, None] * D)


def _mean_losses(ledger: Ledger, point: Draws | None, weights: np.ndarray) -> tuple[float, float, float]:
    """The draws' mean loss, the certified model's, and its squared distance from the draws' mean prediction."""
    together = (
        ledger.draws if point is None else Draws(*map(np.concatenate, zip(ledger.draws, point, strict=True)))
    )
    count, sums = len(ledger.draws.x), np.zeros(3)
    for errors in ledger.errors(together):
        drawn = errors[:count] * weights
        own = drawn if point is None else errors[count:] * weights
        sums += [(part**2).sum() / len(part) for part in (drawn, own, own - drawn.mean(axis=0))]
    average, empirical, apart = map(float, sums / ledger.rows)
    return average, empirical, apart


def _distance_from_mean(own: System, others: list[System]) -> float:
    """At least the H2 distance between one system and the mean of the others: exact taps, and every tail in full."""
    lags = 200 + 2 * len(own.A)

    def tail(system: System) -> float:
        return h2_norm(
            System(system.A, np.linalg.matrix_power(system.A, lags - 1) @ system.B, system.C, 0 * system.D)
        )

    while tail(own) > 1e-4 * h2_norm(own) and lags < 5000:
        lags *= 2
    batches = (
        System(*map(np.array, zip(*others[i : i + 20], strict=True))) for i in range(0, len(others), 20)
    )
    mean = sum(markov(batch, lags).sum(axis=0) for batch in batches) / len(others)
    return float(np.linalg.norm(markov(own, lags) - mean) + tail(own) + np.mean([*map(tail, others)]))
