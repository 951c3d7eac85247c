"""`identify` and `assess` on rough plant tests: every kind of input with every trouble."""

import itertools
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
from rough_plants import INPUTS, SENSOR_FAULTS, TROUBLES, rough_record
from systems import print_row

import bayes_sysid as bs

NEAR = 0.1  # of a gain
COUNT, FIRST_SEED = 204, 5000


class Outcome(NamedTuple):
    """Of the gains that are not zero. `is_off` says that an interval lies further than `NEAR` from its truth."""

    inputs: str
    trouble: str
    is_near: bool
    is_held: bool
    is_off: bool
    has_wrong_sign: bool
    is_off_and_good: bool
    faults: frozenset[str]


def judged(job: tuple[int, str, str]) -> Outcome:
    seed, inputs, trouble = job
    record = rough_record(inputs, trouble, seed)
    post, real = bs.identify(record.data), record.gains != 0
    ratios = np.array([model.dc_gain()[0, real] for model in post.models(500)]) / record.gains[real]
    low, middle, high = np.quantile(ratios, [0.05, 0.5, 0.95], axis=0, method="nearest")
    is_off = bool(((low > 1 + NEAR) | (high < 1 - NEAR)).any())
    return Outcome(
        inputs,
        trouble,
        is_near=bool((np.abs(middle - 1) <= NEAR).all()),
        is_held=bool(((low <= 1) & (high >= 1)).all()),
        is_off=is_off,
        has_wrong_sign=bool((high <= 0).any()),
        is_off_and_good=is_off and bs.assess(post).level == "good",
        faults=frozenset(fault.kind for fault in post.faults),
    )


def report(pool: Executor) -> None:
    kinds = list(itertools.product(TROUBLES, INPUTS))
    picks = [kinds[(5 * k) % len(kinds)] for k in range(COUNT)]  # which goes round all kinds in every 68
    jobs = [(FIRST_SEED + k, inputs, trouble) for k, (trouble, inputs) in enumerate(picks)]
    jobs.sort(key=_shape, reverse=True)
    outcomes = list(pool.map(judged, jobs, chunksize=6))
    groups = {trouble: [o for o in outcomes if o.trouble == trouble] for trouble in TROUBLES}
    groups |= {inputs: [o for o in outcomes if o.inputs == inputs] for inputs in INPUTS} | {"all": outcomes}
    print_row(
        "records",
        "count",
        "within 10%",
        "held",
        "off",
        "off and good",
        "wrong sign",
        "faults named rightly",
    )
    for name, own in groups.items():
        counts = np.sum([_counted(outcome) for outcome in own], axis=0)
        print_row(name, len(own), *counts)


def _shape(job: tuple[int, str, str]) -> tuple[int, bool, int]:
    """Records that agree in this can share compiled code."""
    seed, inputs, trouble = job
    data = rough_record(inputs, trouble, seed).data
    return data.nu, inputs == "lone step", len(data)


def _counted(o: Outcome) -> list[bool]:
    is_named = o.faults == {o.trouble} & set(SENSOR_FAULTS)
    return [o.is_near, o.is_held, o.is_off, o.is_off_and_good, o.has_wrong_sign, is_named]
