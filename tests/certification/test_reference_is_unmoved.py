"""The reference prior is a function of the lead-in's problem. Nothing that is not paid for may change that problem."""

import dataclasses
import inspect
import math

import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal, assert_equal
from plants import lag_record

import bayes_sysid as bs
from bayes_sysid.certification.budget.change_of_measure import Budgets, lead_in_of
from bayes_sysid.core.given import DISTURBANCE, SPIKES, Choice, Learned
from bayes_sysid.data.repairs import Repair
from bayes_sysid.data.scaling import Scaling
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.inference.designs import repicked
from bayes_sysid.inference.posterior import sample_of
from bayes_sysid.least_squares.candidate import count_price

ROWS, LEAD_IN = 200, 50  # that covers the history and a fifth of the rest
BOX = bs.GreyBox({"a": dist.Uniform(0.0, 0.99), "b": dist.Uniform(-5.0, 5.0)}, lambda a, b: (a, b, 1.0, 0))
STRUCTURES = {
    bs.StateSpace(2): {"pole_coordinates": dist.Normal(0.3, 0.01)},
    bs.StateSpace(1, "output"): {"dc_gain": dist.Normal(2.5, 0.01)},
    bs.FIR(4): {"kernel_scale": dist.LogNormal(0.0, 0.01)},
    bs.ARX(1, 1): {"noise_std": dist.LogNormal(-3.0, 0.01)},
    bs.ProcessModel(1): {"gain": dist.Normal(2.5, 0.01), "lag_sum": dist.LogNormal(1.5, 0.01)},
    BOX: {"b": dist.Normal(0.5, 0.003)},  # it reaches beyond the box's own prior
}
# The user vouches for having fixed these beforehand. `priors` and `tilt_weight` may come from the record.
OPTIONS = {
    "loss": st.sampled_from(["quadratic", "huber"]),
    "inverse_temperature": st.sampled_from([None, None, 50.0, "calibrated"]),
    "huber_threshold": st.just(0.5),
    "offset": st.sampled_from([None, False, True]),
    "initial_state": st.sampled_from([None, None, "estimate", "zero", "rest"]),
    "stable": st.booleans(),
    "robust": st.sampled_from([None, False, True]),
    "disturbance": st.sampled_from([None, "white", "slow", "coloured", "drift"]),
}
LESSONS = {
    "tilt_weight": 32.0,
    "repairs": (Repair("jump", 0, 0, np.array([7, 150]), np.array([3.0, -2.0])),),
    "misfit": True,
    "held_out_errors": np.array([7.0]),
    "hints_suffice": True,
    "guide": (np.array([9.0, 9.0]),),
    "noise_floor": np.array([0.3]),
    "disturbance_limit": np.array([3.0]),
    "widening": 4.0,
    "hints": ({"noise_scale": np.array([0.5])},),
}


def test_every_option_and_every_lesson_is_varied():
    assert {*OPTIONS, "priors", "tilt_weight", "structure", "data"} == set(
        inspect.signature(build_problem).parameters
    )
    assert {*LESSONS, "scaling"} == {field.name for field in dataclasses.fields(Learned)}


def all_that_it_holds(lead):
    records = [(record.y, record.u) for record in lead.records]
    learned = vars(lead.learned) | {"scaling": lead.scaling.center}
    return vars(lead) | {"given": vars(lead.given), "records": records, "learned": learned}


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(list(STRUCTURES)), st.fixed_dictionaries(OPTIONS), st.integers(0, 99), st.booleans())
def test_the_scored_rows_and_the_advice_leave_the_lead_in_alone(structure, options, seed, lone_step):
    if options["inverse_temperature"] == "calibrated":
        options["loss"] = "quadratic"
    if options["loss"] != "huber" or options["inverse_temperature"] != 50.0:
        del options["huber_threshold"]
    record, rng = lag_record(ROWS), np.random.default_rng(seed)
    y, u = record.y.copy(), 0.01 * record.u
    y[LEAD_IN:] = 10.0 ** rng.uniform(-2, 2) * rng.standard_cauchy((ROWS - LEAD_IN, 1))
    u[LEAD_IN:] = 5.0 if lone_step else rng.normal(size=(ROWS - LEAD_IN, 1))
    advice = {"priors": STRUCTURES[structure], "tilt_weight": rng.uniform(0, 9)}
    if "noise_std" in advice["priors"] and options["inverse_temperature"] == 50.0:
        del advice["priors"]

    plain = build_problem(structure, bs.Data(record.y, 0.01 * record.u), **options)
    moved = build_problem(structure, bs.Data(y, u), **options, **advice).taught(**LESSONS)
    if not moved.design.structure.physical:
        moved = moved.taught(scaling=Scaling(rng.normal(size=2), 10.0 ** rng.uniform(-3, 3, 2)))
    assert plain.picks.keys() == moved.picks.keys() and all(price > 0 for price in moved.prices.values())
    (before, _), (after, price) = lead_in_of(repicked(plain, moved.picks), 0.2), lead_in_of(moved, 0.2)

    assert_equal(all_that_it_holds(after), all_that_it_holds(before))
    powers = np.log(after.scaling.scale / before.scaling.scale) / math.log(4)
    assert powers == pytest.approx(np.round(powers)) and (price > 0 or not powers.any())


@pytest.mark.parametrize("choice", [SPIKES, DISTURBANCE])
def test_a_pick_changes_the_lead_in_and_brings_its_price(choice):
    problem = build_problem(bs.FIR(4), lag_record(ROWS))
    picked = [repicked(problem, choice.pick(value)) for value in choice.weights]
    leads = {(lead.robust, lead.design) for lead, _ in (lead_in_of(own, 0.2) for own in picked)}
    assert len(leads) == len(picked)
    assert sum(math.exp(-own.prices[choice.name]) for own in picked) == pytest.approx(1)


def test_weights_that_would_underpay_are_refused():
    with pytest.raises(ValueError, match="sum to at most 1"):
        Choice("a new family", "", {"old": 0.6, "new": 0.6})
    assert sum(math.exp(-count_price(count)) for count in range(10**4)) < 1


@pytest.mark.slow
def test_a_prior_that_was_drawn_from_the_record_is_paid_for_in_the_kl():
    """Against a reference that is as it was, a posterior that is k times as narrow costs about ln k nats more."""
    record = lag_record(ROWS, noise=0.5)
    plain = bs.fit(BOX, record)
    gains = plain.idata["posterior"]["b"].values
    narrow = bs.fit(BOX, record, priors={"b": dist.Normal(gains.mean(), gains.std() / 100)})
    before, after = (Budgets(sample_of(post), 0.2, 0).average for post in (plain, narrow))
    assert_array_equal(*[budget.reference.log_density(*after.moved[:2]) for budget in (before, after)])
    assert after.kl - before.kl == pytest.approx(math.log(100), abs=1.0)

    outside = dataclasses.replace(
        narrow._sample.chains, params=narrow._sample.chains.params | {"b": 9 + 0 * gains}
    )
    with pytest.raises(bs.NotApplicableError, match="'b' lie outside the structure's own prior"):
        bs.certify(bs.Posterior(dataclasses.replace(narrow._sample, chains=outside)))
