"""Step tests with a known answer: python known_plants.py [--tclab FILE]

The Wood-Berry column's relative gain, the cost of a long delay, and the first 200 rows of a TCLab record.
"""

import argparse
import time

import numpy as np
from plant_tests import Path
from scipy import optimize

import bayes_sysid as bs

# Wood and Berry (1973), in minutes.
COLUMN = [
    [Path(12.8, 1, (16.7,)), Path(-18.9, 3, (21.0,))],
    [Path(6.6, 7, (10.9,)), Path(-19.4, 3, (14.4,))],
]


def column() -> None:
    rng = np.random.default_rng(0)
    u = np.pad(rng.random((1499, 2)) < 1 / 35, ((1, 0), (0, 0))).cumsum(axis=0) % 2.0
    y = np.column_stack([sum(map(Path.response, row, u.T)) for row in COLUMN])
    post = bs.fit(bs.ProcessModel(1), bs.Data(y + 0.5 * rng.normal(size=y.shape), u))
    print(post, bs.dynamics(post), bs.tune_pi(post), sep="\n")


def long_delay() -> None:
    u, e = np.random.default_rng(0).standard_normal((2, 6000))
    for delay in (4, 400):
        data = bs.Data(Path(2.0, delay, (10.0,)).response(u) + 0.1 * e, u)
        post, seconds = bs.fit(bs.StateSpace(2, delay=delay), data[:3000]), []
        for _ in range(3):
            began = time.process_time()
            bs.compare(post, data[3000:])
            seconds.append(time.process_time() - began)
        print(f"compare at a delay of {delay}: {min(seconds):.2f} s")


def tclab(file: str) -> None:
    data = bs.read(file, inputs=1, outputs=3, dt=1.0)[:200]
    u, y = data.u[:, 0] - data.u[0, 0], data.y[:, 0]
    best = optimize.least_squares(
        lambda x: x[0] + Path(x[1], x[2], (x[3],)).response(u) - y, [y[0], 0.5, 10.5, 100]
    ).x
    print("least squares: gain {:.3f}, dead time {:.1f}, time constant {:.0f}".format(*best[1:]))
    for lags, disturbance in ((1, "white"), (1, "coloured"), (2, "coloured")):
        post = bs.fit(bs.ProcessModel(lags), data, disturbance=disturbance)
        print(post, bs.check_residuals(post), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tclab", help="tclab_mimo_data.txt, from APMonitor")
    if file := parser.parse_args().tclab:
        tclab(file)
    column()
    long_delay()
