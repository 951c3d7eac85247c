"""What the tilt's weight does, and whether a disturbance could take its place: python step_tests.py

Each record is fitted on its first 60%, and the best mode is scored on the rest. The heater rig, the tank and the
spring are nonlinear, as real plants are. The lags are exactly linear, which shows what the weight costs where it is
not needed.
"""

import numpy as np
from scipy import signal
from systems import process_pool

import bayes_sysid as bs
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.inference.exploration import explore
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


def tank(rng: np.random.Generator) -> bs.Data:
    """Two tanks in a row that drain as the root of their levels. The input moves often, and the lower may overflow."""
    u, rate = np.repeat(rng.uniform(0.3, 1.0, ROWS // 15), 15), rng.uniform(0.03, 0.1)
    levels, y = np.full(2, 0.4), []
    for flow in u:
        y.append(levels[1])
        out = np.sqrt(levels)
        levels = np.clip(levels + rate * (np.array([flow, out[0]]) - out), 0, [np.inf, 0.55])
    return bs.Data(y + np.std(y) * rng.uniform(0.01, 0.05) * rng.normal(size=ROWS), u)


def spring(rng: np.random.Generator) -> bs.Data:
    """A lightly damped mass on a spring that hardens, and that is already moving when the record starts."""
    u, square, damping = rng.normal(size=ROWS + 200), rng.uniform(0.05, 0.4), rng.uniform(0.005, 0.03)
    position, speed, y = 0.0, 0.0, []
    for force in u:
        y.append(position)
        speed += square * (0.2 * force - position - 0.02 * position**3) - damping * speed
        position += speed
    return bs.Data(y[200:] + np.std(y) * rng.uniform(0.01, 0.05) * rng.normal(size=ROWS), u[200:])


def drifting_lag(rng: np.random.Generator, steady: bool) -> bs.Data:
    """A slow and a fast lag under a slow disturbance. Unless `steady`, the input moved before the record too."""
    u, y = np.repeat(rng.normal(size=ROWS), 5), np.zeros(5 * ROWS)
    if steady:
        u[: 1 - ROWS] = 0.0
    for time in (np.exp(rng.uniform(np.log(20), np.log(250))), rng.uniform(2, 10)):
        pole = np.exp(-1 / time)
        y += rng.uniform(0.5, 1.5) * np.sqrt(time) * signal.lfilter([0, 1 - pole], [1, -pole], u)
    pole = np.exp(-1 / rng.uniform(10, 120))
    drift = signal.lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.normal(size=len(u)))
    y += y[-ROWS:].std() * (rng.uniform(0.1, 0.5) * drift + 0.03 * rng.normal(size=len(u)))
    return bs.Data(y[-ROWS:], u[-ROWS:])


CASES = {
    "heater rig, innovation": (heater_rig, bs.StateSpace(4)),
    "linear lag with white noise, innovation": (lambda rng: linear_lag(rng, 0.0), bs.StateSpace(2)),
    "heater rig, output error": (heater_rig, bs.StateSpace(4, "output")),
    "linear lag with coloured noise, output error": (
        lambda rng: linear_lag(rng, 0.9),
        bs.StateSpace(2, "output"),
    ),
    "tank, output error": (tank, bs.StateSpace(2, "output")),
    "spring, output error": (spring, bs.StateSpace(2, "output")),
    "drifting lag that starts steady, output error": (
        lambda rng: drifting_lag(rng, True),
        bs.StateSpace(2, "output"),
    ),
    "drifting lag that starts moving, output error": (
        lambda rng: drifting_lag(rng, False),
        bs.StateSpace(2, "output"),
    ),
}


def scores(case: str, seed: int, columns: int = 4) -> list[float]:
    """One step ahead for the innovation form, and in simulation for output error."""
    (make, structure), found = CASES[case], []
    data, simulated = make(np.random.default_rng(seed)), structure.noise == "output"
    disturbed = {"tilt_weight": 1.0, "disturbance": "coloured" if simulated else "drift"}
    for options in ({}, {"tilt_weight": 1.0}, disturbed, {"initial_state": "rest"})[:columns]:
        model = explore(build_problem(structure, data[:FITTED], **options), np.random.default_rng(seed)).model
        run = model.simulate(data) if simulated else model.predict(data)
        found.append(fit_percent(data.y[FITTED:], run[FITTED:]).mean())
    return found


if __name__ == "__main__":
    print(
        "| case | mean (median) fit | at a weight of 1 | the same with a disturbance | from a steady start |"
    )
    with process_pool() as pool:
        for name in CASES:
            table = np.array(list(pool.map(scores, [name] * RECORDS, range(100, 100 + RECORDS))))
            cells = [f"{np.mean(column):.1f} ({np.median(column):.1f})" for column in table.T]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
