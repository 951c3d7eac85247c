"""The four public nonlinear benchmarks, with their official splits."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

import bayes_sysid as bs

NAMES = ("silverbox", "wiener_hammerstein", "cascaded_tanks", "ced")


class Benchmark(NamedTuple):
    """The first `window` outputs of a test may set the state, and are not scored. Errors are multiplied by `unit`."""

    train: list[bs.Data]
    tests: list[bs.Data]
    window: int
    unit: float

    def shown(self, test: bs.Data) -> bs.Data:
        """Without the outputs that are scored."""
        y = np.where(np.arange(len(test))[:, None] < self.window, test.y, np.nan)
        return bs.Data(y, test.u, test.dt, gaps="keep")

    def error(self, test: bs.Data, run: np.ndarray) -> float:
        return self.unit * float(np.sqrt(np.mean((run - test.y)[self.window :] ** 2)))


def benchmark(folder: Path, name: str) -> Benchmark:
    entries = json.loads((folder / "benchmarks.json").read_text())["records"]
    entry = next(entry for entry in entries if entry["name"] == name)
    inputs, outputs, tests = entry["inputs"], entry["outputs"], entry["test"]

    def rows(inputs: list[str], outputs: list[str], ends: list[int]) -> bs.Data:
        data = bs.read(folder / entry["file"], inputs=inputs, outputs=outputs, dt=entry["sampling_time_s"])
        return bs.Data(data.y, data.u, data.dt)[slice(*ends)]

    if isinstance(inputs, dict):  # the test has columns of its own
        train, test = (rows(inputs[part], outputs[part], entry[part]) for part in ("train", "test"))
        return Benchmark([train], [test], entry["init_window"], 1.0)
    pairs = [([u], [y]) for u, y in zip(inputs, outputs, strict=True)]
    return Benchmark(
        [rows(*pair, entry["train"]) for pair in pairs],
        [
            rows(*pair, ends)
            for pair in pairs
            for ends in (tests.values() if isinstance(tests, dict) else [tests])
        ],
        entry["init_window"],
        1000.0 if "mV" in entry["metric"] else 1.0,
    )
