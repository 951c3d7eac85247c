"""Every check that applies to a posterior, gathered into one verdict."""

import warnings
from collections.abc import Sequence

import numpy as np

from ...core.fitted import Fitted
from ...data.feedback import detect_feedback
from ...data.record import Data, as_records, matched
from ...errors import DataError, NotApplicableError, SysIdWarning
from ...inference.calibration import most_widening
from ...inference.cautions import cautions_of, not_converged
from ...inference.faults import fault_places
from ...inference.posterior import Posterior, main_model, sample_of
from ...lti.model import Model
from ...lti.settling import EXPLOSIVE, rings_out_of_hand
from ...lti.system import System, markov, spectral_radius
from ...runtime.threads import float64
from ..held_out import held_out
from ..linear import at_usual_input, beyond_the_record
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

    Notes
    -----
    A fault's size is its root mean square, as a share of the step response's. A pool is judged by its mean model and
    its whole band, and any other posterior by its MAP. These are the topics, with the sizes for care and for bad:

    - "convergence": Gaussian draws that fail their check; chains that disagree.
    - "simulation": a fit of the plant alone under 50%; under -50%.
    - "misfit": a part of the step response that the model lacks, of over 3% and outside the bands; of over 10%.
    - "drift" and "colour": bands that are 1.7 times too narrow, or a trend; 3 times too narrow.
    - "change" and "levels": a response that differs between stretches or between levels by over 5%; by over 30%.
    - "feedback": a loop that misleads this structure, which is always bad.
    - "unstable": over 2.5% of the draws; an exploding mode that swings in under four rows.
    - "backlash", "saturation", "inputs", "excitation", "spikes", "twins" and "integration" call for care at most. So do
      "range", "new rows" and "new bands", which judge the test rows.

    Most checks regress the whitened errors on the pattern that a fault would leave. That needs a model of at most 36
    paths, whose inputs move and whose free run settles. Any other is judged by its residual tests. Of a very long
    record four pieces are tested, and of many records the six longest.
    """
    problem, model, gain_range = sample_of(posterior).problem, main_model(posterior), (1.0, 1.0)
    given = () if test is None else as_records(test)
    unseen = held_out(
        posterior.records, [matched(record, posterior.records[0]._channels) for record in given]
    )
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", SysIdWarning)
        feedback = detect_feedback(problem.cleaned)
        linear = at_usual_input(model, problem.cleaned)
        checks = [_convergence(posterior), *_of_the_record(posterior, bool(feedback.found.any()))]
        checks += _of_the_dynamics(posterior, model, linear)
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
            beyond = beyond_the_record(model, unseen.record.u[unseen.start :])
            checks += [Check("range", "care", text) for text in beyond]
            checks.append(new_rows.scored(model, new[0], unseen.start, start_up_of(posterior, new[0])))
            checks += new_rows.held_by_the_band(posterior, unseen.record, unseen.start)
        elif given:
            checks.append(
                Check("new rows", "care", "It was not tested on new rows: all that were given were fitted.")
            )
    return Verdict.of(checks, gain_range)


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
    is_approximate = diagnostics.is_approximate and not diagnostics.timed_out
    if not diagnostics.converged:
        return Check("convergence", "care" if is_approximate else "bad", not_converged(posterior))
    if is_approximate:
        return Check("convergence", "good", diagnostics.headline)
    text = (
        f"Converged: the worst R-hat is {diagnostics.r_hat:.3f}, with {diagnostics.ess:.0f} effective draws."
    )
    return Check("convergence", "good", text)


def _of_the_record(posterior: Posterior, in_a_loop: bool) -> list[Check]:
    problem, found, checks = sample_of(posterior).problem, cautions_of(posterior), []
    if found.feedback:
        checks.append(Check("feedback", "bad", found.feedback))
    elif in_a_loop:
        checks.append(
            Check("feedback", "good", "The record looks like feedback, which does not bias this model.")
        )
    if found.spikes:
        checks.append(Check("spikes", "care", found.spikes))
    elif repairs := problem.learned.repairs:
        places = fault_places(repairs, problem.records)
        checks.append(Check("spikes", "good", f"Sensor faults were set aside: {places}."))
    checks += inputs.that_move_together(problem.cleaned) + inputs.that_step_once(problem.cleaned)
    if found.excitation:
        checks.append(Check("excitation", "care", found.excitation))
    if found.twins:
        checks.append(Check("twins", "care", found.twins))
    if found.form:
        checks.append(Check("integration", "care", found.form))
    return checks


def _of_the_dynamics(posterior: Posterior, model: Fitted, linear: Model | None) -> list[Check]:
    problem, checks = sample_of(posterior).problem, []
    if linear and rings_out_of_hand(linear.delayed_plant.system.A, max(map(len, problem.records))):
        text = (
            "The model has an unstable oscillation that is too fast for any controller to have held. It probably "
            "describes the noise or the controller, and not the plant."
        )
        text += "" if posterior.choice else " Try stable=True, or a lower order."
        checks.append(Check("unstable", "bad", text))
    elif (share := posterior.diagnostics.unstable_share or 0) > SOME_UNSTABLE:
        text = f"The plant may be unstable: in {share:.0%} of the draws its free run diverges."
        if linear is model and not posterior.choice:
            text += (
                " If it integrates, fit bs.ProcessModel(integrator=True). If it is stable, try stable=True."
            )
        checks.append(Check("unstable", "care", text))
    if problem.design.disturbance and linear and _wanders(linear):
        checks.append(Check("drift", "good", "The output drifts, which the model's disturbance allows for."))
    return checks


def _wanders(model: Model) -> bool:
    """Whether an output's noise is still much like itself after `SHORT_MEMORY` rows."""
    feedback, lag = model.noise_model, plant.SHORT_MEMORY
    noise = System(feedback.A, feedback.K, feedback.C, np.eye(model.ny))
    taps = np.diagonal(markov(noise, 25 * lag), axis1=1, axis2=2)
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
    with_the_past = 0.0 if found.white else np.abs(found.autocorrelation[1:]).max()
    with_the_inputs = 0.0 if found.uncorrelated else np.abs(found.cross_correlation).max()
    if (largest := max(with_the_past, with_the_inputs)) > STRONG:
        return Check("misfit", "care", " ".join(found.findings))
    return Check(
        "misfit", "good", f"The errors have correlations of up to {largest:.2f}, too little to matter."
    )
