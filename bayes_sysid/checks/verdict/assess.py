"""Every check that applies to a posterior, gathered into one verdict."""

import warnings
from collections.abc import Sequence

import numpy as np

from ...core.fitted import Fitted
from ...data.feedback import detect_feedback
from ...data.record import Data, as_records, matched
from ...errors import DataError, NotApplicableError, SysIdWarning
from ...inference import cautions
from ...inference.calibration import most_widening
from ...inference.faults import fault_places
from ...inference.posterior import Posterior, is_linear, main_model, sample_of
from ...lti.model import Model
from ...lti.settling import EXPLOSIVE, rings_out_of_hand
from ...lti.system import System, markov, spectral_radius
from ...runtime.threads import float64
from ..held_out import held_out
from ..runs import start_up_of, without_its_faults
from ..whiteness import check_residuals
from . import inputs, new_rows, plant, simulation
from .response import MOST_PATHS, Response
from .result import Check, Verdict

VAGUE = 0.15  # the half-width of the 90% band, as a share of the step response
SOME_UNSTABLE = 0.025  # of the draws. So few do not reach into a 90% band
STRONG = 0.15  # a correlation of the errors


@float64
def assess(posterior: Posterior, test: Data | Sequence[Data] | None = None) -> Verdict:
    """Whether the model and its bands can be believed, and if not, why and what to try.

    Parameters
    ----------
    posterior
        The result of any fit.
    test
        A further record, or the whole one of which a part was fitted. Only rows that were not fitted count.

    Returns
    -------
    Verdict
        Its `level` is "good", "care" or "bad", and its `reasons` say why.
    """
    problem, model, gain_range = sample_of(posterior).problem, main_model(posterior), (1.0, 1.0)
    given = () if test is None else as_records(test)
    unseen = held_out(
        posterior.records, [matched(record, posterior.records[0]._channels) for record in given]
    )
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", SysIdWarning)
        feedback = detect_feedback(problem.cleaned)
        linear = _linearised(model, problem.cleaned)
        checks = [_convergence(posterior), *_of_the_record(posterior, linear, bool(feedback.found.any()))]
        new = [without_its_faults(posterior, unseen.record)[0]] if unseen else []
        if linear and (records := _for_regression(posterior, model, linear)):
            response, at_once = Response.of(posterior, linear), not feedback.at_once.any()
            found, gain_range = plant.of_fitted_rows(posterior, model, response, records, at_once)
            checks += [*found, *_of_the_bands(posterior, response, is_straight=gain_range == (1.0, 1.0))]
            checks.append(simulation.of_fitted_rows(model, records))
            if unseen and all(check.level == "good" for check in checks if check.topic == "misfit"):
                later = _measured(plant.testable(model, [new[0][max(unseen.start - model.fewest_rows, 0) :]]))
                checks += plant.of_new_rows(model, response, later, at_once) if later else []
        else:
            checks.append(_residuals(posterior))
        if unseen:
            checks.append(new_rows.scored(model, new[0], unseen.start, start_up_of(posterior, new[0])))
            checks += new_rows.held_by_the_band(posterior, unseen.record, unseen.start)
        elif given:
            checks.append(
                Check("new rows", "care", "It was not tested on new rows: all that were given were fitted.")
            )
    return Verdict.of(checks, gain_range)


def _linearised(model: Fitted, records: Sequence[Data]) -> Model | None:
    """At the inputs' mean, if the model settles there."""
    try:
        return model.linearised(np.mean([record.u.mean(axis=0) for record in records], axis=0))
    except NotApplicableError:
        return None


def _for_regression(posterior: Posterior, model: Fitted, linear: Model) -> list[Data]:
    """None unless the inputs move, and the step response stays finite."""
    if not 0 < linear.ny * linear.nu <= MOST_PATHS:
        return []
    records = plant.testable(model, sample_of(posterior).problem.cleaned)
    if not (records and np.ptp(np.concatenate([record.u for record in records]), axis=0).all()):
        return []
    return (
        records
        if spectral_radius(linear.delayed_plant.system.A) ** max(map(len, records)) < EXPLOSIVE
        else []
    )


def _measured(records: list[Data]) -> list[Data]:
    """None unless they hold each output at least twice, without which it has no spread to test against."""
    counts = sum((~np.isnan(record.y)).sum(axis=0) for record in records)
    return records if np.min(counts) >= 2 else []


def _convergence(posterior: Posterior) -> Check:
    diagnostics = posterior.diagnostics
    is_approximate = diagnostics.source == "laplace" and not diagnostics.timed_out
    if not diagnostics.converged:
        return Check("convergence", "care" if is_approximate else "bad", cautions.not_converged(posterior))
    if is_approximate:
        return Check("convergence", "good", diagnostics.headline)
    text = (
        f"Converged: the worst R-hat is {diagnostics.r_hat:.3f}, with {diagnostics.ess:.0f} effective draws."
    )
    return Check("convergence", "good", text)


def _of_the_record(posterior: Posterior, linear: Model | None, in_a_loop: bool) -> list[Check]:
    problem, checks = sample_of(posterior).problem, []
    if harm := cautions.harmful_feedback(posterior):
        checks.append(Check("feedback", "bad", harm))
    elif in_a_loop:
        checks.append(
            Check("feedback", "good", "The record looks like feedback, which does not bias this model.")
        )
    if faults := cautions.fault_warning(posterior):
        checks.append(Check("spikes", "care", faults))
    elif repairs := problem.learned.repairs:
        checks.append(
            Check(
                "spikes", "good", f"Sensor faults were set aside: {fault_places(repairs, problem.records)}."
            )
        )
    checks += inputs.that_move_together(problem.cleaned) + inputs.that_step_once(problem.cleaned)
    if poor := cautions.poor_excitation(problem):
        checks.append(Check("excitation", "care", poor))
    if twins := cautions.twin_outputs(problem):
        checks.append(Check("twins", "care", twins))
    if linear and rings_out_of_hand(linear.delayed_plant.system.A, max(map(len, problem.records))):
        text = (
            "The model has an unstable oscillation that is too fast for any controller to have held. It probably "
            "describes the noise or the controller, and not the plant."
        )
        text += "" if posterior.choice else " Try stable=True, or a lower order."
        checks.append(Check("unstable", "bad", text))
    elif (share := posterior.diagnostics.unstable_share or 0) > SOME_UNSTABLE:
        remedy = "If it integrates, fit bs.ProcessModel(integrator=True). If it is stable, try stable=True."
        text = f"The plant may be unstable: in {share:.0%} of the draws its free run diverges."
        checks.append(
            Check(
                "unstable",
                "care",
                f"{text} {remedy}" if is_linear(posterior) and not posterior.choice else text,
            )
        )
    if problem.design.disturbance and linear and _wanders(linear):
        checks.append(Check("drift", "good", "The output drifts, which the model's disturbance allows for."))
    return checks


def _wanders(model: Model) -> bool:
    """Whether an output's noise is still much like itself after `SHORT_MEMORY` rows."""
    feedback, lag = model.noise_model, plant.SHORT_MEMORY
    taps = np.diagonal(
        markov(System(feedback.A, feedback.K, feedback.C, np.eye(model.ny)), 25 * lag), 0, 1, 2
    )
    return bool(((taps[lag:] * taps[:-lag]).sum(axis=0) > 0.5 * (taps**2).sum(axis=0)).any())


def _of_the_bands(posterior: Posterior, response: Response, is_straight: bool) -> list[Check]:
    band, moves = response.band, "larger or more moves" if is_straight else "more moves"
    if band > VAGUE:
        text = (
            f"The record says little of the step response: its 90% band is {min(band, 9.99):.0%} of it to either "
            f"side. It needs more excitation, by {moves} of the input, or more rows."
        )
        checks = [Check("excitation", "care", text)]
    else:
        checks = [Check("bands", "good", f"The step response's 90% band is {band:.1%} of it to either side.")]
    if posterior.widening > 1 and posterior.widening >= most_widening(sample_of(posterior).problem):
        text = (
            "The estimate changes more between stretches of the record than calibration can allow for, so the bands "
            "are still too narrow. The plant changes, or the model is too simple. Fit the stretches apart to see which."
        )
        checks.append(Check("change", "care", text))
    return checks


def _residuals(posterior: Posterior) -> Check:
    """For a model whose step response cannot be tested."""
    try:
        found = check_residuals(posterior)
    except (DataError, NotApplicableError) as error:
        return Check("misfit", "care", f"The errors were not tested. {error}")
    if found.white and found.uncorrelated:
        return Check("misfit", "good", " ".join(found.findings))
    tables = [found.autocorrelation[1:]] * (not found.white) + [found.cross_correlation] * (
        not found.uncorrelated
    )
    if (largest := max(np.abs(table).max() for table in tables)) > STRONG:
        return Check("misfit", "care", " ".join(found.findings))
    return Check(
        "misfit", "good", f"The errors have correlations of up to {largest:.2f}, too little to matter."
    )
