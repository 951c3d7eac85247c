"""Measure the residual tests' false alarms and the bands' coverage: python examples/benchmarks/checks.py"""

import time

import numpy as np
from scipy import signal
from systems import s4_model, s4_record

import bayes_sysid as bs

RECORDS, FITS = 2000, 10


def false_alarms(noise_pole: float, input_pole: float) -> np.ndarray:
    """On outputs that have nothing to do with the input, for the model that predicts zero."""
    rng, nothing, alarms = np.random.default_rng(0), bs.Model(0, 0, 0, 0), []
    for _ in range(RECORDS):
        y, u = (signal.lfilter([1], [1, -p], rng.standard_normal(400)) for p in (noise_pole, input_pole))
        checks = bs.check_residuals(nothing, bs.Data(y, u))
        alarms.append([not checks.white, not checks.uncorrelated])
    return np.mean(alarms, axis=0)


def main() -> None:
    for poles in ((0, 0), (0, 0.98), (0.9, 0.95)):
        white, inputs = false_alarms(*poles)
        print(f"poles of errors and input {poles}: not white {white:.1%}, correlated {inputs:.1%}")

    long, started = s4_record(10**6, 0), time.process_time()
    bs.check_residuals(s4_model(), long)
    print(f"check_residuals on 10^6 rows: {time.process_time() - started:.2f} s of CPU")

    found = []
    for seed in range(FITS):
        train, test = s4_record(2000, seed).split(0.5)
        posterior = bs.fit(bs.StateSpace(4), train, seed=seed)
        bands = bs.predict(posterior, test), bs.predict(posterior, test, 5), bs.simulate(posterior, test)
        found.append([band.coverage for band in bands])
    for band, shares in zip(bands, np.squeeze(found).T, strict=True):
        print(f"90% band, {band.kind}: {shares.mean():.1%} ({shares.min():.1%} to {shares.max():.1%})")


if __name__ == "__main__":
    main()
