"""The records on which features are timed. No default was chosen on these plants."""

from pathlib import Path

import numpy as np
import pandas as pd
from nonlinear_plants import integrated, levels, smooth_noise, spring
from rigs import Rig
from scipy import signal
from systems import simulated

import bayes_sysid as bs

LONGER = 100  # times the rows of the others, which the file for reading has
RESONANT = np.poly([0.85 * np.exp(0.5j), 0.85 * np.exp(-0.5j), 0.6]).real
STRUCTURES = {
    "tank.py": "from features import tank\n\ntank = tank()\n",
    "kernel.py": "import bayes_sysid as bs\n\nkernel = bs.KernelRegression(na=2, nb=2)\n",
}


def resonant(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
    u, e = rng.standard_normal((2, rows))
    noise = signal.lfilter([1, -0.3, 0.2, 0.1], RESONANT, 0.4 * e)
    return signal.lfilter([0, 0.8, -0.2, 0.4], RESONANT, u) + noise, u


def records(rows: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each one's outputs and inputs."""
    rng, plants = np.random.default_rng([33, rows]), np.random.default_rng(33)
    rig, hardening = Rig.of("lags apart", plants), spring(plants)[0]
    (y, u), steps = resonant(rng, rows), [rig.test(rig.steps(rng, rows), rng) for _ in range(2)]
    A = [[0.8, 0.3, 0.0], [-0.3, 0.8, 0.1], [0.0, 0.0, 0.6]]
    B, C, K = plants.normal(size=(3, 2)), plants.normal(size=(2, 3)), 0.1 * plants.normal(size=(3, 2))
    pair = simulated(bs.Model(A, B, C, 0, K, noise_cov=0.1 * np.eye(2)), rows, rows)[0]
    opening, flow, force = (
        levels(rng, rows, 60, -1, 1),
        levels(rng, rows, 40, 0.5, 2),
        smooth_noise(rng, rows, 0.4),
    )
    level = integrated(lambda x, u: [0.1 * u - 0.08 * np.sqrt(x[0])], [2.0], flow)[:, 0]
    return {
        "clean": (y, u),
        "later clean": resonant(rng, rows),
        "gaps": (np.where(rng.random(rows) < 0.1, np.nan, y), u),
        "steps": (steps[0].y, steps[0].u),
        "later steps": (steps[1].y, steps[1].u),
        "pair": (pair.y, pair.u),
        "valve": (
            rig.path.response(opening.clip(-0.6, 0.7)) + 0.02 * rig.size * rng.normal(size=rows),
            opening,
        ),
        "tank": (level + 0.02 * rng.normal(size=rows), flow),
        "spring": (hardening(0.7 * force) + 0.01 * rng.normal(size=rows), 0.7 * force),
        "long": resonant(rng, LONGER * rows),
    }


def write_records(folder: Path, rows: int) -> None:
    folder.mkdir()
    for name, signals in records(rows).items():
        tables = [
            pd.DataFrame(values).add_prefix(letter) for letter, values in zip("yu", signals, strict=True)
        ]
        pd.concat(tables, axis=1).to_csv(
            folder / f"{name}.csv", index=False, float_format="%.6g", na_rep="NaN"
        )
    for name, text in STRUCTURES.items():
        (folder / name).write_text(text)
