"""Write the tank tutorial's log: a simulated test of a tank that is filled through an equal-percentage valve.

Run it from anywhere: python examples/make_tank_log.py
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import signal

DT, HELD_ROWS = 5.0, 40
TANK_TIME, DEAD_ROWS = 90.0, 3
OPENINGS = [50, 65, 80, 60, 35, 20, 45, 70, 90, 75, 55, 30, 10, 40, 85, 25, 60, 80, 45, 70]


def steady_level(opening: np.ndarray) -> np.ndarray:
    """In centimetres. Each percent of opening adds the same share to the flow."""
    return 150 * 20 ** (opening / 100 - 1)


def tank_log() -> pd.DataFrame:
    rng, opening = np.random.default_rng(0), np.repeat(np.array(OPENINGS, float), HELD_ROWS)
    pole, target = np.exp(-DT / TANK_TIME), steady_level(opening)
    level = target[0] + signal.lfilter([0] * (1 + DEAD_ROWS) + [1 - pole], [1, -pole], target - target[0])
    level += 0.5 * rng.normal(size=len(level))
    return pd.DataFrame(
        {"time (s)": DT * np.arange(len(level)), "valve (%)": opening, "level (cm)": level.round(1)}
    )


if __name__ == "__main__":
    tank_log().to_csv(Path(__file__).parents[1] / "docs/tutorials/tank.csv", index=False)
