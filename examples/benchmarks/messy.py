"""Gaps, spikes and coloured noise: python messy.py accuracy | growth | bands | certificates | transients [--records N]

accuracy: S4 at 10,000 rows, clean and then with 10% of its outputs missing and 1% spikes of 3 to 10 deviations.
growth: the same record at two lengths, each in a fresh process.
bands: how much of the true step response the 90% bands hold, on random plants with coloured noise.
certificates: the sequential bound against the conditional risk, on records with gaps and spikes.
transients: whether the search finds the plant when the gaps fall into a large, fast transient.
"""

import argparse
import resource
import time

import numpy as np
from scipy import signal
from systems import cold_pool, process_pool, s4_model, s4_record

import bayes_sysid as bs
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.inference.exploration import explore

LAGS = 60


def spoilt(
    data: bs.Data, seed: int, missing: float = 0.1, spikes: float = 0.01
) -> tuple[bs.Data, np.ndarray]:
    """The record, and the rows of its spikes."""
    rng, y = np.random.default_rng([seed, 1]), data.y[:, 0].copy()
    hit, lost = rng.random((2, len(y))) < [[spikes], [missing]]
    y[hit] += rng.choice([-1, 1], hit.sum()) * rng.uniform(3, 10, hit.sum()) * y.std()
    return bs.Data(np.where(lost, np.nan, y), data.u, gaps="keep"), np.flatnonzero(hit & ~lost)


def timed_fit(data: bs.Data, **options: object) -> tuple[bs.Posterior, float]:
    began = time.perf_counter()
    return bs.fit(bs.StateSpace(4), data, **options), time.perf_counter() - began


def accuracy(records: int) -> None:
    truth, errors = s4_model().impulse(LAGS), []
    print("| seed | clean error | messy error | seconds | converged | spikes | missed | false |")
    for seed in range(records):
        clean = s4_record(10_000, seed)
        messy, rows = spoilt(clean, seed)
        (first, _), (second, seconds) = timed_fit(clean), timed_fit(messy, robust=True)
        errors.append([np.linalg.norm(post.mep().impulse(LAGS) - truth) for post in (first, second)])
        missed, false = (
            len(np.setdiff1d(*pair)) for pair in ((rows, second.outliers[0]), (second.outliers[0], rows))
        )
        cells = (
            seed,
            *np.round(errors[-1], 4),
            round(seconds, 1),
            second.diagnostics.converged,
            len(rows),
            missed,
            false,
        )
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    clean, messy = np.transpose(errors)
    print(f"Ratio of the root mean square errors: {np.linalg.norm(messy) / np.linalg.norm(clean):.2f}")
    print(f"Median and largest ratio: {np.median(messy / clean):.2f}, {np.max(messy / clean):.2f}")


def one_size(rows: int) -> str:
    post, seconds = timed_fit(spoilt(s4_record(rows, 0), 0)[0], robust=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return (
        f"{rows} rows: {seconds:.0f} s with compiling, {peak:.2f} GB, converged: {post.diagnostics.converged}"
    )


def growth() -> None:
    with cold_pool() as fresh:
        for line in fresh.map(one_size, (10_000, 100_000)):
            print(line, flush=True)


def stable_poles(rng: np.random.Generator, low: float, high: float) -> np.ndarray:
    """Two real poles, or a pair."""
    radii = rng.uniform(low, high, 2)
    return radii if rng.random() < 0.5 else radii[0] * np.exp(np.array([1j, -1j]) * rng.uniform(0.1, 0.8))


def band_trial(seed: int) -> dict[str, float]:
    """A second-order plant. The noise is white noise plus a process of order 1 to 3, with a slow pole."""
    rng, rows = np.random.default_rng([seed, 2]), 600
    plant = [0, 1, rng.uniform(-0.5, 1)], np.poly(stable_poles(rng, 0.4, 0.85)).real
    slow, more = rng.uniform(0.85, 0.98), stable_poles(rng, 0.2, 0.8)
    poles = [slow, *[[], [abs(more[0])], more][seed % 3]]
    u = np.repeat(rng.choice([-1.0, 1.0], (rows + 400) // 5), 5)
    y, noise = signal.lfilter(*plant, u), signal.lfilter([1], np.poly(poles).real, rng.normal(size=len(u)))
    y += (
        y.std()
        * rng.uniform(0.1, 0.5)
        * (noise / noise.std() + rng.uniform(0, 0.5) * rng.normal(size=len(u)))
    )
    data, truth, held = bs.Data(y[400:], u[400:]), signal.lfilter(*plant, np.ones(40))[1:], {}
    for name, structure in {"FIR": bs.FIR(40), "output error": bs.StateSpace(2, "output")}.items():
        for disturbance in (None, "coloured"):
            post = bs.fit(structure, data, disturbance=disturbance, chains=2, draws=200, seed=seed)
            low, high = np.quantile(
                [model.step(40)[1:, 0, 0] for model in post.models()], [0.05, 0.95], axis=0
            )
            held[f"{name}, {disturbance or 'white'}"] = np.mean((low <= truth) & (truth <= high))
    return held


def certificate_trial(seed: int) -> dict[str, float]:
    """Bound over truth, for y = 0.8 y[t-1] + u[t-1] + e. The truth gives each measured row fresh noise and spikes."""
    rng, rows, size, chance = np.random.default_rng([seed, 3]), 500, 0.3, 0.02

    def spikes(*shape: int) -> np.ndarray:
        return (rng.random(shape) < chance) * rng.choice([-15.0, 15.0], shape)

    u, e = rng.normal(size=rows), size * rng.normal(size=rows)
    y = signal.lfilter([0, 1], [1, -0.8], u) + signal.lfilter([1], [1, -0.8], e)
    data = bs.Data(np.where(rng.random(rows) < 0.2, np.nan, y + spikes(rows)), u, gaps="keep")
    post = bs.fit(bs.StateSpace(1), data, robust=True, chains=2, draws=200, seed=seed)
    found = bs.certify(post, estimate="map", seed=seed)
    # Given the whole past of the plant, a row's only unknowns are its innovation and its spike.
    scored = ~np.isnan(data.y[:, 0]) & (np.arange(rows) >= found.details["lead_in_rows"])
    apart = (y - e - post.map().predict(data, robust=True)[:, 0])[scored]
    fresh = apart + size * rng.normal(size=(2000, len(apart))) + spikes(2000, len(apart))
    return {"sequential, MAP": found.bound / np.minimum(fresh**2, found.trivial).mean()}


def transient_trial(seed: int) -> dict[str, float]:
    """A ringing plant of order 2 or 4, whose free response starts at 30 or 100 times the forced one's size."""
    rng, rows, pairs = np.random.default_rng([seed, 4]), 600, 1 + seed % 2
    poles = rng.uniform(0.5, 0.97, pairs) * np.exp(1j * np.pi * rng.uniform(0.02, 0.9, pairs))
    a, u = (
        np.poly([*poles, *poles.conj()]).real,
        np.repeat(rng.normal(size=rows), rng.choice([1, 5, 40]))[:rows],
    )
    y = signal.lfilter([0, *rng.normal(size=2 * pairs)], a, u)
    free = signal.lfilter(rng.normal(size=2 * pairs), a, np.eye(1, rows)[0])
    noise = 1 / rng.choice([30, 300])
    y = y / y.std() + rng.choice([30, 100]) * free / np.abs(free).max() + noise * rng.normal(size=rows)
    data = bs.Data(np.where(rng.random(rows) < (0.1, 0.25, 0.35)[seed % 3], np.nan, y), u, gaps="keep")
    model = explore(build_problem(bs.StateSpace(2 * pairs), data), rng).model
    return {
        "the best mode's noise is under 1.2 times the true one": model.noise_cov.item() ** 0.5 < 1.2 * noise
    }


TRIALS = {"bands": band_trial, "certificates": certificate_trial, "transients": transient_trial}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=("accuracy", "growth", *TRIALS))
    parser.add_argument("--records", type=int, default=100)
    args = parser.parse_args()
    if args.study in ("accuracy", "growth"):
        return accuracy(args.records) if args.study == "accuracy" else growth()
    with process_pool() as pool:
        results = list(pool.map(TRIALS[args.study], range(args.records)))
    for name in results[0]:
        values = [float(result[name]) for result in results]
        print(f"{name}: mean {np.mean(values):.3f}, median {np.median(values):.3f}, least {min(values):.3f}")
    return None


if __name__ == "__main__":
    main()
