"""The spectral inequality applied to a posterior, and put into words."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...core.problem import Problem
from ...data.channels import require_same_order
from ...errors import NotApplicableError, require_number
from ...lti.generator import Generator
from ...lti.model import Model
from ...lti.norms import lag_energy, peak_gain, series
from ...lti.system import System
from .. import assumption_tests
from ..assumption_tests import (
    against_declared_spectrum,
    against_disturbance,
    against_gaussian,
    against_generator,
)
from ..budget.change_of_measure import Budget, Budgets
from ..certificate import Certificate, in_plain_units
from ..scored_rows import ScoredRows
from ..sequential.certificate import DISTANCE, KL, MEAN_LOSS, PAID
from .bound import best_temperature, distance_from_mean, distance_term


class SpectrumSource(NamedTuple):
    """Where the constants come from. Exactly one of a generator, a disturbance, or the two numbers is given."""

    generator: Generator | None = None
    disturbance: Model | None = None
    peak: float | None = None
    memory: float | None = None


def check_source(problem: Problem, source: SpectrumSource) -> None:
    generator, disturbance, peak, memory = source
    dims, fitted = problem.design.dims, problem.records[0]._channels
    if not problem.design.structure.is_linear:
        raise NotApplicableError('The spectral certificate is for linear models. Use method="sequential".')
    assumption_tests.require_every_row(problem, "The spectral certificate")
    if sum([generator is not None, disturbance is not None, peak is not None or memory is not None]) != 1:
        raise NotApplicableError(
            "The spectral certificate needs one source for its constants: `generator=`, or `disturbance=` for a "
            "designed input, or `error_peak=` with `error_memory=`. generator=bs.Generator.from_data(data) gives "
            'an estimate, and method="sequential" needs no constants.'
        )
    if generator is not None:
        if not isinstance(generator, Generator) or (generator.ny, generator.nu) != (dims.ny, dims.nu):
            raise ValueError(f"`generator` must be a bs.Generator of {dims.ny} outputs, {dims.nu} inputs.")
        require_same_order(generator.channels, fitted, "the generator", "the fitted record")
        if generator.noise != "gaussian":
            raise NotApplicableError(
                'The spectral certificate needs Gaussian noise. Use method="sequential" or "mixing".'
            )
    elif disturbance is not None:
        if not isinstance(disturbance, Model) or disturbance.noise_cov is None or disturbance.ny != dims.ny:
            raise ValueError(f"`disturbance` must be a bs.Model with {dims.ny} outputs and a `noise_cov`.")
        outputs = disturbance.channels._replace(inputs=fitted.inputs)  # only its noise part is used
        require_same_order(outputs, fitted, "the disturbance", "the fitted record")
        if not disturbance.stable:
            raise NotApplicableError("A designed input means open loop, so give a stable `disturbance`.")
    else:
        require_number("error_peak", peak)
        require_number("error_memory", memory, -math.ulp(0.0))


def spectral_certificate(
    budgets: Budgets, chosen: Any, confidence: float, source: SpectrumSource
) -> Certificate:
    """`chosen` is an estimate's name, or a model."""
    sample, estimate = budgets.sample, chosen if isinstance(chosen, str) else "model"
    check_source(problem := sample.problem, source)
    # A draw from converged chains is covered by the lemma itself. Any other model is reached from the draws.
    single = estimate == "draw" and sample.follows_posterior
    budget, designed = budgets.single if single else budgets.average, source.disturbance is not None
    rows, scored, model, own = (
        budget.rows,
        replace(ScoredRows.of(problem, budget.first), robust=False),
        None,
        None,
    )
    if estimate == "model":
        model, own = chosen, scored.errors_of(chosen)
    elif not single and estimate != "posterior":
        point = sample.point(estimate, budgets.seed)
        model, own = problem.models(point)[0], np.concatenate([block[0] for block in budget.errors(point)])
    size, size_price = budgets.error_size(2.0)
    weights = np.ones(1) if len(size) == 1 else 1 / size
    typical_loss = float(((size * weights) ** 2).sum())

    drawn, filters = problem.models(budget.draws), []
    if source.peak is None:
        filters = [_error_filter(model, source, weights) for model in drawn]
        peak = max(map(peak_gain, filters)) ** 2
        memory = 0.0 if designed else float(np.mean([*map(lag_energy, filters)]))
    else:  # they are declared in the data's units, and no error is weighted by more than this
        peak, memory = (float(value or 0.0) * float(weights.max()) ** 2 for value in source[2:])

    average, empirical, apart = _mean_losses(budget, own, weights)
    prices = {**budget.prices, "the errors' size": size_price}
    fixed = sum(prices.values()) - math.log(1 - confidence)
    guess = math.sqrt(budget.typical_nats * rows * len(size) / (1 + designed)) / typical_loss
    lam, factor, prices["lambda"] = best_temperature(
        guess=guess, loss=average, budget=budget.kl + fixed, peak=peak, rows=rows, designed=designed
    )
    per_nat = factor / lam

    stretches = int(np.sum(np.cumsum([len(record) for record in problem.signals]) > budget.first))
    terms = {
        MEAN_LOSS: average,
        "the errors' fluctuation": average * (factor - 1),
        KL: budget.kl * per_nat,
        PAID: (fixed + prices["lambda"]) * per_nat,
        "the errors' memory": stretches * memory / rows,
    }
    if model is not None and (risk := sum(terms.values())) >= 0:
        if source.generator is not None:
            distance = distance_from_mean(_error_filter(model, source, weights), filters)
        elif designed and not any(m.K.any() for m in (model, *drawn)):
            distance = math.sqrt(apart)  # these predictions follow the input alone, so a repeat has the same
        else:
            raise NotApplicableError(
                "The distance of one model from the draws depends on the plant, so it needs `generator=`. "
                'Use estimate="posterior", or method="sequential".'
            )
        terms[DISTANCE] = distance_term(risk=risk, squared_distance=distance**2)

    weighted = "" if len(size) == 1 else "weighted "
    if designed:
        quantity = f"the {weighted}squared one-step error to be expected of {budget.subject(estimate)}, "
        quantity += (
            "if the scored rows were run again with the same input and from the same state of the plant "
        )
        quantity += "and the disturbance,"
        condition = "The loop is open, and the disturbance is Gaussian with the dynamics of the given model."
    else:
        quantity = f"the steady-state variance of the {weighted}one-step error of {budget.subject(estimate)},"
        condition = "The outputs and inputs come from the given generator, with Gaussian innovations."
        if source.generator is None:
            condition = (
                "The data are stationary, linear and Gaussian. For every draw, in the data's units, the errors' "
                f"spectrum is at most {source.peak:g} and their memory at most {source.memory:g}."
            )
    given = source.generator or source.disturbance
    estimated = given is not None and given.estimated
    notes = ["It covers one-step prediction only."]
    if estimated:
        notes.append(
            f"The {'disturbance' if designed else 'generator'} was fitted to data, so its constants are estimates."
        )
    rivals = scored.baselines(lambda errors: ((errors * weights) ** 2).sum(axis=1))
    return Certificate(
        method="spectral",
        estimate=estimate,
        quantity=quantity,
        confidence=confidence,
        bound=sum(terms.values()),
        empirical=empirical,
        kl=budget.kl,
        trivial=budget.loss_of_the_mean(weights),
        trivial_reason="the loss of predicting the mean",
        rows=rows,
        terms={name: float(value) for name, value in terms.items()},
        checked=budget.checked,
        assumed=(condition, *budget.assumed),
        scope="Not covered: longer horizons"
        + (
            ", and a run with another input or from another state."
            if designed
            else ", and a constant offset in the errors."
        ),
        notes=tuple(notes),
        guarantee=not estimated,
        weights=tuple(map(float, weights)),
        prices=prices,
        details={
            "peak": peak,
            "memory": memory,
            "inverse_temperature": lam,
            "lead_in_rows": budget.first,
            "draws": len(drawn),
            "subject": budget.subject(estimate),
        },
        baselines={**rivals, "unclipped": empirical},
        warnings=tuple(_objections(budget, source, weights, peak)),
        **in_plain_units(sum(terms.values()), rivals["mean"], weights, scored),
    )


def _objections(budget: Budget, source: SpectrumSource, weights: np.ndarray, peak: float) -> list[str]:
    """What the record says against the source of the constants. `peak` is that of the weighted errors."""
    problem, blocks = budget.sample.problem, []
    for block in budget.errors(budget.draws.spread_out(16)):
        blocks.append(block)
        if sum(part.shape[1] for part in blocks) >= assumption_tests.MAX_ROWS:
            break
    errors = np.concatenate(blocks, axis=1)[:, : assumption_tests.MAX_ROWS]
    if not np.isfinite(errors).all():  # the bound is then infinite too
        return []
    mean = errors.mean(axis=0)  # its spectrum is at most the largest of the draws'
    if source.disturbance is not None:
        rows = budget.first + len(mean)
        inputs = np.concatenate([part.record.u[part.skip :][:rows] for part in problem.signals])
        found = against_disturbance(problem.records, mean * weights, inputs[budget.first : rows], peak)
    elif source.generator is not None:
        found = [] if source.generator.estimated else against_generator(problem.records, source.generator)
    else:
        found = against_declared_spectrum(errors, float(source.peak or 0), float(source.memory or 0))
    return found + against_gaussian(mean)


def _error_filter(model: Model, source: SpectrumSource, weights: np.ndarray) -> System:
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


def _mean_losses(budget: Budget, own: np.ndarray | None, weights: np.ndarray) -> tuple[float, float, float]:
    """The draws' mean loss, the certified model's, and its squared distance from the draws' mean prediction."""
    done, sums = 0, np.zeros(3)
    for errors in budget.errors(budget.draws):
        drawn = errors * weights
        mine = drawn if own is None else own[None, done : done + errors.shape[1]] * weights
        sums += [(part**2).sum() / len(part) for part in (drawn, mine, mine - drawn.mean(axis=0))]
        done += errors.shape[1]
    average, empirical, apart = map(float, sums / budget.rows)
    return average, empirical, apart
