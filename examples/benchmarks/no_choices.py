"""`identify` and `assess` on simulated plants.

Each record is identified with nothing else given, and is also fitted with a structure that is wrong on purpose.
"""

from collections import Counter
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
from plant_families import MAIN, case_of, oracle_steps
from systems import print_row

import bayes_sysid as bs

LARGE_ERROR, HOLDS = 10.0, 0.85  # in percent, and as a share of the truth inside the bands
SEEDS = range(200, 207)
WRONG = [
    (bs.StateSpace(1), {}),
    (bs.StateSpace(2), {}),
    (bs.ProcessModel(1, dead_time=False), {}),
    (bs.ARX(2, 2), {"disturbance": "white"}),
    (bs.FIR(20), {"disturbance": "white"}),
    (bs.StateSpace(1, "output", delay=5), {"disturbance": "white"}),
    (bs.ProcessModel(1), {"disturbance": "white"}),
]


class Outcome(NamedTuple):
    family: str
    wrong: bool
    error: float
    oracle: float
    coverage: float
    level: str


def judged(job: tuple[str, int, bool]) -> Outcome:
    family, seed, wrong = job
    case, oracle = case_of(family, seed), oracle_steps(family, seed)
    structure, options = WRONG[seed % len(WRONG)]
    post = bs.fit(structure, case.data, **options) if wrong else bs.identify(case.data)
    draws = np.array([model.step(len(case.truth)) for model in post.models(400)])
    errors = case.error(post.map().step(len(case.truth))), np.nan if oracle is None else case.error(oracle)
    return Outcome(family, wrong, *errors, case.coverage(draws), bs.assess(post).level)


def report(pool: Executor) -> None:
    jobs = [(family, seed, wrong) for wrong in (False, True) for family in MAIN for seed in SEEDS]
    outcomes = list(pool.map(judged, jobs))
    print_row("family", "median error, %", "over the oracle's", "held", "called good")
    for family in MAIN:
        own = [o for o in outcomes if o.family == family and not o.wrong]
        error, oracle = np.median([(o.error, o.oracle) for o in own], axis=0)
        coverage, good = np.mean([o.coverage for o in own]), sum(o.level == "good" for o in own)
        print_row(family, f"{error:.2f}", f"{error / oracle:.2f}", f"{coverage:.0%}", good)
    print_row("large error", "bands hold", "good", "care", "bad")
    counts = Counter((o.error > LARGE_ERROR, o.coverage >= HOLDS, o.level) for o in outcomes)
    for large, holds in ((False, True), (False, False), (True, True), (True, False)):
        print_row(large, holds, *(counts[large, holds, level] for level in ("good", "care", "bad")))
