"""Write heater.csv: a simulated heating block, driven by steps of power about 40 W and logged every 2 s.

The plant has two lags, of 30 s and 8 s, and a gain of 0.6 degrees per watt above a room at 21 degrees. A
draught disturbs the block, and the sensor adds noise. The record therefore has order 2.
"""

from pathlib import Path

import numpy as np
from scipy import signal

ROWS, DT, SETTLING = 1000, 2.0, 200


def heater_record(seed: int = 0) -> np.ndarray:
    """Rows of time, power and temperature."""
    rng, rows = np.random.default_rng(seed), ROWS + SETTLING
    power = np.repeat(rng.uniform(20, 60, rows).round(1), rng.integers(2, 16, rows))[:rows]
    A, B = np.array([[-1 / 30, 0], [1 / 8, -1 / 8]]), np.array([[0.6 / 30, 1 / 30], [0, 0]])
    plant = signal.cont2discrete((A, B, np.array([[0.0, 1.0]]), np.zeros((1, 2))), DT)
    rise = signal.dlsim(plant, np.column_stack([power, rng.normal(0, 1.0, rows)]))[1][:, 0]
    temperature = 21 + rise + rng.normal(0, 0.05, rows)
    return np.column_stack([DT * np.arange(ROWS), power[SETTLING:], temperature[SETTLING:]])


if __name__ == "__main__":
    np.savetxt(
        Path(__file__).with_name("heater.csv"),
        heater_record(),
        fmt=["%.0f", "%.1f", "%.3f"],
        delimiter=",",
        header="time (s),power (W),temperature (degC)",
        comments="",
    )
