"""How many rows the first paper's bound needs to say something, in our best form of it."""

from concurrent.futures import Executor
from typing import Any

from systems import print_row

import bayes_sysid as bs

ROWS = 10**5  # of the record, from which the certificate estimates the rows that it needs
PLANTS = {
    "two taps": (
        bs.Model(A=0, B=1, C=0.3, D=0.8, noise_cov=0.1**2),
        bs.FIR(2, prior=bs.UniformPrior((1.0, 0.5))),
    ),
    "one pole at 0.7": (
        bs.Model(A=0.7, B=0.5, C=1, D=0, noise_cov=0.1**2),
        bs.StateSpace(1, max_pole=0.8, prior=bs.UniformPrior(1.0)),
    ),
}


def rows_needed(name: str) -> list[Any]:
    (plant, structure), cells = PLANTS[name], [name]
    for noise in ("uniform", "gaussian"):
        generator = bs.Generator.from_plant(plant, noise=noise)
        data = generator.simulate(ROWS)
        post = bs.fit(structure, data, inverse_temperature=ROWS**0.5)  # the paper's, for bounded noise
        cells.append(f"{bs.certify(post, 'mixing', generator=generator).details['samples_needed']:.1g}")
    return cells


def report(pool: Executor) -> None:
    print_row("plant", "bounded noise", "Gaussian noise")
    for cells in pool.map(rows_needed, PLANTS):
        print_row(*cells)
