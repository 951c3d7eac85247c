"""From a posterior to its confidence set."""

import warnings

from ...data.missing import require_complete
from ...errors import SysIdWarning, require_count, require_number
from ...inference.posterior import Posterior, sample_of
from ...runtime.threads import float64
from ..assumption_tests import GAPS, against_confidence_set
from ..budget.change_of_measure import LEAD_IN, Budget, Budgets
from ..start import against_start, assumed_start
from .any_order import AnyOrder, any_order
from .assumptions import against_any_order, against_memory, assumptions
from .confidence_set import EXCESS_RISK_SHARE, ConfidenceSet
from .fading_memory import FadingMemory, channel_delays, drawn_weights, proposed_memory
from .level_set import LevelSet, level_set, require_set_applies
from .proved import ProvedFigures
from .tap_set import TapSet, structure_set, unit_deviations


@float64
def confidence_set(
    posterior: Posterior,
    confidence: float = 0.95,
    *,
    noise_std: float | None = None,
    memory: FadingMemory | str | None = None,
    lead_in: float = LEAD_IN,
    seed: int = 0,
) -> ConfidenceSet:
    """The set of models that a record cannot rule out, which holds the true system with a given probability.

    It assumes that the structure holds the true system, unless there is a `memory`. Feedback is allowed, but for a
    structure that reads u[t] it must not act within the sample.

    Parameters
    ----------
    posterior
        That of a linear structure.
    confidence
        The probability that the set holds the true system.
    noise_std
        A level, in the outputs' units, at which the innovations are sub-Gaussian in every direction. Without it they
        are taken as Gaussian, with an unknown covariance.
    memory
        With a `FadingMemory`, the set holds the true system whatever its order, and its figures need no search. An FIR
        or ARX set keeps its structure, and is narrowed by it. "auto" proposes a memory from the posterior, which makes
        the result an estimate.
    lead_in, seed
        As in `certify`.

    Returns
    -------
    ConfidenceSet
        It gives bounds on errors, bands on responses and tests of control loops.

    Notes
    -----
    A bounded prior starts from zero unless the fit had `initial_state="estimate"`, which a record that was cut from a
    running plant needs. A set of any order assumes nothing of the start. It cuts the predictor after 1,000 taps in all
    and pays for the tail, so a rate near 1 or a long delay makes it wide. You may try several memories at no cost in
    probability, but each result holds only if its own limit is true. An ARX set is exact but for its plant's H2 error
    and its impulse and step bands.
    """
    problem, confidence = sample_of(posterior).problem, require_number("confidence", confidence, 0, 1)
    noise_std = None if noise_std is None else require_number("noise_std", noise_std)
    if not (
        memory is None or isinstance(memory, FadingMemory) or isinstance(memory, str) and memory == "auto"
    ):
        raise ValueError(f'`memory` must be a bs.FadingMemory(size, rate) or "auto", but is {memory!r}.')
    require_set_applies(problem, noise_std)
    budget = Budgets(sample_of(posterior), lead_in, require_count("seed", seed)).average
    result = set_from_budget(budget, confidence, noise_std, seed, memory)
    for message in result.warnings:
        warnings.warn(message, SysIdWarning, stacklevel=3)
    return result


@float64
def set_from_budget(
    budget: Budget,
    confidence: float,
    noise_std: float | None,
    seed: int,
    given: FadingMemory | str | None = None,
) -> ConfidenceSet:
    sample, posterior, delays = budget.sample, Posterior(budget.sample), channel_delays(budget.sample)
    weights = drawn_weights(sample, unit_deviations(posterior.records).scale) if given else None
    memory = given
    if isinstance(memory, str):
        assert weights is not None
        memory = proposed_memory(weights, delays)

    region: LevelSet | AnyOrder
    tap_set: TapSet | None
    has_taps, free, mean_loss = sample.problem.design.reads_a_window, None, 0.0
    if memory and not has_taps:
        require_complete(posterior.records, "A set of any order", "Leave out `memory`, or cut")
        region = free = any_order(budget, noise_std, 1 - confidence, memory)
        tap_set, objections = free.tap_set, against_any_order(posterior, noise_std, free)
    else:
        share = 1.0 if noise_std is None else 1 - EXCESS_RISK_SHARE
        region, mean_loss = level_set(budget, noise_std, budget.nats(share * (1 - confidence)))
        tap_set = structure_set(region, memory, delays) if has_taps else None
        objections = against_start(sample, budget.first) + against_confidence_set(posterior, noise_std)
    if memory and tap_set and weights is not None:
        objections += against_memory(sample, memory, tap_set, weights)
    return ConfidenceSet(
        confidence=confidence,
        noise_std=noise_std,
        memory=memory,
        guarantee=memory is given and not objections,
        kl=budget.kl,
        assumed=(
            *assumptions(noise_std, memory, free),
            *(() if free else assumed_start(sample.problem.design)),
            *([GAPS] if sample.problem.has_gaps else []),
            *budget.assumed,
        ),
        warnings=tuple(objections),
        _budget=budget,
        _region=region,
        _proved=ProvedFigures(tap_set) if tap_set else None,
        _mean_loss=mean_loss,
        _seed=seed,
    )
