"""What the tilt's weight does on records of a few steps: python step_tests.py

Each record is fitted on its first 60% with the weight that `fit` chooses and with a weight of 1, and the best
mode is scored on the rest. The heater rig is nonlinear, as real ones are. The lag is exactly linear, which shows
what the weight costs where it is not needed.
"""

import numpy as np
from scipy import signal
from systems import process_pool

import bayes_sysid as bs
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.inference.exploration import explore, search
from bayes_sysid.runtime.threads import float64
from bayes_sysid.validation.scores import fit_percent

ROWS, FITTED, RECORDS = 600, 360, 16


def steps(rng: np.random.Generator) -> np.ndarray:
    u, row = np.zeros(ROWS), rng.integers(5, 100)
    while row < ROWS:
        u[row:], row = rng.uniform(), row + rng.integers(100, 250)
    return u


def heater_rig(rng: np.random.Generator) -> bs.Data:
    """Two coupled heaters that cool by free convection and radiation, in a room whose temperature wanders."""
    u, convection = np.column_stack([steps(rng), steps(rng)]), rng.uniform(0.003, 0.006)
    heaters, sensors, room, y = np.full(2, 293.0), np.full(2, 293.0), 293.0, []
    for power in u:
        y.append(sensors)
        room += 0.05 * rng.normal() + 0.003 * (293 - room)
        above, other = heaters - room, heaters[::-1]
        loss = convection * above * np.abs(above / 20) ** 0.25 + 2.5e-11 * (heaters**4 - room**4)
        gain = power * [0.5, 0.3] + convection / 5 * (other - heaters) + 5e-12 * (other**4 - heaters**4)
        heaters = heaters + gain - loss + 0.02 * rng.normal(size=2)
        sensors = sensors + (heaters - sensors) / 18
    return bs.Data(y + rng.normal(size=(ROWS, 2)) * rng.uniform(0.04, 0.15, 2), u)


def linear_lag(rng: np.random.Generator, colour: float) -> bs.Data:
    u, poles = steps(rng), np.exp(-1 / rng.uniform([15, 2], [150, 10]))
    y = signal.lfilter([0, 1], np.poly(poles), u)
    noise = signal.lfilter([1], [1, -colour], rng.normal(size=ROWS))
    return bs.Data(y + noise / noise.std() * y[:FITTED].std() * rng.uniform(0.01, 0.08), u)


CASES = {
    "heater rig, innovation": (heater_rig, bs.StateSpace(4)),
    "linear lag with white noise, innovation": (lambda rng: linear_lag(rng, 0.0), bs.StateSpace(2)),
    "heater rig, output error": (heater_rig, bs.StateSpace(4, "output")),
    "linear lag with coloured noise, output error": (
        lambda rng: linear_lag(rng, 0.9),
        bs.StateSpace(2, "output"),
    ),
}


@float64
def scores(case: str, seed: int) -> list[float]:
    """One step ahead for the innovation form, and in simulation for output error."""
    make, structure = CASES[case]
    rng = np.random.default_rng(seed)
    data = make(rng)
    problem, _, solver, modes = explore(build_problem(structure, data[:FITTED]), rng)
    plain, found = solver.changed(tilt_weight=1.0), []
    for density, mode in ((solver, modes[0]), (plain, search(problem, plain, rng, [])[0])):
        model = problem.models(density.draws(density.points(mode.x[None])))[0]
        found.append(fit_percent(data.y[FITTED:], model.predict(data)[FITTED:]).mean())
    return found


if __name__ == "__main__":
    print("| case | mean fit | median | mean with a weight of 1 | median |")
    with process_pool() as pool:
        for name in CASES:
            table = np.array(list(pool.map(scores, [name] * RECORDS, range(100, 100 + RECORDS))))
            cells = [f"{middle(column):.1f}" for column in table.T for middle in (np.mean, np.median)]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
